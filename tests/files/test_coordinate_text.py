"""--read-as triplets and abaqus."""

import numpy as np
import pytest
from command_line import cusolve, records_of
from matrix_files import assert_refused, assert_same, dense, saved

import cusolve_cli
from cusolve_cli.files import Reading, open_matrix

K = np.array([[4.0, -1, 0], [-1, 5, 2], [0, 2, 6]])
TRIPLETS = "1 1 4\n1 2 -1\n2 1 -1\n2 2 5\n2 3 2\n3 2 2\n3 3 6\n"
ABAQUS = "7,1, 7,1, 4.0\n7,3, 7,1, -1.0\n7,3, 7,3, 5.0\n20,1, 7,3, 2.0\n20,1, 20,1, 6.0\n"


@pytest.fixture(autouse=True)
def matrices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "triplets.dat").write_text(TRIPLETS)
    (tmp_path / "abaqus.dat").write_text(ABAQUS)
    np.savetxt("b.csv", K @ np.eye(3), delimiter=",")


@pytest.mark.parametrize("form", ["triplets", "abaqus"])
def test_every_command_takes_read_as(form):
    given = f"{form}.dat --read-as {form}"
    assert_same(dense(cusolve_cli.load(f"{form}.dat", read_as=form)), K)
    (record,) = records_of(f"info {given}")
    assert (record["details"]["format"], record["details"]["symmetry"]) == (form, "symmetric")
    assert cusolve(f"convert {given} K.npy").exit_code == 0
    assert_same(np.load("K.npy"), K)
    records_of(f"eig {given} --mass {form}.dat --values-only -o W.npy")
    np.testing.assert_allclose(np.load("W.npy"), 1)
    records_of(f"solve {given} --rhs b.csv -o X.npy")
    np.testing.assert_allclose(np.load("X.npy"), np.eye(3), atol=1e-14)


def test_a_result_resumes_only_under_the_same_read_as():
    flags = ["", "--read-as triplets", "--read-as triplets", "", ""]
    resumed = [records_of(f"svd triplets.dat --resume {flag}")[0].get("resumed", False) for flag in flags]
    assert resumed == [False, False, True, False, True]


def test_saved_factors_find_their_matrix_again():
    records_of("factor abaqus.dat --read-as abaqus")
    (record,) = records_of("solve abaqus.factor --rhs b.csv -o X.npy")
    assert record["warnings"] == []
    np.testing.assert_allclose(np.load("X.npy"), np.eye(3), atol=1e-14)


@pytest.mark.parametrize(
    ("flags", "kept"), [("--fill lower", np.tril), ("--fill lower --transpose", np.triu)]
)
def test_convert_and_load_mirror_a_triangle(flags, kept):
    np.save("half.npy", kept(K))
    assert cusolve(f"convert half.npy whole.npy {flags}").exit_code == 0
    assert_same(np.load("whole.npy"), K)
    assert_same(cusolve_cli.load("half.npy", fill="lower", transpose="transpose" in flags), K)


