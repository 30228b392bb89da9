import json
import pickle
import shlex
import zipfile

import numpy as np
import pytest
from command_line import cusolve, records_of
from matrix_files import WIDE, assert_refused, assert_same, bfloat16_bits, read, safetensors_bytes, saved

import cusolve_cli
from cusolve_cli import files
from cusolve_cli.errors import UnavailableError

DTYPES = ["f8", "f4", "f2", "c8", "i2", "i4", "i8", "u2", "u4", "u8", "?"]


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def library():
    return pytest.importorskip("safetensors.numpy", reason="needs the test extra")


@pytest.mark.parametrize("dtype", DTYPES)
def test_the_library_s_files_are_read_and_it_reads_ours(library, dtype):
    arrays = {"a.weight": abs(WIDE).astype(dtype), "b/c": np.arange(3.0), "empty": np.ones((0, 2), "f4")}
    library.save_file(arrays, "theirs", metadata={"format": "pt"})
    files.write_container("ours", "safetensors", arrays, lambda: "text")
    for name, array in arrays.items():
        assert_same(read("theirs", name), array)
        assert_same(library.load_file("ours")[name], array)
        assert library.load_file("ours")[name].dtype == array.dtype
    assert files.read_report("ours") == "text"


def test_every_bfloat16_is_the_single_with_its_bits(tmp_path):
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    path = saved(tmp_path, safetensors_bytes({"w": ("BF16", bits)}))
    values = cusolve_cli.load(path)
    assert values.dtype == np.float32 and values.ravel()[[0x3F80, 0xC020]].tolist() == [1, -2.5]
    assert_same(values.view(np.uint32), bits.astype(np.uint32) * 65536)
    assert_same(cusolve_cli.load(f"{path}[63, 128:130]"), [1, 1 + 2**-7])


@pytest.mark.gpu
@pytest.mark.parametrize("type", ["BF16", "F16", "F32"])
@pytest.mark.parametrize("index", ["", "[1:]"])
def test_a_tensor_streams_to_the_gpu_with_every_bit(tmp_path, session, monkeypatch, type, index):
    bits = np.random.default_rng(0).integers(0, 1 << 16, (3, 2049, 2051), np.uint16)
    stored = bits.astype(np.float32) if type == "F32" else bits
    path = saved(tmp_path, safetensors_bytes({"odd": ("BOOL", np.ones(3, bool)), "w": (type, stored)}))
    source, backend = files.open_matrix(path, "w" + index), session.backend("gpu:0")
    expected = source.read()[1:]
    monkeypatch.setattr(source, "read_members", lambda *span: pytest.fail("It went through the host."))
    with backend.active():
        loaded = backend.download(backend.load(source, 1, source.header.members, np.dtype(np.float32)))
    assert_same(loaded, expected)


def test_a_checkpoint_s_matrices_get_their_singular_values(tmp_path, device):
    rng = np.random.default_rng(0)
    rows = 2100 if device == "gpu" else 20  # From 16 MiB on, a matrix streams.
    pairs = {f"h.{n}.weight": bfloat16_bits(rng.standard_normal((rows, rows - 9 * n))) for n in range(2)}
    saved(tmp_path, safetensors_bytes({name: ("BF16", bits) for name, (bits, _) in pairs.items()}), "m")
    records = records_of(f"svd 'm:*.weight' --values-only -o all.h5 --device {device}")
    assert [(record["input"]["dataset"], record["dtype"]) for record in records] == [
        (n, "float32") for n in pairs
    ]
    for name, (_, matrix) in pairs.items():
        exact = np.linalg.svd(matrix.astype(float), compute_uv=False)
        np.testing.assert_allclose(read("all.h5", f"{name}/S"), exact, atol=1e-5 * exact[0])


@pytest.mark.parametrize("type", ["I8", "U8", "F8_E4M3", "F8_E5M2", "F4"])
def test_a_quantized_tensor_is_refused_by_name_and_the_others_are_read(tmp_path, type):
    saved(
        tmp_path,
        safetensors_bytes({"q.weight": (type, np.ones((2, 4), "u1")), "r.weight": ("F64", WIDE)}),
        "m",
    )
    refused, done = records_of("svd 'm:*.weight'", code=4)
    assert (refused["input"]["dataset"], done["status"]) == ("q.weight", "ok")
    assert f"'q.weight' is '{type}', a quantized type" in refused["error"]


