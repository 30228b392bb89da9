import h5py
import numpy as np
import pytest
from command_line import cusolve, records_of
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from matrix_files import assert_refused, assert_same, dense, read, saved
from scipy import sparse

import cusolve_cli
from cusolve_cli import files, load
from cusolve_cli.files import npy

STACK = np.arange(120.0).reshape(4, 5, 6)
ARRAYS = {"A.npy": STACK, "A.h5": STACK, "chunked.h5": STACK, "A.safetensors": STACK, "A.mat": STACK}
ARRAYS |= {"F.npy": np.asfortranarray(STACK), "A.npz": sparse.csr_array(STACK[0]), "A.csv": STACK[1]}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("slices")
    for name, array in ARRAYS.items():
        files.write_array(folder / name, files.format_of_suffix(name), array)
    with h5py.File(folder / "chunked.h5", "w") as file:
        file.create_dataset("A", data=STACK, chunks=(1, 2, 4), compression="gzip")
    return folder


def typed(index):
    def word(item):
        if isinstance(item, slice):
            return ":".join("" if end is None else str(end) for end in (item.start, item.stop, item.step))
        return "..." if item is ... else str(item)

    return f"[{', '.join(map(word, index if isinstance(index, tuple) else [index])) or '...'}]"


@pytest.mark.parametrize("name", ARRAYS)
@given(st.data())
def test_a_slice_is_what_numpy_takes(folder, name, data):
    whole = dense(ARRAYS[name])
    index = data.draw(npst.basic_indices(whole.shape, allow_newaxis=True))
    spec, expected = f"{folder / name}{typed(index)}", whole[index]
    if not expected.size:
        assert_refused(spec, "takes nothing", name=folder / name)
        return
    assert_same(read(spec), expected if expected.ndim else [[expected]])
    if expected.ndim > 2:
        assert_same(
            files.open_matrix(spec).read_members(1, 3), expected.reshape(-1, *expected.shape[-2:])[1:3]
        )


@pytest.mark.parametrize("index", ["[4]", "[0, 0, 0, 0]", "[::0]", "[..., ...]"])
def test_a_slice_that_numpy_refuses_is_refused_with_the_shape(folder, index):
    assert_refused(f"{folder}/A.npy{index}", "does not fit its shape, 4 × 5 × 6", name=folder / "A.npy")


@pytest.mark.parametrize("name", ["A.npy", "A.h5:A", "chunked.h5:/A", "A.safetensors:A"])
def test_only_the_slice_is_read(folder, monkeypatch, name):
    monkeypatch.setattr(npy, "_BLOCK_BYTES", 8)
    source = files.open_matrix(f"{folder}/{name}[1:3, ::2, 4]")
    monkeypatch.setattr(source.whole, "read", lambda: pytest.fail("All of it was read."))
    assert_same(source.read(), STACK[1:3, ::2, 4])


def test_a_name_that_exists_as_typed_wins(tmp_path):
    np.savez(path := tmp_path / "n.npz", **{"w": STACK, "w[0]": STACK[1], "w*": STACK[2]})
    assert_same(load(f"{path}:w[0]"), STACK[1])
    assert_same(load(f"{path}:w[0][0]"), STACK[1, 0])
    assert_same(load(f"{path}:w*"), STACK[2])
    assert_same(load(f"{path}[3]", "w"), STACK[3])
    assert list(load(path, "w?*")) == ["w*", "w[0]"]


def test_slices_get_results_of_their_own_and_flatten_makes_one_matrix(folder, tmp_path):
    records = records_of(f"svd '{folder}/A.npy[3]' '{folder}/A.npy[:, 1:3]' --flatten -o {tmp_path}")
    assert [record["output"] for record in records] == [
        f"{tmp_path}/A.{name}.svd" for name in ("3", "all_1to3")
    ]
    flat = STACK[:, 1:3].reshape(4, 12)
    np.testing.assert_allclose(np.load(tmp_path / "A.all_1to3.svd/S.npy"), np.linalg.svd(flat)[1], atol=1e-11)
    assert_same(load(folder / "F.npy", flatten=True), STACK.reshape(4, 30))
    assert cusolve_cli.svd(STACK, flatten=True).arrays["Vh"].shape == (4, 30)