@pytest.mark.parametrize(
    ("content", "expected", "warning"),
    [
        ("% note\n# more\n" + TRIPLETS.replace(" ", ","), K, None),
        ("row col value\n" + TRIPLETS, K, "skipped line 1"),
        ("row,col,re,im\n1,1,2,3\n2,2,4,-5\n", np.diag([2 + 3j, 4 - 5j]), "skipped line 1"),
        (",i,j,v\n0,1,1,2.5\n1,2,2,3\n", np.diag([2.5, 3]), "skipped line 1"),
        ("1;1;2,5\r\n2;2;3\r\n", np.diag([2.5, 3]), None),
        ("1.0e+00 1.0e+00 2.5D0\n2.0e+00 2.0e+00 3\n", np.diag([2.5, 3]), None),
        ("0 1 2\n1 0 3\n", [[0, 2], [3, 0]], None),
        ("1 1 2.5\n2 3 0\n", [[2.5, 0, 0], [0, 0, 0]], None),
        (TRIPLETS + "3 3 0\n", K, None),
        ("3 3 7\n" + TRIPLETS, K, "gives the size"),
        ("2 3\n1 1 2.5\n", [[2.5, 0, 0], [0, 0, 0]], "gives the size"),
        ("1 1 2\n2 2 3\n1 1 0.5\n", np.diag([2.5, 3]), "added together"),
        ("1 1 2\n2 1 3\n2 2 4\n", [[2, 0], [3, 4]], "give --fill lower"),
    ],
)
def test_triplets_are_read_as_people_write_them(tmp_path, content, expected, warning):
    source = open_matrix(saved(tmp_path, content), None, Reading("triplets"))
    assert_same(dense(source.read()), expected)
    assert [warning in told for told in source.warnings] == ([True] if warning else [])


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("** Assembled\n*MATRIX, TYPE=STIFFNESS\n" + ABAQUS + "** The end\n", K),
        ("7,1,7,1,4.\n7,1,7,3,-1.\n7,3,7,3,5.\n7,3,20,1,2.\n20,1,20,1,6.\n", K),
        ("7,1,7,1,5.\n9,1,7,1,2.\n9,1,9,1,6.\n-1,1,7,1,-1.\n-1,1,-1,1,4.\n", K),
        ("1,1,1,1,4.\n1,1,2,1,1.\n2,1,1,1,3.\n2,1,2,1,5.\n", [[4, 1], [3, 5]]),
    ],
    ids=["keywords", "upper", "internal node", "unsymmetric"],
)
def test_abaqus_rows_are_ordered_by_node_and_a_lone_triangle_is_mirrored(tmp_path, content, expected):
    assert_same(dense(open_matrix(saved(tmp_path, content), None, Reading("abaqus")).read()), expected)


def test_an_abaqus_mass_that_lacks_rows_is_fitted_to_the_stiffness(tmp_path):
    stiffness, mass, stranger = (
        open_matrix(saved(tmp_path, content, name), None, Reading("abaqus"))
        for name, content in zip("KMS", (ABAQUS, "7,1,7,1,2.\n20,1,20,1,3.\n", "8,1,8,1,2.\n"), strict=True)
    )
    assert_same(dense(mass.aligned_with(stiffness).read()), np.diag([2, 0, 3]))
    with pytest.raises(cusolve_cli.InvalidInputError, match="node 8, dof 1"):
        stranger.aligned_with(stiffness)


@pytest.mark.parametrize(
    ("form", "content", "cause"),
    [
        ("triplets", "1 1 2\n# note\n1.5 2 3\n", "line 3: column 1 holds '1.5', which is not an index"),
        ("triplets", "1 -1 2\n", "line 1: column 2 holds '-1'"),
        ("triplets", "1 nan 2\n", "line 1: column 2 holds 'nan'"),
        ("triplets", "1 1 2\n2 2\n", "line 2"),
        ("triplets", "2,2,\n1,1,3\n", "line 1"),
        ("triplets", '""\n2\t\t3\n', "line 2: .* is not `row column value`"),
        ("triplets", '1,1,2\n""\n2,2,3\n', "line 2: .* has 0 cells"),
        ("triplets", "x 1 2\n2 2 3\n", "line 1"),
        ("triplets", "2 2 3\n1 1 2 0\n", "cut short"),
        ("triplets", ABAQUS, "line 1: .* is not `row column value`"),
        ("abaqus", TRIPLETS, "line 1: .* is not `node, dof"),
    ],
)
def test_a_line_that_is_no_entry_is_refused(tmp_path, form, content, cause):
    with pytest.raises(cusolve_cli.InvalidInputError, match=cause):
        open_matrix(saved(tmp_path, content), None, Reading(form))


def test_without_the_flag_a_message_names_it(tmp_path):
    assert_refused(saved(tmp_path, ABAQUS), "Give --read-as abaqus")
    assert open_matrix(saved(tmp_path, "a,b,c,d,e\n" + ABAQUS)).header.shape == (5, 5)
    for content in (TRIPLETS, TRIPLETS.replace("\n", " 0.5\n"), TRIPLETS + "90 90 0\n"):
        assert "--read-as triplets" in open_matrix(saved(tmp_path, content)).warnings[0]


def test_a_file_that_declares_its_format_is_read_by_that():
    np.save("K.npy", K)
    source = open_matrix("K.npy", None, Reading("triplets"))
    assert_same(source.read(), K)
    assert "--read-as is not used" in source.warnings[0]
