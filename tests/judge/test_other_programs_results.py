"""`check` on what SciPy makes: right results pass, wrong ones fail, and a slip is named."""

import numpy as np
import pytest
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, run, run_ok
from scipy import linalg, sparse
from scipy.sparse import linalg as sparse_linalg

from cusolve_cli import InaccurateError, InvalidInputError, UsageError, check

A, TALL, B = gaussian((12, 12)), gaussian((15, 6)), gaussian((12,))
H, M = A + A.T, A @ A.T + np.eye(12)
Z = gaussian((12, 12), "complex128")
K = sparse.diags_array(
    [-1, 2 + np.arange(450) ** 1.5 / 100, -1], offsets=[-1, 0, 1], shape=(450, 450)
).tocsr()


def named(names, arrays):
    return dict(zip(names.split(), arrays, strict=True))


def results_of_scipy(dtype):
    a, tall, b = gaussian((12, 12), dtype), gaussian((15, 6), dtype), gaussian((12, 2), dtype)
    h, m = (matrix("gaussian", 12, 12, dtype, form) for form in ("hermitian", "definite"))
    return {
        "solution": (a, {"X": linalg.solve(a, b)}, {"rhs": b}),
        "least squares": (tall, {"X": linalg.lstsq(tall, np.ones(15, dtype))[0]}, {"rhs": "ones"}),
        "svd": (tall, named("U S Vh", linalg.svd(tall)), {}),
        "singular values": (tall, {"S": linalg.svdvals(tall)}, {}),
        "eigh": (h, named("W V", linalg.eigh(h)), {}),
        "lowest of a pair": (h, named("W V", linalg.eigh(h, m, subset_by_index=(0, 2))), {"mass": m}),
        "eig": (a, named("w v", linalg.eig(a)), {}),
        "eigenvalues": (a, {"W": linalg.eigvals(a)}, {}),
        "lu": (a, named("L U P", linalg.lu(a)[1:] + linalg.lu(a)[:1]), {}),
        "packed lu": (a, named("LU piv", linalg.lu_factor(a)), {}),
        "pivoted qr": (tall, named("Q R perm", linalg.qr(tall, pivoting=True)), {}),
        "cholesky": (m, {"R": linalg.cholesky(m)}, {}),
        "polar": (tall, named("U P", linalg.polar(tall)), {}),
        "inverse": (a, {"X": linalg.inv(a)}, {"func": "inv"}),
        "stack": (np.array([a, h]), named("U S Vh", np.linalg.svd(np.array([a, h]))), {}),
    }


@pytest.mark.parametrize("dtype", DTYPES)
def test_scipy_s_results_pass(device, dtype):
    for title, (a, arrays, flags) in results_of_scipy(dtype).items():
        report = run_ok("check", a, arrays, device=device, **flags).report
        assert (report["device"][:3], report["warnings"]) == (device, []), title
        assert eps(dtype) < report["checks"][0]["limit"] <= 1000 * eps(dtype), title


@pytest.mark.parametrize("title", results_of_scipy("float64"))
def test_one_wrong_entry_fails(device, title):
    a, arrays, flags = results_of_scipy("float64")[title]
    name, wrong = next((name, array.copy()) for name, array in arrays.items())
    wrong.flat[-1] += 0.1
    with pytest.raises(InaccurateError, match=r"The check of .* failed") as raised:
        check(a, arrays | {name: wrong}, device=device, **flags)
    assert "slip" not in raised.value.report["details"]


U, S, VH = linalg.svd(A)
W, V = linalg.eigh(H)
HOLLOW = H - np.diag(np.diag(H))
PERM, LOWER, UPPER = linalg.lu(A, p_indices=True)
SLIPS = {
    "A were transposed": (A, linalg.solve(A.T, B), {"rhs": B}),
    "Vh were taken as V": (A, {"U": U, "S": S, "Vh": VH.T}, {}),
    "with no conjugate": (Z, named("U S Vh", linalg.svd(Z)) | {"Vh": linalg.svd(Z)[2].T}, {}),
    "the rows of V were taken as the vectors": (H, {"W": W, "V": V.T}, {}),
    "W were reversed": (H, {"W": W[::-1], "V": V}, {}),
    "taken as left ones": (A, named("W V", linalg.eig(A, left=True, right=False)), {}),
    "did not have to be orthogonal": (np.eye(2), {"W": [1.0, 1], "V": [[1.0, 1], [0, 1]]}, {}),
    "X were negated": (A, -linalg.solve(A, B), {"rhs": B}),
    "X were divided by 1000": (A, 1000 * linalg.solve(A, B), {"rhs": B}),
    "X were multiplied by 25.4": (A, linalg.inv(A) / 25.4, {"func": "inv"}),
    "X were divided by 0+1j": (Z, 1j * linalg.solve(Z, B), {"rhs": B}),
    "W were negated": (H, {"W": -W, "V": V}, {}),
    "W were divided by 27.2114": (H, {"W": 27.2114 * W[:3]}, {"smallest": 3}),
    "S were divided by 2": (A, {"S": 2 * S}, {}),
    "frequencies in Hz": (M, {"W": linalg.eigvalsh(M) ** 0.5 / (2 * np.pi)}, {}),
    "frequencies in rad/s": (M, {"W": linalg.eigvalsh(M) ** 0.5, "V": linalg.eigh(M)[1]}, {}),
    "only A's lower triangle": (A, named("W V", linalg.eigh(A)), {}),
    "perm were counted from 1.": (A, {"L": LOWER, "U": UPPER, "perm": np.argsort(PERM) + 1.0}, {}),
    "perm were inverted": (A, {"L": LOWER, "U": UPPER, "perm": PERM}, {}),
    "from 1, and perm were taken as LAPACK's": (
        A,
        {"L": LOWER, "U": UPPER, "perm": linalg.lu_factor(A)[1] + 1},
        {},
    ),
    "the rows of L were put in the order": (HOLLOW, named("L D perm", linalg.ldl(HOLLOW)), {}),
    "the other triangle of U": (M, {"U": linalg.cholesky(M) + np.tril(M, -1)}, {}),
    "each matrix of the result": (A, {"Q": linalg.qr(A)[0].T, "R": linalg.qr(A)[1].T}, {}),
    "--precision single": (A, linalg.solve(A, B) * (1 + 1e-9), {"rhs": B}),
}


