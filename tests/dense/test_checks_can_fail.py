"""Every check rejects a planted wrong answer and a planted NaN, in each precision and at any scale."""

import numpy as np
import pytest
from combinations import DEVICES, alternating
from dense.matrices import DTYPES, eps, extreme, gaussian, matrix, run, wide
from scipy import sparse

from cusolve_cli.backends.operand import DenseOperand
from cusolve_cli.backends.sparse import sparse_operand
from cusolve_cli.commands import COMMANDS
from cusolve_cli.commands.declaration import Options
from cusolve_cli.commands.facts import Structure
from cusolve_cli.core import trials
from cusolve_cli.core.trials import verify
from cusolve_cli.problem import Answer, Problem

REBUILT = "reconstruction"


def case(job, form, answers, second=None, shape=(40, 40), **options):
    """`answers` names the check that must notice a change in each array."""
    return (*job.split(), form, shape, second, options, answers)


CASES = {
    "cholesky": case("factor cholesky", "definite", {"L": REBUILT}),
    "lu": case("factor lu", "general", {"L": REBUILT, "U": REBUILT}, shape=(40, 30)),
    "packed lu": case("factor lu", "general", {"LU": REBUILT}, packed=True),
    "ldl": case("factor ldl", "symmetric", {"L": REBUILT, "D": REBUILT}),
    "qr": case("factor qr", "general", {"Q": "orthogonality of Q", "R": REBUILT}, shape=(40, 30)),
    "qr by probes": case("factor qr", "general", {"Q": "orthogonality of Q", "R": REBUILT}, shape=(340, 330)),
    "qr applied": case(
        "factor qr", "general", {"R": "RᴴR = AᴴA", "QhC": "Rᴴ·QhC = AᴴC"}, "block", apply=True
    ),
    "qr applied, full check": case("factor qr", "general", {"QhC": "QhC"}, "block", apply=True, check="full"),
    "tridiagonal": case("factor tridiagonal", "hermitian", {"Q": "orthogonality of Q", "e": REBUILT}),
    "tridiagonal applied": case(
        "factor tridiagonal",
        "definite",
        {"d": "trace", "e": "norm", "QhC": "QhCᴴ·QhC = CᴴC"},
        "block",
        apply=True,
    ),
    "tridiagonal products": case(
        "factor tridiagonal", "definite", {"QhC": "QhCᴴ·T·QhC = CᴴAC"}, "block", (8, 8), apply=True
    ),
    "bidiagonal": case(
        "factor bidiagonal", "general", {"d": REBUILT, "Ph": "orthogonality of Ph"}, shape=(30, 40)
    ),
    "square solve": case("solve lu", "general", {"X": "backward error"}, "image"),
    "least squares": case("solve qr", "general", {"X": "least-squares optimality"}, "image", (40, 30)),
    "svd": case(
        "svd gram", "general", {"U": "orthogonality of U", "S": REBUILT, "Vh": "orthogonality of Vh"}
    ),
    "singular values": case("svd gram", "general", {"S": "sum of squares"}, values_only=True),
    "largest triplets": case(
        "svd subspace",
        "general",
        {"S": "triplet residual", "U": "orthogonality of U"},
        shape=(40, 30),
        largest=4,
    ),
    "eig": case("eig syevd", "hermitian", {"W": "eigen-residual", "V": "orthogonality of V"}),
    "eigenvalues": case("eig syevd", "hermitian", {"W": "trace"}, values_only=True),
    "general eigenvalues": case(
        "eig geev", "general", {"W": "trace of the square"}, shape=(12, 12), values_only=True
    ),
    "general eig": case("eig geev", "general", {"W": "pair residual", "V": "pair residual"}),
    **{
        f"type {kind}": case(
            "eig syevd",
            "hermitian",
            {"W": "pair residual", "V": "B-orthogonality of V"},
            "mass",
            (20, 20),
            mass=True,
            type=kind,
        )
        for kind in (1, 2, 3)
    },
}


def problem_of(command, method, dtype, operands, structure, **flags):
    options = Options(COMMANDS[command], method, **flags)
    return Problem(options, np.dtype(dtype), *operands, structure, options.candidates[0])


def solved_problem(backend, title, dtype, scale):
    command, method, form, (m, n), second, options, _ = CASES[title]
    a = (wide(matrix("gaussian", m, n, dtype, form)) * scale).astype(dtype)
    operand = {
        None: None,
        "block": gaussian((m, 3), dtype),
        "image": (wide(a) @ gaussian((n, 2), dtype)).astype(dtype),
        "mass": matrix("gaussian", n, n, dtype, "definite", seed=1),
    }[second]
    operands = [None if x is None else DenseOperand(backend, backend.upload(x[None])) for x in (a, operand)]
    structure = Structure(hermitian=form in ("hermitian", "definite"), symmetric=form == "symmetric")
    problem = problem_of(command, method, dtype, operands, structure, **options)
    return problem, trials.run_method(problem)


def failures(problem, outcome):
    return {check.name for check in verify(problem, outcome).checks if not check.passed.all()}


