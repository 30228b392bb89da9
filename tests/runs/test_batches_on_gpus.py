import os

import numpy as np
import pytest
import scipy.sparse
from job_support import assert_are_svds, cusolve, finish, names_in, outcome_in_fork, save, save_many, start

from cusolve_cli.runs.local import Mailbox


def assert_all_on_gpu(outcome, matrices):
    assert outcome.code == 0, outcome
    assert [record["device"] for record in outcome.records] == ["gpu:0"] * len(matrices)
    assert_are_svds("out", matrices)


@pytest.mark.gpu
@pytest.mark.parametrize("flags", ["--device gpu", "--device gpu --jobs 1", "--device gpu:0,gpu:0"])
def test_small_middling_and_large_files_all_run_on_the_gpu(flags):
    matrices = save_many("runs", 100, (40, 40))
    matrices["middling"] = save("runs/middling.npy", shape=(700, 600))
    matrices["large"] = save("runs/large.npy", shape=(30_000, 100))
    assert_all_on_gpu(finish(start(f"svd runs -o out {flags}")), matrices)


@pytest.mark.gpu
def test_a_run_may_resume_on_other_gpus():
    save_many("runs", 6)
    assert cusolve("svd runs --device gpu").code == 0
    records = cusolve("svd runs --device gpu:0,gpu:0 --resume").records
    assert [record["resumed"] for record in records] == [True] * 6


@pytest.mark.gpu
def test_jobs_gets_a_warning_where_the_inputs_take_the_gpu_in_turn():
    save_many("runs", 2, (30_000, 100))
    first, second = cusolve("svd runs --values-only --device gpu --jobs 2").records
    assert "--jobs is not used" in first["warnings"][0]
    assert second["warnings"] == []


@pytest.mark.gpu
def test_a_sparse_sequence_is_factored_once_and_then_refactored_in_order():
    os.mkdir("steps")
    steps = [
        scipy.sparse.diags_array([-1, 4 + n / 9, -2], offsets=[-1, 0, 1], shape=(500, 500)) for n in range(40)
    ]
    for n, matrix in enumerate(steps):
        scipy.sparse.save_npz(f"steps/s{n}.npz", matrix.tocsr())
    records = cusolve("solve steps --rhs ones --method refactor --device gpu").records
    assert [record["details"]["refactored"] for record in records] == [False] + [True] * 39
    for n, matrix in enumerate(steps):
        np.testing.assert_allclose(matrix @ np.load(f"steps.solve/s{n}.solve/X.npy"), 1, rtol=1e-12)


@pytest.mark.parametrize("devices", ["gpu", "gpu:0,gpu:1"])
def test_with_no_gpu_every_input_says_so_and_none_falls_back(devices, monkeypatch):
    save_many("runs", 4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = finish(start(f"svd runs --device {devices}"))
    assert [record["status"] for record in outcome.records] == ["unavailable"] * 4
    assert all("GPU" in record["error"] for record in outcome.records)
    assert (outcome.code, names_in()) == (5, ["runs"])


def test_helpers_that_send_their_jobs_to_the_main_process_get_the_right_results_back(monkeypatch):
    """The way that jobs take to a GPU, with the CPU computing at the end of it."""
    monkeypatch.setattr("cusolve_cli.runs.local.Worker._place_of", lambda self, job: "main process")
    matrices = save_many("runs", 90) | {"m40_wide": save("runs/m40_wide.npy", shape=(3, 90_000))}
    np.save("runs/m20_nan.npy", np.full((6, 6), np.nan))
    outcome = cusolve("svd runs -o out --jobs 3")
    assert [r["input"]["path"] for r in outcome.records if r["status"] != "ok"] == ["runs/m20_nan.npy"]
    assert_are_svds("out", matrices)


def test_an_input_that_kills_its_helper_after_the_main_process_computed_it_costs_only_itself():
    matrices = save_many("runs", 20)
    del matrices["m7"]
    prelude = """
import os
from cusolve_cli.runs import local, runner
local.Worker._place_of = lambda self, opened: "main process"
store = runner.Runner.store
runner.Runner.store = lambda *given: os._exit(7) if "m7" in given[1].task.path else store(*given)
"""
    outcome = outcome_in_fork("svd runs -o out --jobs 2", prelude)
    (lost,) = (record for record in outcome.records if record["status"] != "ok")
    assert (len(outcome.records), lost["input"]["path"]) == (20, "runs/m7.npy")
    assert "exit status 7" in lost["error"]
    assert_are_svds("out", matrices)


@pytest.mark.parametrize("room", [100, 1 << 20])
def test_arrays_cross_a_mailbox_in_any_layout_whether_or_not_they_fit(room, monkeypatch):
    monkeypatch.setattr("cusolve_cli.runs.local._MAILBOX_BYTES", room)
    mailbox = Mailbox(shared=True)
    plain = np.arange(24000.0).reshape(40, 600)
    arrays = [plain, np.asfortranarray(plain), plain[::2, 1::2], plain.astype("complex64"), plain[:0]]
    sent = mailbox.put(arrays)
    assert (sent is None) == (room > plain.nbytes)
    received = mailbox.get(sent)
    mailbox.put([np.zeros_like(array) for array in arrays])
    for copy, array in zip(received, arrays, strict=True):
        np.testing.assert_array_equal(copy, array, strict=True)