@pytest.mark.parametrize("words", SLIPS)
def test_a_slip_fails_and_is_named(device, words):
    a, arrays, flags = SLIPS[words]
    report = run("check", a, arrays, device=device, **flags).report
    assert report["status"] == "inaccurate" and words in report["error"].partition("It would pass if")[2]


@pytest.mark.parametrize(
    ("a", "arrays", "failing"),
    [
        (A, {"L": A, "U": np.eye(12)}, "triangularity of L"),
        (H, {"L": np.eye(12), "D": H}, "bandwidth of D"),
        (A, {"U": -U, "S": -S, "Vh": VH}, "sign of S"),
        (H, {"W": W[[0, 0, 1]] + 0j, "V": V[:, [0, 0, 1]]}, "independence of V"),
        (A, {"U": U[:, 1:3], "S": S[1:3], "Vh": VH[1:3]}, "none missed (deflated restart)"),
        (A, named("U S Vh mean", (*linalg.svd(A - A.mean(axis=0)), A.mean(axis=1))), "mean"),
    ],
)
def test_a_small_residual_is_not_enough(device, a, arrays, failing):
    checks = run("check", a, arrays, device=device).report["checks"]
    assert [entry["name"] for entry in checks if not entry["passed"] and "error" not in entry["name"]] == [
        failing
    ]


def test_bare_values_that_keep_the_sums_still_fail(device):
    wrong = np.diag([1.0, 5, 6])  # These have the sum and the sum of squares of 2, 3 and 7.
    assert run("check", wrong, {"W": [2.0, 3, 7]}, device=device).report["status"] == "inaccurate"


def test_part_of_a_sparse_spectrum_must_have_no_value_missing():
    w, v = sparse_linalg.eigsh(K, 5, sigma=0, v0=np.ones(450))

    def report_on(kept, **flags):
        return run("check", K, {"W": w[kept], "V": v[:, kept]}, **flags).report

    lowest = report_on([2, 0, 1])
    assert (lowest["status"], lowest["checks"][2]["name"]) == ("ok", "none missed (inertia)")
    assert report_on([1, 2, 3])["details"]["selection"] == "a run inside the spectrum"
    assert f"missed. W lacks the eigenvalue {w[0]:.6g}," in report_on([1, 2, 3], smallest=3)["error"]
    assert f"It misses {w[2]:.6g}." in report_on([1, 3], between=(1.01 * w[0], 1.01 * w[3]))["error"]
    band = (w[0] + w[1]) / 2, (w[3] + w[4]) / 2
    assert [report_on(kept, between=band)["status"] for kept in ([1, 2, 3], [1, 2])] == ["ok", "inaccurate"]
    assert "not the 4 that were asked for" in report_on([0, 1, 2], smallest=4)["error"]
    assert (
        "a run with none left out"
        in run("check", H, {"W": W[[0, 1, 3]], "V": V[:, [0, 1, 3]]}).report["error"]
    )


def test_a_band_of_a_dense_matrix_must_be_whole_and_may_be_empty(device):
    band = (W[0] + W[1]) / 2, (W[3] + W[4]) / 2
    cases = ([1, 2, 3], band), ([2, 3, 4], band), ([], (50, 60)), ([], band)
    results = [
        run("check", H, {"W": W[kept], "V": V[:, kept]}, between=ends, device=device) for kept, ends in cases
    ]
    assert [result.report["status"] for result in results] == ["ok", "inaccurate"] * 2


def test_sparse_factors_and_ascending_triplets_pass(device):
    factors = sparse_linalg.splu(K.tocsc())
    orders = np.argsort(factors.perm_r), np.argsort(factors.perm_c)
    run_ok("check", K, named("L U perm col_perm", (factors.L, factors.U, *orders)), device=device)
    report = run_ok("check", K, named("u s vt", sparse_linalg.svds(K, 2, rng=0)), device=device).report
    assert report["details"]["selection"] == "largest"


