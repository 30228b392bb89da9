"""The GPU layer against CUDA itself: its headers, its routines by name, and streamed files."""

import ast
import itertools
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import records_of
from dense import judges
from dense.matrices import DTYPES, gaussian, matrix, run_ok

from cusolve_cli.backends.gpu import loading, routines
from cusolve_cli.backends.gpu.panels import getrf_in_panels
from cusolve_cli.backends.gpu.routines import SIGNATURES, TYPED_SIGNATURES
from cusolve_cli.backends.layout import typed_name
from cusolve_cli.products import permutation_of


def declarations():
    roots = [
        Path(os.environ.get("CUDA_PATH", "/usr/local/cuda")),
        *(Path(entry, "nvidia") for entry in sys.path),
    ]
    headers = {
        name: next(
            (
                path
                for root in roots
                for path in (*root.glob(f"include/{name}"), *root.glob(f"*/include/{name}"))
            ),
            None,
        )
        for name in ("cusolverDn.h", "cusolverRf.h", "cublas_api.h")
    }
    if None in headers.values():
        pytest.skip("the cuSOLVER and cuBLAS headers are not installed")
    text = re.sub(
        r"/\*.*?\*/|//[^\n]*", "", "".join(path.read_text() for path in headers.values()), flags=re.S
    )
    return dict(re.findall(r"(cu(?:solver|blas)\w+)\s*\(([^()]*)\)\s*;", text))


def letter(parameter):
    if re.search(r"\*|\[|Handle_t|Info_t|Params_t", parameter):
        return "p"
    return {"int64_t": "l", "size_t": "z", "double": "d"}.get(parameter.split()[-2], "i")


def test_the_table_of_signatures_matches_the_headers():
    declared, expected = declarations(), dict(SIGNATURES)
    for prefix, entries in TYPED_SIGNATURES.items():
        for entry, signature in entries.items():
            routine, mark, suffix = entry.partition("_")
            for dtype in DTYPES:
                expected[routines.symbol_of(prefix, routine, np.dtype(dtype), mark + suffix)] = signature
    for name in expected.keys() - declared.keys():
        assert routines.GROUP_OF[name].optional
        del expected[name]
    assert {name: "".join(map(letter, declared[name].split(","))) for name in expected} == expected


