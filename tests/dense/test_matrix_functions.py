"""`func` beside SciPy: every declared method on both devices, what it refuses, and checks that can fail."""

import pickle

import numpy as np
import pytest
import scipy.linalg
from combinations import marks_for
from dense import judges
from dense.matrices import DEFICIENT, DTYPES, adjoint, eps, extreme, gaussian, matrix, run, run_ok, wide
from job_support import cusolve, save_many
from numpy.testing import assert_allclose, assert_array_equal

from cusolve_cli import FailedError, InvalidInputError, UsageError
from cusolve_cli.commands import FUNCTIONS
from cusolve_cli.core import trials

# Their rank is clear, and their condition moderate, so SciPy's answer must be ours.
KINDS = ["gaussian", "clustered", "huge", "tiny", "identity"]
CLEARLY_DEFICIENT = [kind for kind in DEFICIENT if kind != "singular to rounding"]
ROOTS = ("sqrt", "invsqrt")


def expected(name, a, cutoff):
    """On a scaled copy, since SciPy's own steps would overflow."""
    size = np.abs(a).max() or 1
    a = a / size
    if name in ROOTS:
        w, v = scipy.linalg.eigh(a)
        kept = w > cutoff * w.max()
        return (v[:, kept] * (size * w[kept]) ** (0.5 if name == "sqrt" else -0.5)) @ adjoint(v[:, kept])
    if name == "null":
        basis = scipy.linalg.null_space(a, cutoff)
        return basis @ adjoint(basis)
    if name == "polar":
        return scipy.linalg.polar(a)[1] * size
    return scipy.linalg.pinv(a, rtol=0 if name == "inv" else cutoff) / size


def table():
    for name, function in FUNCTIONS.items():
        for method in function.methods:
            for device in method.devices:
                yield pytest.param(
                    name, method, device, marks=marks_for(device), id=f"{name}-{method.name}-{device}"
                )


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(("name", "method", "device"), list(table()))
def test_each_function_is_scipy_s(name, method, device, dtype):
    shapes = [(1, 1), (9, 9), (33, 33)] + [(1, 5), (34, 9), (9, 34)] * (method.needs is None)
    kinds = KINDS + CLEARLY_DEFICIENT * (name != "inv")
    cases = [(kind, shape) for kind in kinds for shape in shapes]
    # The CPU's types share the cases out. The NumPy twins of the two-stage kernels are slow.
    if device == "cpu":
        cases = [("low rank", (9, 9))] if method.name == "two-stage" else cases[DTYPES.index(dtype) :: 7]
    for kind, shape in cases:
        a = matrix(kind, *shape, dtype, "definite" if method.needs == "hermitian" else "general")
        result = run_ok("func", name, a, method=method.name, device=device)
        found = {key: wide(array) for key, array in result.arrays.items()}
        assert {array.dtype.name for array in result.arrays.values()} == {dtype}
        limit = judges.tolerance(a) * (result.report["details"]["condition"] or 1)
        if name == "polar":
            judges.assert_close(found["U"] @ found["P"], a, judges.tolerance(a))
            judges.assert_orthonormal(adjoint(found["U"]) if shape[0] < shape[1] else found["U"], limit)
        x = (
            found["P"]
            if name == "polar"
            else found["X"] @ adjoint(found["X"])
            if name == "null"
            else found["X"]
        )
        # The root of a zero eigenvalue's rounding is far larger than that rounding.
        limit = limit**0.5 if name == "sqrt" and kind in DEFICIENT else limit
        judges.assert_close(x, expected(name, wide(a), 100 * eps(dtype)), limit)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "complex128"])
@pytest.mark.parametrize("name", FUNCTIONS)
def test_auto_passes_its_probes_at_a_size_that_takes_two_stages(name, dtype):
    a = gaussian((3100, 3100), dtype)
    a = a + adjoint(a) + 400 * np.eye(3100, dtype=dtype)
    a = a[:-7] if name == "null" else a
    report = run_ok("func", name, a, device="gpu").report
    assert "attempts" not in report["details"]
    assert report["details"].get("rank", len(a)) == len(a)


def change_a_sign(x):
    """Another root of the same matrix."""
    w, v = np.linalg.eigh(x)
    w[..., 0] *= -1
    return (v * w[..., None, :]) @ adjoint(v)


