"""A spectrum that ends ok is within the error that its report claims, however its matrix is scaled."""

import os

import numpy as np
from combinations import DEVICES, alternating
from dense import references
from dense.matrices import DTYPES, adjoint, eps, gaussian, matrix, run, run_ok, wide
from scipy import sparse

# CUSOLVE_TEST_SEEDS=100 makes a long search of it.
SEEDS = range(int(os.environ.get("CUSOLVE_TEST_SEEDS", 1)))
TRAITS = ["even", "graded", "penalties", "negative penalties", "huge", "tiny"]


def with_trait(trait, form, dtype, seed):
    rng = np.random.default_rng([seed, TRAITS.index(trait), DTYPES.index(dtype)])
    n, limits = int(rng.integers(4, 10)), np.finfo(dtype)
    a = wide(matrix("gaussian", n, n, dtype, form, seed))
    decades = rng.uniform(0.2, 2) * limits.precision
    if trait == "graded":
        scale = 10 ** (rng.uniform(-0.5, 0, n) * decades)
        a = a * np.outer(scale, scale)
    elif trait.endswith("penalties"):
        fixed = rng.choice(n, 2, replace=False)
        a[fixed, fixed] = 10**decades * (-1 if trait.startswith("negative") else 1)
    elif trait != "even":
        a = a * (float(limits.max) / 64 if trait == "huge" else float(limits.tiny) * 64)
    return a.astype(dtype)


def selections(values):
    near = values[len(values) // 2] * 1.01
    nearest = np.sort(values[np.argsort(np.abs(values - near))[:2]])
    return [
        ({"smallest": 3}, values[:3]),
        ({"largest": 3}, values[-3:]),
        ({"near": near, "count": 2}, nearest),
    ]


def assert_within_claim(result, name, expected):
    assert np.abs(result.arrays[name] - expected).max() <= result.report["details"]["error_bound"]


def assert_right_or_doubted(result, name, expected):
    is_right = np.allclose(
        result.arrays[name], expected, rtol=100 * eps(result.arrays[name].dtype) ** 0.4, atol=0
    )
    assert is_right or any("badly scaled" in text for text in result.report["warnings"])


@alternating(
    device=DEVICES,
    trait=TRAITS,
    form=["definite", "hermitian"],
    values_only=[False, True],
    dtype=DTYPES,
    seed=SEEDS,
)
def test_hermitian_values(device, trait, form, values_only, dtype, seed):
    a = with_trait(trait, form, dtype, seed)
    values = references.hermitian_values(a)
    for selection, expected in [({}, values), *selections(values)]:
        # Only an indefinite graded matrix has values that no method of ours resolves.
        is_in_reach = trait != "graded" or form == "definite"
        result = (run_ok if is_in_reach else run)(
            "eig", a, device=device, values_only=values_only, **selection
        )
        if result.report["status"] == "ok":
            assert_within_claim(result, "W", expected)
            assert_right_or_doubted(result, "W", expected)
        if selection and is_in_reach:
            np.testing.assert_allclose(result.arrays["W"], expected, rtol=eps(dtype) ** 0.4)


@alternating(
    device=DEVICES,
    trait=["even", "graded", "penalties"],
    mass=["even", "graded", "lumped"],
    dtype=DTYPES,
    seed=SEEDS,
)
def test_values_of_a_definite_pair(device, trait, mass, dtype, seed):
    a = with_trait(trait, "definite", dtype, seed)
    n, rng = len(a), np.random.default_rng(seed)
    scale = 10 ** (rng.uniform(-0.3, 0, n) * np.finfo(dtype).precision * (mass == "graded"))
    b = (matrix("gaussian", n, n, dtype, "definite", seed + 1) * np.outer(scale, scale)).astype(dtype)
    b = np.diag(np.arange(n) > 0).astype(dtype) if mass == "lumped" else b
    values = references.hermitian_values(a, b)
    for selection, expected in selections(values):
        result = run_ok("eig", a, mass=b, device=device, **selection)
        assert_within_claim(result, "W", expected)
        np.testing.assert_allclose(result.arrays["W"], expected, rtol=eps(dtype) ** 0.4)
    whole = run_ok("eig", a, mass=b, device=device)
    whole.arrays["W"] = whole.arrays["W"][: len(values)]
    assert_right_or_doubted(whole, "W", values)
    assert_within_claim(whole, "W", values)


@alternating(
    device=DEVICES,
    trait=["graded", "penalties"],
    method=["syevd", "two-stage", "lanczos"],
    dtype=DTYPES,
    seed=SEEDS,
)
def test_a_named_method_is_right_or_says_that_it_is_not(device, trait, method, dtype, seed):
    a = with_trait(trait, "definite", dtype, seed)
    given = sparse.csr_array(a) if method == "lanczos" and device == "cpu" else a
    result = run("eig", given, smallest=2, method=method, device=device)
    if result.report["status"] == "ok":
        expected = references.hermitian_values(a)[:2]
        assert_within_claim(result, "W", expected)
        assert_right_or_doubted(result, "W", expected)


@alternating(device=DEVICES, trait=["even", "penalties"], dtype=DTYPES, seed=SEEDS)
def test_general_values(device, trait, dtype, seed):
    a = with_trait(trait, "general", dtype, seed)
    values = references.general_values(a)
    w = run_ok("eig", a, smallest=2, device=device).arrays["W"]
    np.testing.assert_allclose(np.sort(np.abs(w)), np.sort(np.abs(values))[:2], rtol=10 * eps(dtype) ** 0.4)


@alternating(device=DEVICES, trait=["even", "penalties"], dtype=DTYPES, seed=SEEDS)
def test_values_of_a_nearly_hermitian_matrix(device, trait, dtype, seed):
    a = with_trait(trait, "hermitian", dtype, seed)
    noise = gaussian(a.shape, dtype, seed + 1) * 3e-6
    a = a + noise - adjoint(noise)
    w = run_ok("eig", a, smallest=2, device=device).arrays["W"]
    np.testing.assert_allclose(
        w.real, np.sort(references.general_values(a).real)[:2], rtol=10 * eps(dtype) ** 0.4
    )


@alternating(
    device=DEVICES,
    trait=["even", "graded", "penalties", "huge", "tiny"],
    options=[{}, {"values_only": True}, {"largest": 2, "method": "subspace"}, {"method": "gram"}],
    dtype=DTYPES,
    seed=SEEDS,
)
def test_singular_values(device, trait, options, dtype, seed):
    a = with_trait(trait, "general", dtype, seed)[:, 1:]
    expected = references.singular_values(a)[: options.get("largest")]
    result = run_ok("svd", a, device=device, **options)
    assert_within_claim(result, "S", expected)
    assert_right_or_doubted(result, "S", expected)
    assert result.report["details"]["error_bound"] < 5000 * eps(dtype) * expected[0]