def symbols_called_by(call):
    """What one call in the GPU layer's source reaches in CUDA's libraries."""
    callee = ast.unparse(call.func)
    owner, _, method = callee.rpartition(".")
    first = ast.walk(call.args[0]) if call.args else ()
    texts = [node.value for node in first if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    names = [text for text in texts if len(text) > 1]
    if method in ("solver", "workspace_size", "blas", "_batched_blas"):
        prefix = "cublas" if method.endswith("blas") else "cusolverDn"
        asks = method == "workspace_size" or re.search(r"\b(TAIL|WORK|BYTES)\b", ast.unparse(call))
        suffixes = ("", "_bufferSize") if asks else ("",)
        cases = itertools.product(names, map(np.dtype, DTYPES), suffixes)
        return {routines.symbol_of(prefix, *case) for case in cases}
    if callee == "self._call":
        return {f"cusolverRf{name}" for name in names}
    if callee == "control":
        return {f"cusolverDnX{family}{name}" for family in routines.JACOBI for name in names}
    if owner in ("cusolver", "cublas", "cusparse"):
        return {owner.replace("cusolver", "cusolverDn") + method[0].upper() + method[1:]}
    return set()


def test_doctor_looks_for_every_routine_that_is_called():
    sources = [
        path.read_text(encoding="utf-8") for path in Path(routines.__file__).parent.parent.glob("[gd]*/*.py")
    ]
    calls = [node for source in sources for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    called = set().union(*map(symbols_called_by, calls))
    assert {"cusolverDnZungqr_bufferSize", "cusolverDnXhetrs", "cublasZherk_v2", "cusolverRfSolve"} <= called
    assert (called | SIGNATURES.keys()) - routines.GROUP_OF.keys() == set()


def test_the_installed_libraries_have_every_routine_that_is_not_optional():
    pytest.importorskip("cupy")
    from cusolve_cli.backends.gpu.library import _find

    assert [name for name in loading.missing_routines() if not routines.GROUP_OF[name].optional] == []
    assert loading.cusolver_version() >= (11, 7)
    # CuPy binds the first, and has no binding for the second.
    for routine, name in (("getrf", "cusolverDnDgetrf"), ("sygvd", "cusolverDnDsygvd")):
        assert _find("cusolverDn", routine, np.dtype("d"), "")[0] == name


def test_a_binding_whose_routine_is_missing_is_refused_and_not_called(monkeypatch):
    pytest.importorskip("cupy")
    from cusolve_cli.backends.gpu.library import _find

    monkeypatch.setattr(loading, "has", lambda symbol: symbol != "cusolverDnXgeev")
    assert loading.missing_routines() == ["cusolverDnXgeev"]
    with pytest.raises(loading.MissingRoutineError, match="lack cusolverDnXgeev, which is needed for geev"):
        _find.__wrapped__("cusolverDn", "Xgeev", np.dtype("d"), "")


# Each command line, and the routines that it must run. A dash stands for the type letter.
ROUTINES = {
    "solve P b --method potrf": "-potrf -potrs",
    "solve Ps b --method potrf": "-potrfBatched -potrsBatched",
    "factor A --method getrf": "-getrf -laswp",
    "solve A b": "-getrf -getrs",
    "solve As b": "cublas-getrfBatched cublas-getrsBatched",
    "factor A --method geqrf": "-geqrf -orgqr",
    "factor A --method geqrf --apply b": "-ormqr",
    "factor As --method geqrf": "cublas-geqrfBatched",
    "solve S b --method sytrf": "-sytrf Xsytrs",
    "factor A --method gebrd": "-gebrd -orgbr",
    "factor P --method sytrd --fill upper": "-sytrd -orgtr",
    "factor P --method sytrd --apply b": "-ormtr",
    "svd A --method gesvd": "-gesvd",
    "svd A --method gesvdj": "-gesvdj",
    "svd As --method gesvdj": "-gesvdjBatched",
    "eig P": "Xsyevd",
    "eig Ps --method syevd": "XsyevBatched",
    "eig P --method syevj": "-syevj",
    "eig Ps --method syevj": "-syevjBatched",
    "eig P --mass P": "-sygvd",
    "eig P --mass P --method syevj": "-sygvj",
    "eig A": "Xgeev",
}


def report_of(*arguments):
    return records_of(" ".join([*arguments, "--device gpu --force"]))[0]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("line", ROUTINES)
def test_each_dense_routine_runs_from_the_command_line(line, dtype, in_own_folder):
    a, p, s = (matrix("gaussian", 12, 12, dtype, form) for form in ("general", "definite", "symmetric"))
    arrays = {
        "A": a,
        "P": p,
        "S": s,
        "As": np.stack([a] * 3),
        "Ps": np.stack([p] * 3),
        "b": gaussian((12,), dtype),
    }
    for name, array in arrays.items():
        np.save(name, array)
    report = report_of(*(f"{word}.npy" if word in arrays else word for word in line.split()))
    for entry in ROUTINES[line].split():
        library, dash, routine = entry.rpartition("-")
        name = typed_name(routine, np.dtype(dtype)) if dash else routine
        assert (library or "cusolverDn") + name[0].upper() + name[1:] in report["routines"]


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["complex64", "complex128"])
@pytest.mark.parametrize("stack", [(), (3,)])
def test_a_hermitian_ldl_runs_on_the_gpu_where_cusolver_has_one(dtype, stack, monkeypatch):
    monkeypatch.setattr("cusolve_cli.core.estimates.gpu_repays", lambda *_: True)
    a = matrix("gaussian", 40, 40, dtype, "hermitian")
    b = gaussian((40, 2), dtype)
    result = run_ok("solve", np.tile(a, (*stack, 1, 1)), np.tile(b, (*stack, 1, 1)), method="ldl")
    judges.judge_solution(a, b, result.arrays["X"].reshape(-1, 40, 2)[-1])
    if loading.has("cusolverDnXhetrf"):
        assert {"cusolverDnXhetrf", "cusolverDnXhetrs"} <= set(result.report["routines"])
    else:
        assert result.report["device"] == "cpu" and "lack cusolverDnXhetrf" in str(result.report["warnings"])


@pytest.mark.parametrize("dtype", ["float64", "complex128"])
@pytest.mark.parametrize("shape", [(1, 70, 70), (1, 33, 33), (1, 70, 40), (1, 40, 70), (3, 50, 50)])
def test_lu_in_panels_is_a_pivoted_lu_of_the_whole(backend, shape, dtype):
    a, (_, m, n) = gaussian(shape, dtype), shape
    packed = backend.copy(backend.upload(a))
    pivots, info = getrf_in_panels(backend, packed, 16)
    order, lu = permutation_of(backend.read_vectors(pivots) - 1, m), backend.download(packed)
    lower, upper = np.tril(lu, -1)[:, :, :m] + np.eye(m, min(m, n)), np.triu(lu)[:, :n]
    judges.assert_close(lower @ upper, np.take_along_axis(a, order[:, :, None], axis=1), 1e-14)
    # Complex pivots are chosen by |re| + |im|, so a multiplier can reach √2.
    assert np.abs(lower).max() <= 2**0.5
    assert not info.any()


def test_lu_in_panels_names_the_first_zero_pivot(backend):
    a = gaussian((1, 50, 50))
    a[:, :, [20, 40]] = 0
    assert getrf_in_panels(backend, backend.copy(backend.upload(a)), 16)[1].tolist() == [21]


@pytest.mark.gpu
def test_an_older_cusolver_pivots_no_more_entries_than_it_can_count(monkeypatch):
    from cusolve_cli.backends.gpu import backend, library

    monkeypatch.setattr(backend, "_MOST_PIVOTED_ENTRIES", 100 * 40)
    monkeypatch.setattr(backend, "cusolver_version", lambda: (12, 0, 4))
    solver, shapes = library.Library.solver, []

    def noting(self, routine, dtype, *arguments, **settings):
        if routine == "getrf":
            shapes.append(arguments[:2])
        return solver(self, routine, dtype, *arguments, **settings)

    monkeypatch.setattr(library.Library, "solver", noting)
    a, b = gaussian((100, 100)), gaussian((100, 2))
    judges.judge_solution(a, b, run_ok("solve", a, b, method="lu", device="gpu").arrays["X"])
    assert shapes == [(100, 40), (60, 40), (20, 20)]


@pytest.mark.gpu
@pytest.mark.parametrize("guarded", [False, True])
def test_a_repeated_factor_is_copied_only_where_zero_strides_are_misread(session, guarded, monkeypatch):
    backend, strides = session.backend("gpu:0"), []
    blas = backend.library.blas

    def noting(routine, dtype, *arguments, **settings):
        strides.extend(item.strides[0] for item in arguments if getattr(item, "ndim", 0) == 3)
        blas(routine, dtype, *arguments, **settings)

    monkeypatch.setattr(backend, "_misreads_zero_strides", guarded)
    monkeypatch.setattr(backend.library, "blas", noting)
    a, b = gaussian((1, 6, 5)), gaussian((4, 5, 3))
    with backend.active():
        product = backend.matmul(backend.broadcast(backend.upload(a), 4), backend.upload(b))
        judges.assert_close(backend.download(product), a @ b, 1e-14)
    assert (0 not in strides) == guarded


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["C order", "Fortran order", "HDF5", "stack"])
def test_large_arrays_stream_in_and_out_unchanged(form, in_own_folder):
    import h5py

    a = gaussian((3, 9001, 100) if form == "stack" else (30001, 100))
    if form == "HDF5":
        with h5py.File("A.h5", "w") as file:
            file["A"] = a
        report_of("factor", "A.h5", "-o", "out.h5")
        with h5py.File("out.h5") as file:
            q, r = file["Q"][:], file["R"][:]
    else:
        np.save("A.npy", np.asfortranarray(a) if form == "Fortran order" else a)
        report_of("factor", "A.npy")
        q, r = np.load("A.factor/Q.npy"), np.load("A.factor/R.npy")
    judges.assert_close(q @ r, a, 1e-14)
