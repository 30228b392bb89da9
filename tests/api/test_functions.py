import json
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import numpy as np
import pytest
import scipy.io
import scipy.linalg
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal

import cusolve_cli as cs

RNG = np.random.default_rng(0)
A = RNG.standard_normal((7, 7))
P = A @ A.T + np.eye(7)
B = RNG.standard_normal(7)


def test_a_result_has_numpy_arrays_and_a_json_report(device):
    result = cs.svd(A, device=device)
    u, s, vh = (result.arrays[name] for name in ("U", "S", "Vh"))
    assert all(type(array) is np.ndarray for array in (u, s, vh))
    assert_allclose(u * s @ vh, A, atol=1e-13)
    assert json.loads(json.dumps(result.report, allow_nan=False)) == result.report
    assert result.report["status"] == "ok" and result.report["seconds"]["total"] > 0
    assert repr(result).startswith("<svd ok, ") and "S (7,)" in repr(result)


def test_the_options_reach_the_method(device):
    assert_allclose(cs.solve(A, B, adjoint=True, device=device).arrays["X"], np.linalg.solve(A.T, B))
    assert_allclose(cs.solve(A, "ones", transpose=True, device=device).arrays["X"], np.linalg.inv(A).sum(0))
    modes = cs.eig(A + A.T, mass=P, smallest=2, values_only=True, device=device).arrays
    assert list(modes) == ["W"]
    assert_allclose(modes["W"], scipy.linalg.eigh(A + A.T, P, eigvals_only=True)[:2])
    centred = cs.svd(A, center=True, largest=np.int64(2), precision="single", device=device).arrays["S"]
    assert centred.dtype == np.float32
    assert_allclose(centred, scipy.linalg.svdvals(A - A.mean(0))[:2], rtol=1e-5)
    packed = cs.factor(A, packed=True, full=np.False_, device=device).arrays
    assert_allclose(scipy.linalg.lu_solve((packed["LU"], packed["piv"]), B), np.linalg.solve(A, B))


@pytest.mark.parametrize(
    "form",
    [
        list,
        lambda rows: [[Fraction(value) for value in row] for row in rows],
        lambda rows: np.array(rows, dtype=">f8"),
        lambda rows: np.array(rows, dtype=np.uint8),
        lambda rows: np.array(rows, dtype=float)[::-1].copy()[::-1],
        lambda rows: np.ma.array(rows),
        scipy.sparse.coo_matrix,
        scipy.sparse.dia_array,
        scipy.sparse.lil_array,
        lambda rows: scipy.sparse.csr_array(([1.0, 3.0, 1.0, 5.0, 2.0], [1, 0, 0, 1, 0], [0, 3, 5])),
    ],
)
def test_any_form_of_array_will_do(form):
    assert_allclose(cs.solve(form([[4, 1], [2, 5]]), [6, 12]).arrays["X"], [1, 2])


@pytest.mark.parametrize("order", "CF")
def test_inputs_are_never_changed_or_shared(device, order):
    a, p, b = (np.array(array, order=order) for array in (A, P, B))
    results = [
        *(cs.factor(p, method=method, device=device) for method in ("cholesky", "lu", "qr", "ldl")),
        cs.factor(a, method="qr", apply=p, device=device),
        cs.solve(a, b, device=device),
        cs.solve(a, p, method="triangular", fill="lower", device=device),
        cs.svd(a, center=True, device=device),
        cs.eig(a, fill="upper", mass=p, device=device),
    ]
    for given, original in ((a, A), (p, P), (b, B)):
        assert_array_equal(given, original)
        assert not any(np.shares_memory(given, out) for result in results for out in result.arrays.values())


def test_a_sparse_input_keeps_its_unsorted_duplicates():
    a = scipy.sparse.csr_array(([1.0, 3.0, 1.0, 5.0, 2.0], [1, 0, 0, 1, 0], [0, 3, 5]))
    cs.solve(a, [1, 1])
    assert (a.data.tolist(), a.indices.tolist()) == ([1, 3, 1, 5, 2], [1, 0, 0, 1, 0])


@pytest.mark.parametrize("method", ["cholesky", "lu", "qr", "ldl"])
def test_factors_solve_for_the_matrix_as_it_was_when_factored(device, method):
    p = P.copy()
    factors = cs.factor(p, method=method, device=device)
    p *= 2
    assert_allclose(cs.solve(factors, B, device=device).arrays["X"], np.linalg.solve(P, B))


@pytest.mark.parametrize("conjugate", [True, False])
def test_ldl_factors_remember_whether_they_conjugate(conjugate):
    z = A + 1j * P @ A
    z = z + (z.conj().T if conjugate else z.T)
    solved = cs.solve(cs.factor(z, method="ldl", device="cpu"), B, device="cpu")
    assert_allclose(solved.arrays["X"], np.linalg.solve(z, B))