def spoil_an_entry(x):
    x = x.copy()
    x.flat[np.abs(x).argmax()] *= 1.1 if eps(x.dtype) > 1e-10 else 1 + 1e-8
    return x


PLANTED = [
    *((name, "X", spoil_an_entry, None) for name in FUNCTIONS if name != "polar"),
    *((name, "X", lambda x: x * np.nan, None) for name in FUNCTIONS if name != "polar"),
    ("polar", "U", spoil_an_entry, "orthogonality of U"),
    ("polar", "P", spoil_an_entry, "reconstruction"),
    ("polar", "P", change_a_sign, "semidefiniteness of P"),
    ("sqrt", "X", change_a_sign, "semidefiniteness of X"),
    ("invsqrt", "X", change_a_sign, "semidefiniteness of X"),
    ("pinv", "X", lambda x: 0 * x, "A·X·A = A"),
    ("null", "X", lambda x: x[:, :, 1:], "none missed (deflated QR)"),
    ("null", "X", lambda x: x[:, :, [0, 0, 1]], "orthogonality of X"),
]


@pytest.mark.parametrize(("dtype", "power"), [("float32", 1), ("complex128", -1)])
@pytest.mark.parametrize(("name", "array", "spoil", "check"), PLANTED)
def test_a_planted_fault_fails_a_check(monkeypatch, device, name, array, spoil, check, dtype, power):
    honest = trials.run_method

    def spoiling(problem):
        outcome, backend = honest(problem), problem.backend
        outcome.arrays[array] = backend.upload(spoil(backend.download(outcome.arrays[array])))
        return outcome

    monkeypatch.setattr(trials, "run_method", spoiling)
    a = wide(matrix("gaussian", 12, 12, dtype, "definite")) * extreme(dtype) ** power
    report = run("func", name, a[: 9 if name == "null" else 12].astype(dtype), device=device).report
    failed = [entry["name"] for entry in report["checks"] if not entry["passed"]]
    assert report["status"] == "inaccurate" and (check in failed if check else failed)


def test_an_inverse_that_fits_but_is_not_the_pseudoinverse_fails(device):
    a = gaussian((4, 9))
    other = np.linalg.pinv(a) + scipy.linalg.null_space(a)[:, :4]
    checks = run("check", a, other, func="pinv", device=device).report["checks"]
    assert [entry["name"] for entry in checks if not entry["passed"]] == ["symmetry of X·A", "error of X"]


def test_ill_conditioning_does_not_excuse_half_a_pseudoinverse(device):
    a = matrix("graded", 300, 30, "float32")
    verdicts = [run("check", a, x * np.linalg.pinv(a), func="pinv", device=device) for x in (1, 0.5)]
    assert [result.report["status"] for result in verdicts] == ["ok", "inaccurate"]


def test_a_singular_matrix_has_no_inverse_and_is_sent_to_pinv(device):
    with pytest.raises(FailedError, match=r"singular: pivot 2 is exactly zero\. Use func pinv"):
        run("func", "inv", np.ones((3, 3)), device=device)
    report = run("func", "inv", scipy.linalg.hilbert(14), device=device).report
    assert report["status"] == "inaccurate" and "func pinv" in report["error"]
    with pytest.raises(InvalidInputError, match="func pinv takes any shape"):
        run("func", "inv", np.ones((3, 2)), device=device)


def test_an_inverse_has_the_digits_and_the_condition_that_it_claims(device):
    for n in (4, 7, 10):
        a = scipy.linalg.pascal(n).astype(float)
        result = run_ok("func", "inv", a, device=device)
        exact, details = scipy.linalg.invpascal(n).astype(float), result.report["details"]
        error = np.abs(result.arrays["X"] - exact).max() / np.abs(exact).max()
        assert error <= 10.0 ** -details["digits"] <= 1e-5
        assert details["condition"] == pytest.approx(np.linalg.cond(a, 1), rel=1e-4)
        assert_array_equal(result.arrays["X"], result.arrays["X"].T)


def test_bad_scaling_is_not_singularity_for_inv_and_gets_a_warning_from_pinv(device):
    scale, inner = np.logspace(-15, 15, 8), gaussian((8, 8)) + 5 * np.eye(8)
    a = scale[:, None] * inner * scale
    x = run_ok("func", "inv", a, device=device).arrays["X"]
    assert_allclose(scale[:, None] * x * scale, np.linalg.inv(inner), atol=1e-12)
    assert "their units alone" in run_ok("func", "pinv", a, device=device).report["warnings"][-1]


