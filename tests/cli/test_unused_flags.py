"""A flag that cannot do what it says is refused or warned of, and advice leads somewhere."""

import numpy as np
import pytest
from command_line import cusolve, process, records_of


@pytest.fixture(autouse=True)
def matrices(folder):
    np.save("A.npy", [[4.0, 1], [2, 3]])
    (folder / "H.mtx").write_text("%%MatrixMarket matrix array complex hermitian\n2 2\n4 0\n1 1\n3 0\n")


@pytest.mark.parametrize(("made_with", "warnings"), [("", 1), ("--transpose", 0)])
def test_transpose_says_that_it_cannot_turn_saved_factors(made_with, warnings):
    records_of(f"factor A.npy {made_with}")
    (record,) = records_of("solve A.factor --rhs ones --transpose")
    assert ["--adjoint" in text for text in record["warnings"]] == [True] * warnings


def test_no_conjugate_is_refused_for_factors_made_without_it():
    records_of("factor A.npy --fill lower")
    result = cusolve("solve A.factor --rhs ones --fill lower --no-conjugate")
    assert result.exit_code == 2
    assert "--no-conjugate was settled" in result.output


def test_a_conflict_with_saved_factors_is_a_usage_error_with_no_record():
    records_of("factor A.npy --method lu")
    assert records_of("solve A.factor --rhs ones --method qr", code=2) == []


@pytest.mark.parametrize("jobs", [1, 2])
def test_among_many_only_the_factors_that_conflict_are_invalid(jobs):
    records_of("factor A.npy H.mtx")
    records = records_of(f"solve A.factor H.factor --rhs ones --method lu --jobs {jobs}", code=4)
    statuses = {record["input"]["path"]: record["status"] for record in records}
    assert statuses == {"A.factor": "ok", "H.factor": "invalid"}


@pytest.mark.parametrize("line", ["eig H.mtx", "eig A.npy --mass H.mtx"])
def test_no_conjugate_says_when_the_file_overrules_it(line):
    (record,) = records_of(f"{line} --fill lower --no-conjugate")
    assert record["warnings"] == ["--no-conjugate is not used: H.mtx declares its matrix Hermitian."]


def test_a_refusal_names_the_flag_that_needs_the_structure():
    (record,) = records_of("eig A.npy --smallest 1 --precondition jacobi", code=4)
    assert "eig with --precondition needs a Hermitian" in record["error"]


def test_a_flag_that_needs_a_gpu_is_not_sent_to_the_cpu():
    result = process("svd A.npy --max-sweeps 5")
    assert result.returncode == 5
    assert "svd with --max-sweeps runs only on a GPU" in result.stderr
    assert "--device cpu" not in result.stderr


def test_dataset_may_repeat_an_inputs_array_but_not_contradict_it():
    np.savez("pair.npz", K=np.eye(2), M=np.eye(3))
    assert records_of("svd pair.npz:K --dataset K")[0]["input"]["shape"] == [2, 2]
    result = cusolve("svd pair.npz:K --dataset M")
    assert result.exit_code == 2
    assert "--dataset is M, but pair.npz:K names another array" in result.output
    assert cusolve("convert pair.npz:K out.npy --dataset M").exit_code == 2


def test_no_conjugate_is_refused_where_a_unit_diagonal_makes_the_solve_triangular():
    result = cusolve("solve A.npy b.npy --unit-diagonal assumed-l --fill lower --no-conjugate")
    assert result.exit_code == 2 and "has no mirror" in result.output