def test_weights_that_are_packed_into_integers_are_refused(tmp_path):
    tensors = {"q.qweight": ("I32", np.ones((2, 2), "i4")), "q.scales": ("F16", np.ones((2, 2), "f2"))}
    assert_refused(
        f"{saved(tmp_path, safetensors_bytes(tensors))}:q.qweight", "quantized weights, packed as I32"
    )


def test_a_pytorch_pickle_is_refused_with_the_line_that_converts_it(tmp_path):
    with zipfile.ZipFile("new model.pt", "w") as archive:
        archive.writestr("archive/data.pkl", b"")
    saved(tmp_path, pickle.dumps(0x1950A86A20F9469CFC6C, protocol=2), "old.pth")
    for name in ("new model.pt", "old.pth"):
        (record,) = records_of(f"svd '{name}:*.weight'", code=4)
        program, _, code, source, target = shlex.split(record["error"].split("`")[1])
        assert (program, source, target) == ("python", name, name.split(".")[0] + ".safetensors")
        assert "weights_only=True" in code and compile(code, "", "exec")


@pytest.fixture
def sharded(tmp_path):
    (tmp_path / "model").mkdir()
    for number in (1, 2):
        saved(
            tmp_path / "model",
            safetensors_bytes({f"w{number}": ("F64", number * WIDE)}),
            f"{number}.safetensors",
        )
    index = {"metadata": {"total_size": 96}, "weight_map": {"w1": "1.safetensors", "w2": "2.safetensors"}}
    return saved(tmp_path / "model", json.dumps(index, indent=2), "m.safetensors.index.json")


def test_a_sharded_checkpoint_is_read_through_its_index_and_resumes_by_its_shards(sharded):
    assert_same(read(sharded, "w2"), 2 * WIDE)
    records = records_of(f"svd '{sharded}:w*'")
    assert [(record["input"]["path"], record["output"]) for record in records] == [
        (str(sharded), f"m.svd/m.w{number}.svd") for number in (1, 2)
    ]
    saved(sharded.parent, safetensors_bytes({"w2": ("F64", 3 * WIDE)}), "2.safetensors")
    assert [record.get("resumed") for record in records_of(f"svd '{sharded}:w*' --resume")] == [True, None]


def test_a_folder_of_shards_gives_each_tensor_once(sharded):
    assert [record["input"]["dataset"] for record in records_of("svd model --dataset '*'")] == ["w1", "w2"]


def test_a_shard_is_an_input_and_is_never_written_to(sharded):
    result = cusolve(f"svd {sharded}:w1 -o model/1.safetensors")
    assert (result.exit_code, "would overwrite the input" in result.stderr) == (2, True)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "which is missing"),
        ("version https://git-lfs", "git lfs pull"),
        (safetensors_bytes({}), "is not in"),
    ],
)
def test_a_bad_shard_costs_only_its_own_tensors(sharded, content, cause):
    (sharded.parent / "1.safetensors").unlink()
    if content:
        saved(sharded.parent, content, "1.safetensors")
    refused, done = records_of(f"svd '{sharded}:w*'", code=4)
    assert (cause in refused["error"], done["status"]) == (True, "ok")


@pytest.mark.parametrize("weight_map", [{"w": "../other.safetensors"}, {"w": "/etc/passwd"}, {"w": 1}, []])
def test_an_index_names_only_files_beside_it(tmp_path, weight_map):
    assert_refused(saved(tmp_path, json.dumps({"weight_map": weight_map})), "a file beside it")


def test_a_result_in_safetensors_resumes_and_solves():
    np.save("A.npy", a := np.array([[1.0, 2], [3, 5]]))
    records_of("factor A.npy -o f.safetensors")
    assert records_of("factor A.npy -o f.safetensors --resume")[0]["resumed"]
    records_of("solve f.safetensors --rhs ones -o x.npy")
    np.testing.assert_allclose(a @ np.load("x.npy"), 1)


def test_what_the_format_has_no_type_for_is_refused():
    with pytest.raises(UnavailableError, match="cannot hold complex128"):
        files.write_array("z", "safetensors", WIDE * 1j)
