"""Which way a sparse matrix takes, on a machine that is only described."""

import numpy as np
import pytest
from job_support import cusolve

from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Facts, Options, Structure
from cusolve_cli.core import plan
from cusolve_cli.errors import UnavailableError

DEFINITE, GENERAL = Structure(hermitian=True, symmetric=True, positive_diagonal=True), Structure()


class Machine:
    cores = 16
    has_cupy = True

    def __init__(self, has_gpu, engines=()):
        self.has_gpu, self.engines = has_gpu, engines

    def has_engine(self, name):
        return name in ("superlu", *self.engines)

    def gpu(self, index):
        return "gpu:0" if self.has_gpu else None

    def has_started_gpu(self):
        return False

    def peak_flops(self, gpu, double):
        return 33e12

    def free_bytes(self, device):
        return 80 * 10**9


def planned(command, n, structure, flags=None, has_gpu=True, dtype="d", **known):
    facts = Facts(
        (1, n, n), np.dtype(dtype), np.dtype(dtype), 7 * n, int(command == "solve"), structure, **known
    )
    attempts = plan.attempts(facts, Options(COMMANDS[command], **flags or {}), Machine(has_gpu))
    named = [(one.method, one.device[:3]) for one in attempts if not one.standby]
    return [
        " ".join(filter(None, ("dense" * (not way.sparse), way.variant, way.name, at))) for way, at in named
    ]


@pytest.mark.parametrize(
    ("command", "n", "structure", "flags", "first"),
    [
        ("solve", 100, GENERAL, {}, "dense lu cpu"),
        ("solve", 100, GENERAL, {"method": "lu"}, "lu cpu"),
        ("solve", 5000, DEFINITE, {}, "lu cpu"),
        ("solve", 5000, DEFINITE, {"dense": True, "device": "cpu"}, "dense cholesky cpu"),
        ("solve", 5000, GENERAL, {"device": "gpu"}, "dense lu gpu"),
        ("solve", 30_000, DEFINITE, {}, "bounded cg cpu"),
        ("solve", 10**6, DEFINITE, {}, "bounded cg gpu"),
        ("solve", 10**6, None, {"device": "gpu"}, "cg gpu"),
        ("solve", 10**6, GENERAL, {}, "lu cpu"),
        ("solve", 100, GENERAL, {"method": "refactor"}, "refactor gpu"),
        ("solve", 1000, GENERAL, {"unit_diagonal": "stored-u", "device": "gpu"}, "refactor gpu"),
        ("factor", 100, GENERAL, {"method": "lu"}, "lu cpu"),
        ("factor", 5000, DEFINITE, {}, "lu cpu"),
        ("factor", 500, GENERAL, {"packed": True}, "dense lu cpu"),
        ("eig", 100, DEFINITE, {"smallest": 3}, "dense syevd cpu"),
        ("eig", 8000, DEFINITE, {"smallest": 3}, "shift-invert lanczos cpu"),
        ("eig", 8000, DEFINITE, {"smallest": 3, "device": "gpu"}, "dense two-stage gpu"),
        ("eig", 8000, DEFINITE, {"smallest": 4000}, "dense two-stage gpu"),
        ("eig", 10**6, DEFINITE, {"smallest": 3}, "bounded lanczos cpu"),
        ("eig", 10**6, DEFINITE, {"largest": 3, "device": "gpu"}, "lanczos gpu"),
        ("svd", 10**6, GENERAL, {"largest": 3}, "lanczos subspace cpu"),
    ],
)
def test_the_first_attempt(command, n, structure, flags, first):
    assert planned(command, n, structure, flags)[0] == first


def test_the_direct_solver_stands_behind_conjugate_gradients():
    assert planned("solve", 10**6, DEFINITE) == ["bounded cg gpu", "lu cpu", "pivoting lu cpu"]


@pytest.mark.parametrize(("n", "second"), [(1000, "svd"), (5000, "cg")])
def test_lsmr_comes_before_an_svd_that_would_take_minutes(n, second):
    facts = Facts((1, 2 * n, n), np.dtype("d"), np.dtype("d"), 7 * n, 1, GENERAL)
    attempt = plan.attempts(facts, Options(COMMANDS["solve"]), Machine(has_gpu=False))[1]
    assert attempt.method.name == second and attempt.method.sparse == (n == 5000)


def test_auto_refactors_only_where_that_pays():
    assert planned("solve", 250_000, GENERAL, count=20)[0] == "refactor gpu"
    assert planned("solve", 250_000, DEFINITE, count=20, continues_sequence=True)[0] == "reusing refactor gpu"
    for known in ({"count": 2}, {"count": 20, "has_gpu": False}, {"count": 20, "dtype": "D"}):
        assert planned("solve", 250_000, GENERAL, **known)[0] == "lu cpu"
    assert planned("solve", 10_000, GENERAL, count=20)[0] == "lu cpu"


@pytest.mark.parametrize(
    ("command", "flags", "advice"),
    [
        ("eig", {}, "--smallest K"),
        ("svd", {}, "--largest K"),
        ("eig", {"smallest": 500_000}, "fewer values"),
        ("factor", {"method": "cholesky"}, "--method auto"),
        ("factor", {"packed": True}, "leaving out --packed"),
        ("solve", {"method": "qr"}, "--method auto"),
        ("solve", {"dense": True}, "leaving out --dense"),
        ("solve", {"method": "lu", "device": "gpu"}, "--device auto"),
    ],
)
def test_a_dense_form_that_cannot_fit_is_refused_with_its_size_and_a_way_out(command, flags, advice):
    with pytest.raises(
        UnavailableError, match=f"1000000×1000000 matrix needs [0-9.]+ TB.*{advice}"
    ) as raised:
        planned(command, 10**6, DEFINITE, flags)
    assert "--precision single" not in str(raised.value)


@pytest.mark.parametrize(
    ("line", "method"),
    [("solve A.mtx --rhs ones", "cg"), ("eig A.mtx --near 1", "lanczos"), ("factor A.mtx", "lu")],
)
def test_a_dry_run_plans_from_the_header_alone(tmp_path, monkeypatch, line, method):
    monkeypatch.chdir(tmp_path)
    header = "%%MatrixMarket matrix coordinate real symmetric\n100000 100000 200000\n"
    (tmp_path / "A.mtx").write_text(header + "these lines are not entries\n" * 200_000)
    record = cusolve(f"{line} --dry-run").record
    assert (record["status"], record["method"]) == ("ok", method)
    assert 10**7 < record["details"]["plan"][0]["bytes_needed"] < 10**9
