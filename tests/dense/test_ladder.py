"""What the ladder does when an attempt cannot run."""

import numpy as np
import pytest
from dense.matrices import gaussian, run, run_ok

from cusolve_cli.backends.base import TooLargeError
from cusolve_cli.core import trials
from cusolve_cli.errors import UnavailableError


def refuse(monkeypatch, refused):
    honest = trials.run_method

    def run_or_refuse(problem):
        method = problem.method.name
        if refused(method, problem):
            raise TooLargeError(f"{method} has no room.")
        return honest(problem)

    monkeypatch.setattr(trials, "run_method", run_or_refuse)


def test_a_refused_attempt_gives_way_and_the_report_says_so(monkeypatch):
    refuse(monkeypatch, lambda method, _: method == "gesdd")
    report = run_ok("svd", gaussian((5, 5)), device="cpu").report
    assert report["method"] == "gesvd" and "gesdd has no room" in report["reason"]


def test_the_cause_is_the_refusal_and_not_the_cheaper_attempt_before_it(monkeypatch):
    refuse(monkeypatch, lambda method, _: method != "cholesky")
    with pytest.raises(UnavailableError, match="no room"):
        run("solve", np.array([[1.0, 2], [2, 1]]), np.ones(2), device="cpu")


@pytest.mark.gpu
def test_only_auto_moves_a_job_that_the_gpu_cannot_hold_to_the_cpu(monkeypatch):
    monkeypatch.setattr("cusolve_cli.core.estimates.gpu_repays", lambda *_: True)
    # Far more than any GPU has, so this is CuPy's own failure.
    refuse(
        monkeypatch,
        lambda _, problem: problem.backend.is_gpu and problem.backend.empty((1, 2**20, 2**20), problem.dtype),
    )
    a = gaussian((40, 40))
    result = run_ok("svd", a)
    assert result.report["device"] == "cpu" and "gpu:0 ran out of memory" in result.report["warnings"][0]
    np.testing.assert_allclose(result.arrays["S"], np.linalg.svd(a, compute_uv=False))
    with pytest.raises(UnavailableError, match="ran out of memory"):
        run("svd", a, device="gpu")


def test_other_arrays_than_were_planned_come_with_a_warning(monkeypatch):
    refuse(monkeypatch, lambda method, _: method == "lu")
    result = run_ok("factor", gaussian((5, 5)), device="cpu")
    assert set(result.arrays) == {"Q", "R"}
    assert result.report["warnings"] == ["It ran by qr, because lu could not: lu has no room."]