def test_factors_remember_how_their_matrix_was_read(device):
    factors = cs.factor(np.triu(P), transpose=True, fill="lower", device=device)
    assert_allclose(cs.solve(factors, B, device=device).arrays["X"], np.linalg.solve(P, B))
    tall = cs.factor(A[:4], transpose=True, device=device)
    assert_allclose(cs.solve(tall, B, device=device).arrays["X"], np.linalg.lstsq(A[:4].T, B)[0])


def test_sparse_factors_stay_sparse_and_solve():
    factors = cs.factor(scipy.sparse.csc_array(A), method="lu", device="cpu")
    assert scipy.sparse.issparse(factors.arrays["L"])
    assert_allclose(cs.solve(factors, B, device="cpu").arrays["X"], np.linalg.solve(A, B))


@pytest.mark.parametrize(
    ("call", "kind", "fact"),
    [
        (lambda: cs.svd(A, full=True, values_only=True), cs.UsageError, "exclude"),
        (lambda: cs.svd(A, adjoint=True), TypeError, "adjoint"),
        (lambda: cs.svd(cs.factor(A)), cs.UsageError, "result of factor"),
        (lambda: cs.solve(cs.svd(A), B), cs.UsageError, "result of svd"),
        (lambda: cs.solve(A, None), cs.UsageError, "b is None"),
        (lambda: cs.svd("A.npy"), cs.InvalidInputError, "load"),
        (lambda: cs.svd([[1, 2], [3]]), cs.InvalidInputError, "not an array of numbers"),
        (lambda: cs.svd([[1, None]]), cs.InvalidInputError, "not an array of numbers"),
        (lambda: cs.svd([["1", "2"]]), cs.InvalidInputError, "array of numbers"),
        (lambda: cs.svd(3.0), cs.InvalidInputError, "single number"),
        (lambda: cs.svd(np.ma.masked_less(A, 0)), cs.InvalidInputError, "masked"),
        (lambda: cs.svd([[1, np.nan]]), cs.InvalidInputError, "NaN"),
        (lambda: cs.factor(-P, method="cholesky"), cs.FailedError, "positive definite"),
        (lambda: cs.svd(A, device="gpu:99"), cs.UnavailableError, "GPU"),
        (lambda: cs.load("missing.npy"), cs.InvalidInputError, "missing.npy"),
    ],
)
def test_errors_are_typed(call, kind, fact):
    with pytest.raises(kind, match=fact):
        call()


def test_an_error_carries_its_report_and_an_inaccurate_one_its_result():
    with pytest.raises(cs.FailedError) as failed:
        cs.factor(-P, method="cholesky")
    assert (failed.value.report["status"], failed.value.report["error"]) == ("failed", str(failed.value))
    with pytest.raises(cs.InaccurateError, match="singular") as inaccurate:
        cs.solve(scipy.linalg.hilbert(14), np.ones(14), method="lu")
    assert inaccurate.value.result.arrays["X"].shape == (14,)
    assert inaccurate.value.result.report["status"] == "inaccurate"


def test_a_warning_points_at_the_caller():
    with pytest.warns(cs.CusolveWarning, match="fill") as caught:
        result = cs.eig(np.tril(P))
    assert caught[0].filename == __file__ and result.report["warnings"] == [str(caught[0].message)]


def test_threads_keep_their_calls_apart():
    calls = [lambda: cs.svd(A, device="cpu"), lambda: cs.factor(P, device="cpu")] * 10
    with ThreadPoolExecutor(4) as pool:
        routines = [result.report["routines"] for result in pool.map(lambda call: call(), calls)]
    assert routines == [call().report["routines"] for call in calls[:2]] * 10


def test_load_gives_an_array_of_the_caller_s_own(tmp_path):
    np.save(tmp_path / "A.npy", A)
    loaded = cs.load(tmp_path / "A.npy")
    np.save(tmp_path / "A.npy", P)
    loaded += 1
    assert type(loaded) is np.ndarray
    assert_array_equal(loaded, A + 1)


def test_load_takes_a_dataset_a_transpose_and_a_sparse_file(tmp_path):
    np.savez(tmp_path / "two.npz", A=A, P=P)
    assert_array_equal(cs.load(tmp_path / "two.npz", "A", transpose=True), A.T)
    assert_array_equal(cs.load(f"{tmp_path}/two.npz:P"), P)
    scipy.io.mmwrite(tmp_path / "A.mtx", scipy.sparse.coo_array(A))
    sparse = cs.load(tmp_path / "A.mtx", transpose=True)
    assert isinstance(sparse, scipy.sparse.csr_array)
    assert_array_equal(sparse.toarray(), A.T)