@pytest.mark.parametrize(
    ("shape", "is_kernel"), [((16, 8, 3, 3), True), ((16, 2, 8, 8), False), ((16, 3, 3), False)]
)
def test_a_convolution_kernel_gets_a_hint_until_it_is_followed(tmp_path, shape, is_kernel):
    np.save(path := tmp_path / "w.npy", np.random.default_rng(0).standard_normal(shape))
    assert (
        "--flatten makes it one matrix of 16 × 72" in cusolve(f"svd {path} --no-write").stderr
    ) == is_kernel
    assert cusolve(f"svd {path} --no-write --flatten").stderr == ""


TABLES = {
    "plain": "age,dose,y\n30,1.5,7\n41,2,8\n",
    "text and gaps between": 'id,age,town,note,dose\n1,30,"Rome, IT",,1.5\n2,41,Oslo,NA,2\n',
    "decimal commas": "\ufeffTrial 5;;\r\n;;\r\nage;x;dose\r\n30;a;1,5\r\n41;b;2\r\n",
    "tabs": "age\tfirst name\tdose\n30\tAnn Lee\t1.5\n41\t\t2\n",
    "numpy.savetxt": "# age dose\n30 1.5\n41 2\n",
    "R": '"age" "dose"\n"1" 30 1.5\n"2" 41 2\n',
    "capitals": "AGE,Dose\n30,1.5\n41,2\n",
    "pandas": ",age,dose\n0,30,1.5\n1,41,2\n",
    "a comment that has the names": "# dose by age\nage dose y\n30 1.5 7\n41 2 8\n",
    "Markdown": "| age | dose |\n|---|---|\n| 30 | 1.5 |\n| 41 | 2 |\n",
}


@pytest.mark.parametrize("table", TABLES)
def test_columns_come_by_name_in_the_order_given(tmp_path, table):
    path = saved(tmp_path, TABLES[table])
    assert_same(read(f"{path}:dose, age"), [[1.5, 30], [2, 41]])
    assert_same(read(f"{path}:age"), [30, 41])
    assert_same(read(f"{path}:age,dose[1]"), [41, 2])
    assert files.open_matrix(path, "age,dose").warnings == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("age,doses\n1,2\n", "no column named 'dose'. Did you mean 'doses'. Its columns are 'age', "),
        ("age,dose,dose\n1,2,3\n", "2 columns are named 'dose'"),
        ("age,dose\n1,2\n3,\n", "line 3: column 2 is empty"),
        ("age,dose,town\n1,2,Oslo\n3,4,5,Rome\n", "line 3: .* has 4 cells"),
        ("age,dose\n1,2,3\n4,5,6\n", "names 2 columns, and no row of as many"),
        ('note,age,dose\nx,1,2\n"a\nb",3,4\n', "line 3: .*Keep each quoted cell on one line"),
        ("1,2\n3,4\n", "no header"),
    ],
)
def test_a_doubtful_column_is_refused(tmp_path, content, cause):
    assert_refused(f"{saved(tmp_path, content)}:age,dose", cause)


@given(st.lists(st.sampled_from([*'a1,;\t "\n#.', "a", "\n", "a,b\n", "1,2\n"]), max_size=12).map("".join))
def test_any_text_gives_the_column_or_a_refusal(folder, content):
    try:
        assert read(saved(folder, content), "a").ndim in (1, 2)
    except cusolve_cli.InvalidInputError as error:
        assert str(error).isprintable()


def test_a_regression_from_one_table_has_no_warning_and_a_warning_names_one_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, "age,dose,y\n1,0,2\n0,1,-1\n1,1,1\n", "d.csv")
    result = cusolve("solve d.csv:age,dose d.csv:y -o - -q")
    np.testing.assert_allclose(np.array(result.stdout.split(), float), [2, -1])
    assert result.stderr == ""
    saved(tmp_path, "Run 5\ny\n2\n-1\n1\n", "b.csv")
    assert cusolve("solve d.csv:age,dose b.csv -o - -q").stderr.startswith("Warning: b.csv: skipped line 1")