def test_the_digits_are_those_that_the_solution_has(device):
    x = linalg.solve(A, B)
    for digits in (3, 8):
        spoiled = x + 3 * 10.0 ** -(digits + 1) * np.abs(x).max()
        assert run("check", A, spoiled, rhs=B, device=device).report["details"]["digits"] == digits
    assert run_ok("check", A, spoiled, rhs=B, tol=1e-7, device=device).report["checks"][0]["limit"] == 1e-7
    assert run("check", A, x, rhs=B, tol=1e-20, device=device).report["status"] == "inaccurate"


def test_a_solution_with_a_small_residual_and_no_right_digit_fails(device):
    a, b = matrix("graded", 30, 8, "float64"), np.ones(30)
    by_normal_equations = np.linalg.solve(adjoint(a) @ a, adjoint(a) @ b)
    assert "No digit" in run("check", a, by_normal_equations, rhs=b, tol=1e-10, device=device).report["error"]
    ones = np.ones((2, 2))
    assert "give --rcond" in run("check", ones, [1.0, 0], rhs="ones", device=device).report["error"]
    report = run_ok("check", ones, [1.0, 0], rhs="ones", min_norm=True, device=device).report
    assert "Many X fit" in report["warnings"][0]


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_fit_that_dropped_what_its_precision_cannot_see_passes(device, dtype):
    q = np.linalg.qr(gaussian((400, 3)))[0]
    a, b = (q * [1, 1, 100 * eps(dtype)] @ np.linalg.qr(gaussian((3, 3)))[0]).astype(dtype), q.sum(axis=1)
    x = linalg.lstsq(a, b.astype(dtype), cond=400 * eps(dtype))[0]
    details = run_ok("check", a, x, rhs=b, device=device).report["details"]
    assert (details["rank"], details["digits"] >= 3) == (2, True)


def test_a_stack_names_the_members_that_fail(device):
    stack = gaussian((2, 3, 5, 5))
    x = np.linalg.solve(stack, np.ones(5))
    x[1, 2, 0] = np.nan
    assert run("check", stack, x, rhs="ones", device=device).report["details"]["failed"] == [[1, 2]]


@pytest.mark.parametrize(
    ("arrays", "flags", "error", "words"),
    [
        (
            {"left": U, "right": VH},
            {},
            InvalidInputError,
            "'left', 'right', and a result has arrays named U S Vh",
        ),
        (B, {}, UsageError, "--rhs"),
        ({"Q": U, "R": A}, {"mass": M}, UsageError, "--mass does not go with the qr"),
        (B, {"rhs": B, "check": "none"}, UsageError, "nothing to do"),
        (B[:5], {"rhs": B}, InvalidInputError, "needs 12 rows"),
        ({"U": U[:, :2], "S": S[:2], "Vh": VH[:2].T}, {}, InvalidInputError, "pass if Vh were taken as V"),
        (
            np.where(np.arange(12) == 4, np.nan, B),
            {"rhs": B},
            InaccurateError,
            r"X holds NaN, first at \[4\]",
        ),
        ({"Q": U, "R": np.triu(A + np.inf)}, {}, InaccurateError, "R holds Inf"),
        (W[-2:], {"largest": 2}, UsageError, "may hold eigenvalues or singular values"),
        ({"U": U, "S": A, "Vh": VH}, {}, InvalidInputError, "a vector or a diagonal matrix"),
        ({"LU": A, "piv": np.full(12, 99)}, {}, InaccurateError, "not an order"),
    ],
)
def test_what_cannot_be_a_result_gets_the_reason(arrays, flags, error, words):
    with pytest.raises(error, match=words):
        check(A, arrays, **flags)


@pytest.mark.parametrize("type", [None, 1, 2, 3])
@pytest.mark.parametrize("kept", [slice(None), slice(3)])
def test_eigenvectors_may_have_any_length_but_zero(device, type, kept):
    w, v = linalg.eigh(H, type and M, type=type or 1)
    w, v, flags = w[kept], v[:, kept], {"mass": M, "type": type} if type else {}
    assert "notes" not in run_ok("check", H, {"W": w, "V": v}, device=device, **flags).report["details"]
    v = v / -np.abs(v).max(axis=0) * np.logspace(-9, 9, len(w))
    report = run_ok("check", H, {"W": w, "V": v}, device=device, **flags).report
    assert "not normalized" in report["details"]["notes"][0]
    v[:, 1] = 0
    assert run("check", H, {"W": w, "V": v}, device=device, **flags).report["status"] == "inaccurate"


@pytest.mark.parametrize("flags", [{"smallest": 2}, {"near": W[0]}, {"between": (-99, W[1] + 1e-6)}])
def test_one_array_is_w_under_a_flag_that_only_eig_takes(flags):
    assert run_ok("check", H, W[:2], **flags).report["method"] == "eigenvalues"