@alternating(device=DEVICES, title=CASES, dtype=DTYPES)
def test_a_wrong_entry_or_nan_fails_its_check(backend, title, dtype):
    for scale in (1, extreme(dtype), 1 / extreme(dtype)):
        problem, outcome = solved_problem(backend, title, dtype, scale)
        assert failures(problem, outcome) == set()
        for name, check in CASES[title][-1].items():
            right = outcome.arrays[name]
            values = right if right.ndim == 2 else backend.download(right)
            largest = np.unravel_index(np.abs(values).argmax(), values.shape)
            for change in (1.5 if eps(dtype) > 1e-10 else 1 + 1e-8, np.nan):
                wrong = values.copy()
                wrong[largest] *= change
                outcome.arrays[name] = wrong if right.ndim == 2 else backend.upload(wrong)
                assert check in failures(problem, outcome), (name, scale, change)
            outcome.arrays[name] = right


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("scaled", ["penalty rows", "columns"])
def test_bad_scaling_does_not_hide_a_wrong_solution(backend, dtype, scaled):
    a = wide(matrix("gaussian", 30, 30, dtype, "definite"))
    if scaled == "penalty rows":
        a[[0, 1], [0, 1]] = 1e20
    else:
        a = np.vstack([a, gaussian((10, 30))]) * np.logspace(0, 12, 30)
    a, b = a.astype(dtype), np.ones((len(a), 1), dtype)
    method = "lu" if scaled == "penalty rows" else "qr"
    operands = [DenseOperand(backend, backend.upload(x[None])) for x in (a, b)]
    problem = problem_of("solve", method, dtype, operands, Structure())
    outcome = trials.run_method(problem)
    assert failures(problem, outcome) == set()
    x = backend.download(outcome.arrays["X"]).copy()
    x[0, 5] *= 1.1
    outcome.arrays["X"] = backend.upload(x)
    assert len(failures(problem, outcome)) == 1


def test_a_skipped_singular_value_is_noticed(backend):
    a = matrix("graded", 60, 50, "float64")
    u, s, vh = np.linalg.svd(a, full_matrices=False)
    operands = DenseOperand(backend, backend.upload(a[None])), None
    problem = problem_of("svd", "subspace", a.dtype, operands, Structure(), largest=3)
    for kept, expected in (([0, 1, 2], set()), ([0, 1, 3], {"none missed (deflated restart)"})):
        left, right = backend.upload(u[None][:, :, kept]), backend.upload(vh[None, kept])
        assert failures(problem, Answer({"U": left, "S": s[None, kept], "Vh": right})) == expected


@pytest.mark.parametrize("is_sparse", [False, True])
@pytest.mark.parametrize("form", ["hermitian", "general"])
@pytest.mark.parametrize("flags", [{"largest": 3}, {"smallest": 3}, {"near": 20.2, "count": 3}])
def test_another_program_s_eigenpairs_are_judged_with_no_method_of_ours(session, flags, form, is_sparse):
    a = np.diag(np.arange(1.0, 61)) + 0.01 * matrix("gaussian", 60, 60, "float64", form) * (
        form == "hermitian" or np.tri(60)
    )
    w, v = np.linalg.eigh(a) if form == "hermitian" else (part.astype(complex) for part in np.linalg.eig(a))
    order = np.argsort(np.abs(w - flags.get("near", 100 * ("largest" in flags))))
    backend, structure = session.backend("cpu"), Structure(hermitian=form == "hermitian")
    operand = sparse_operand(backend, sparse.csr_array(a)) if is_sparse else DenseOperand(backend, a[None])
    problem = problem_of("eig", "auto", a.dtype, (operand, None), structure, **flags)
    for kept, expected in (([0, 1, 2], set()), ([0, 1, 3], {"none missed (deflated restart)"})):
        with backend.active():
            assert (
                failures(problem, Answer({"W": w[None, order[kept]], "V": v[None][:, :, order[kept]]}))
                == expected
            )


def test_a_wrong_result_moves_auto_to_the_next_method_and_never_a_named_one(monkeypatch):
    honest = trials.run_method

    def spoiling_gesdd(problem):
        outcome = honest(problem)
        outcome.arrays["S"][-1] *= 1.001 if problem.method.name == "gesdd" else 1
        return outcome

    monkeypatch.setattr(trials, "run_method", spoiling_gesdd)
    a = gaussian((3, 9, 9))
    report = run("svd", a[0], device="cpu").report
    assert (report["status"], report["method"]) == ("ok", "gesvd")
    assert "gesdd gave way: the check of reconstruction failed" in report["reason"]
    report = run("svd", a, device="cpu", method="gesdd").report
    assert (report["status"], report["details"]["failed"]) == ("inaccurate", [2])
    retried = run("svd", a, device="cpu")
    assert "some matrices took gesvd" in retried.report["reason"]
    np.testing.assert_allclose(retried.arrays["S"], np.linalg.svd(a, compute_uv=False), rtol=1e-12)