@pytest.mark.parametrize("name", ROOTS)
def test_a_root_drops_only_what_rounding_made_negative(device, name):
    q = np.linalg.qr(gaussian((6, 6)))[0]

    def with_lowest(value):
        return (q * [value, 1, 1, 2, 3, 4]) @ q.T

    report = run_ok("func", name, with_lowest(-1e-14), device=device).report
    assert report["details"]["rank"] == 5 and "dropped" in report["warnings"][0]
    with pytest.raises(FailedError, match=r"-2.5e-07 times .* --rcond 5e-07 drops it"):
        run("func", name, with_lowest(-1e-6), device=device)
    x = run_ok("func", name, with_lowest(-1e-6), rcond=5e-7, device=device).arrays["X"]
    assert_allclose(x, expected(name, with_lowest(0), 1e-9), atol=1e-13)
    with pytest.raises(FailedError, match=r"not positive semidefinite.* func polar"):
        run("func", name, with_lowest(-3), device=device)
    with pytest.raises(InvalidInputError, match=r"needs a Hermitian.* func polar"):
        run("func", name, q, device=device)


def test_a_rank_with_no_gap_and_an_empty_null_space_get_warnings(device):
    a = matrix("singular to rounding", 30, 30, "float64")
    assert "in doubt" in run_ok("func", "null", a, device=device).report["warnings"][0]
    result = run_ok("func", "null", np.diag([1, 1e-7]), device=device)
    assert result.arrays["X"].shape == (2, 0) and "1.0e-07 times" in result.report["warnings"][0]
    assert_allclose(
        run_ok("func", "null", np.diag([1, 1e-7]), rcond=1e-6, device=device).arrays["X"], [[0], [1]]
    )


def test_each_member_of_a_stack_has_its_own_rank_and_verdict(device):
    stack = np.array([np.diag([4.0, 1, 0]), np.diag([1.0, 0, 0]), np.diag([1.0, -1, 1]), np.tri(3)])
    result = run_ok("func", "null", stack, device=device)
    assert result.report["details"]["nullity"] == [1, 2, 0, 0]
    assert_allclose((result.arrays["X"] ** 2).sum(axis=1), [[1, 0], [1, 1], [0, 0], [0, 0]])
    result = run("func", "sqrt", stack, device=device)
    assert result.report["details"]["failed"] == [2, 3] and np.isnan(result.arrays["X"][2:]).all()
    assert_allclose(result.arrays["X"][:2], np.sqrt(stack[:2]), atol=1e-15)


def test_a_matrix_with_no_rows_has_every_vector_in_its_null_space(device):
    empty = np.zeros((0, 3))
    assert_array_equal(run_ok("func", "null", empty, device=device).arrays["X"], np.eye(3))
    assert run_ok("func", "pinv", empty, device=device).arrays["X"].shape == (3, 0)
    assert_array_equal(run_ok("func", "polar", empty, device=device).arrays["P"], np.zeros((3, 3)))


@pytest.mark.parametrize(
    ("name", "flags", "words"),
    [
        ("exp", {}, "Choose from: inv"),
        ("inv", {"rcond": 0.1}, "Use pinv"),
        ("sqrt", {"method": "lu"}, "syevd"),
    ],
)
def test_a_wrong_name_or_flag_is_a_usage_error(name, flags, words):
    with pytest.raises(UsageError, match=words):
        run("func", name, np.eye(2), **flags)


def test_a_directory_gets_results_named_for_the_function_and_resumes(in_own_folder):
    matrices = save_many("runs", 3)
    np.save("runs/ones.npy", np.ones((6, 6)))
    assert [record["status"] for record in cusolve("func inv runs").records] == ["ok"] * 3 + ["failed"]
    assert_allclose(np.load("runs.inv/m1.inv/X.npy"), np.linalg.inv(matrices["m1"]))
    assert [record.get("resumed") for record in cusolve("func inv runs --resume").records] == [True] * 3 + [
        None
    ]
    assert cusolve("func null runs -o out").code == 0
    assert [np.load(f"out/{name}.null/X.npy").shape for name in ("m0", "ones")] == [(6, 0), (6, 5)]
    assert pickle.loads(pickle.dumps(FUNCTIONS["inv"])) is FUNCTIONS["inv"], "Workers get it so."
