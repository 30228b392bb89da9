"""Which way a sparse matrix takes, on a machine that is only described."""

import dataclasses

import numpy as np
import pytest
from job_support import cusolve

from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Options
from cusolve_cli.commands.facts import Facts, Structure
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


def planned(command, n, structure, flags=None, has_gpu=True, dtype="d", engines=(), **known):
    facts = Facts(
        (1, n, n), np.dtype(dtype), np.dtype(dtype), 7 * n, int(command == "solve"), structure, **known
    )
    attempts = plan.attempts(facts, Options(COMMANDS[command], **flags or {}), Machine(has_gpu, engines))
    named = [(one.method, one.device[:3]) for one in attempts if not one.standby]
    return [
        " ".join(filter(None, ("dense" * (not way.sparse), way.variant, way.name, at)))
        + f" by {way.engine}" * bool(engines and way.holds)
        for way, at in named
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
        ("eig", 8000, DEFINITE, {"smallest": 3}, "block lanczos cpu"),
        ("eig", 8000, DEFINITE, {"smallest": 3, "device": "gpu"}, "dense two-stage gpu"),
        ("eig", 8000, DEFINITE, {"smallest": 4000}, "dense two-stage gpu"),
        ("eig", 10**6, DEFINITE, {"smallest": 40}, "bounded lanczos cpu"),
        ("eig", 10**6, DEFINITE, {"largest": 3, "device": "gpu"}, "lanczos gpu"),
        ("svd", 10**6, GENERAL, {"largest": 3}, "lanczos subspace cpu"),
    ],
)
def test_the_first_attempt(command, n, structure, flags, first):
    assert planned(command, n, structure, flags)[0] == first


BOTH_ENGINES = ("pardiso", "cudss")
SADDLE = Structure(hermitian=True, symmetric=True)


class Graph:
    def __init__(self, front, is_dominant=False, is_flow_like=False):
        self.front, self.is_dominant, self.is_flow_like = front, is_dominant, is_flow_like


@pytest.mark.parametrize(
    ("command", "n", "structure", "flags", "graph", "first"),
    [
        ("solve", 2000, GENERAL, {}, Graph(30), "lu cpu by superlu"),
        ("solve", 30_000, GENERAL, {}, Graph(110), "lu cpu by superlu"),
        ("solve", 30_000, GENERAL, {}, Graph(530), "lu cpu by pardiso"),
        ("solve", 10**6, GENERAL, {}, Graph(5500, True), "bounded bicgstab gpu"),
        ("solve", 10**6, SADDLE, {}, Graph(5500), "ldl gpu by cudss"),
        ("solve", 10**6, SADDLE, {"device": "cpu"}, Graph(5500), "ldl cpu by pardiso"),
        ("solve", 10**6, DEFINITE, {"engine": "cudss"}, None, "cholesky gpu by cudss"),
        ("solve", 10**6, DEFINITE, {"engine": "superlu"}, None, "lu cpu by superlu"),
        ("solve", 100, DEFINITE, {"engine": "pardiso"}, None, "cholesky cpu by pardiso"),
        ("solve", 1000, GENERAL, {"device": "gpu"}, None, "lu gpu by cudss"),
        ("solve", 10**6, DEFINITE, {"precondition": "amg"}, None, "cg cpu"),
        ("factor", 10**6, GENERAL, {}, None, "lu cpu by superlu"),
        ("eig", 10**6, DEFINITE, {"smallest": 3, "mass": True}, Graph(5500), "block lanczos gpu by cudss"),
        ("eig", 10**6, DEFINITE, {"smallest": 3}, Graph(250_000, True), "bounded lobpcg gpu"),
        ("eig", 10**6, DEFINITE, {"between": (0, 1)}, Graph(5500), "slicing lanczos gpu by cudss"),
    ],
)
def test_the_first_attempt_where_every_engine_is_installed(command, n, structure, flags, graph, first):
    assert planned(command, n, structure, flags, engines=BOTH_ENGINES, graph=graph)[0] == first


def test_free_pivots_stand_behind_static_ones_unless_an_engine_is_named():
    static = ["cholesky gpu by cudss", "ldl gpu by cudss"]
    ladder = planned("solve", 10**6, DEFINITE, engines=BOTH_ENGINES)
    assert ladder == ["bounded cg gpu", *static, "pivoting lu cpu by superlu"]
    assert planned("solve", 10**6, DEFINITE, {"engine": "cudss"}, engines=BOTH_ENGINES) == static


def test_if_cudss_cannot_run_pardiso_comes_before_superlu_and_an_iteration_last():
    facts = Facts((1, 10**6, 10**6), np.dtype("d"), np.dtype("d"), 7 * 10**6, 1, SADDLE)
    attempts = plan.attempts(facts, Options(COMMANDS["solve"]), Machine(True, BOTH_ENGINES))
    ways = [one.method.engine if one.method.holds else one.method.name for one in attempts]
    assert list(dict.fromkeys(ways)) == ["cudss", "pardiso", "superlu", "minres"]


def test_a_sequence_takes_an_engine_that_keeps_its_analysis_over_cusolver_rf():
    assert planned("solve", 250_000, GENERAL, engines=("cudss",), count=20)[0] == "lu gpu by cudss"


@pytest.mark.parametrize(
    ("structure", "count", "products", "first"),
    [
        (GENERAL, 20, 0, "bounded bicgstab gpu"),
        (GENERAL, 20, 600, "lu gpu by cudss"),
        (GENERAL, 20, 60, "bounded bicgstab gpu"),
        (GENERAL, 2, 600, "bounded bicgstab gpu"),
        (DEFINITE, 20, 3000, "cholesky gpu by cudss"),
        (DEFINITE, 20, 60, "bounded cg gpu"),
    ],
)
def test_a_sequence_leaves_an_iteration_that_one_analysis_would_beat(structure, count, products, first):
    known = {"graph": Graph(500, True), "count": count, "earlier_products": products}
    assert planned("solve", 250_000, structure, engines=("cudss",), **known)[0] == first


@pytest.mark.parametrize(
    ("entries", "first"), [(10**6, "saved lu cpu by superlu"), (10**9, "lu cpu by pardiso")]
)
def test_saved_factors_are_passed_over_where_new_ones_are_faster(entries, first):
    facts = Facts((1, 10**5, 10**5), np.dtype("d"), np.dtype("d"), entries, 1, GENERAL, saved="lu")
    facts = dataclasses.replace(facts, matrix_entries=7 * 10**5)
    way = plan.attempts(facts, Options(COMMANDS["solve"], device="cpu"), Machine(False, ("pardiso",)))[
        0
    ].method
    assert " ".join(filter(None, (way.variant, way.name, "cpu by", way.engine))) == first


@pytest.mark.parametrize(("name", "command"), [("cudss", "nvidia-cudss-cu1"), ("pardiso", "mkl")])
def test_an_engine_that_is_named_and_absent_comes_with_its_command(name, command):
    with pytest.raises(UnavailableError, match=f"not installed. Run: pip install '?{command}"):
        planned("solve", 1000, GENERAL, {"engine": name})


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
    assert any("cannot be known" in note for note in record["details"]["notes"])
