"""The four commands from end to end. NumPy and SciPy judge what they write."""

import io
import json
import os

import h5py
import numpy as np
import pytest
import scipy.linalg
from command_line import cusolve, records_of
from numpy.testing import assert_allclose

pytestmark = pytest.mark.usefixtures("folder")

FIELDS = """schema version command status input device dtype method reason routines residual checks details
    seconds output warnings error"""


def test_svd_writes_its_arrays_and_its_record(device):
    (record,) = records_of(f"svd A.npy --device {device}")
    u, s, vh = (np.load(f"A.svd/{name}.npy") for name in ("U", "S", "Vh"))
    assert_allclose(u * s @ vh, np.load("A.npy"), atol=1e-13)
    assert list(record) == FIELDS.split()
    assert record["input"] == {
        "path": "A.npy",
        "dataset": None,
        "shape": [8, 8],
        "dtype": "float64",
        "storage": "dense",
    }
    assert (record["schema"], record["command"], record["status"]) == (1, "svd", "ok")
    assert (record["output"], record["warnings"], record["error"]) == ("A.svd", [], None)
    assert record["device"].startswith(device) and record["reason"] and record["routines"]
    assert record["checks"] and all(c["passed"] and c["value"] <= c["limit"] for c in record["checks"])
    assert record["residual"] in [check["value"] for check in record["checks"]]
    assert list(record["seconds"]) == ["startup", "read", "compute", "check", "write", "total"]
    assert record["seconds"]["total"] >= max(record["seconds"].values()) > 0
    with open("A.svd/report.json") as saved:
        assert json.load(saved).items() >= record.items()


def test_the_table_shows_the_values_and_the_result():
    result = cusolve("svd A.npy --device cpu")
    assert (result.exit_code, result.stderr) == (0, "")
    labels = [line[2:10].strip() for line in result.stdout.splitlines()[1:]]
    assert {"input", "method", "values", "checks", "time", "result"} <= set(labels)
    assert f"{scipy.linalg.svdvals(np.load('A.npy'))[0]:.6g}, " in result.stdout
    assert result.stdout.startswith("svd A.npy: ok\n") and result.stdout.endswith(" A.svd\n")


@pytest.mark.parametrize(("line", "output"), [("A.npy b.npy", "A.b.solve"), ("A.npy --rhs b.npy", "A.solve")])
def test_solve_takes_b_by_position_or_by_flag(line, output):
    (record,) = records_of(f"solve {line}")
    assert record["output"] == output
    assert_allclose(np.load(f"{output}/X.npy"), np.linalg.solve(np.load("A.npy"), np.load("b.npy")))


def test_saved_factors_solve_the_adjoint_system():
    assert records_of("factor A.npy --method getrf")[0]["method"] == "lu"
    records_of("solve A.factor b.npy --adjoint -o x.csv")
    assert_allclose(np.loadtxt("x.csv"), np.linalg.solve(np.load("A.npy").T, np.load("b.npy")))


def test_factor_applies_q_to_a_second_file():
    records_of("factor A.npy --method qr --apply P.npy -o qr.h5")
    with h5py.File("qr.h5") as result:
        solution = np.linalg.solve(result["R"][()], result["QhC"][()])
    assert_allclose(solution, np.linalg.solve(np.load("A.npy"), np.load("P.npy")))


@pytest.mark.parametrize("near", ["-1.5", "1+2j", "-1-2i"])
def test_near_takes_negative_and_complex_numbers(near):
    records_of(f"eig A.npy --near {near} --count 1 --values-only -o w.npy")
    target, values = complex(near.replace("i", "j")), np.linalg.eigvals(np.load("A.npy"))
    assert abs(np.load("w.npy")[0] - target) == pytest.approx(abs(values - target).min())


def test_a_printed_result_has_standard_output_to_itself():
    result = cusolve("eig P.npy --values-only -o -")
    assert_allclose(np.loadtxt(io.StringIO(result.stdout)), np.linalg.eigvalsh(np.load("P.npy")))
    assert "eig P.npy: ok" in result.stderr
    assert json.loads(cusolve("eig P.npy --values-only -o - --json").stderr)["output"] == "-"


def test_standard_input_is_an_input():
    result = cusolve("solve - --rhs ones -o - -q", input="2 0\n0 4\n")
    assert (result.exit_code, result.stderr) == (0, "")
    assert [float(word) for word in result.stdout.split()] == [0.5, 0.25]


def test_a_dry_run_shows_the_plan_and_writes_nothing():
    before = sorted(os.listdir())
    result = cusolve("svd A.npy --device cpu --dry-run -o out --plot s.png")
    assert result.exit_code == 0
    for fact in ("svd A.npy: dry run", "8 x 8", "gesdd on cpu", "needs ", "would go to out/A.svd"):
        assert fact in result.stdout
    assert "s.png was not drawn" in result.stderr
    assert sorted(os.listdir()) == before


def test_quiet_keeps_the_warnings():
    np.save("L.npy", np.tril(np.load("P.npy")))
    result = cusolve("eig L.npy -q")
    assert result.stdout == ""
    assert result.stderr.startswith("Warning: ") and "L.npy" in result.stderr and "--fill" in result.stderr


def test_a_repeated_option_is_not_dropped_in_silence():
    result = cusolve("solve A.npy --rhs ones --rhs b.npy -q")
    assert (result.exit_code, "--rhs is given 2 times" in result.stderr) == (0, True)


def test_the_environment_gives_the_default_device():
    result = cusolve("svd A.npy --method gesdd", env={"CUSOLVE_DEVICE": "gpu"})
    assert (result.exit_code, "CUSOLVE_DEVICE=gpu" in result.stderr) == (2, True)
    assert cusolve("svd A.npy --method gesdd --device cpu", env={"CUSOLVE_DEVICE": "gpu"}).exit_code == 0


def test_many_inputs_get_a_line_each_a_summary_and_the_highest_exit_code(folder):
    (folder / "broken.npy").write_bytes(b"\x93NUMPY")
    (folder / "notes.md").write_text("Not a matrix.")
    os.remove("b.npy")
    result = cusolve("factor . --method cholesky -o out")
    assert result.exit_code == 4
    lines = result.stdout.splitlines()
    statuses = {line.split()[-1]: line.split()[0] for line in lines[1:4]}
    assert statuses == {"A.npy": "invalid", "P.npy": "ok", "broken.npy": "invalid"}
    assert "factor of 3 inputs: 1 ok, 2 invalid" in result.stdout and "passed over 1 file" in result.stdout
    assert sorted(line.split()[1] for line in result.stderr.splitlines()) == ["A.npy:", "broken.npy:"]


def test_json_keeps_the_summary_off_standard_output():
    result = cusolve("svd A.npy P.npy --json")
    assert [json.loads(line)["status"] for line in result.stdout.splitlines()] == ["ok", "ok"]
    assert "svd of 2 inputs: 2 ok" in result.stderr


def test_each_shard_writes_its_own_report_and_an_empty_one_exits_0(folder):
    for index in range(3):
        assert cusolve(f"svd A.npy P.npy --shard {index}/3 --report logs/r.json").exit_code == 0
    reports = [json.loads((folder / f"logs/r.{index}.json").read_text()) for index in range(3)]
    assert sorted(record["input"]["path"] for report in reports for record in report) == ["A.npy", "P.npy"]
