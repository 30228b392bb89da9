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

from cusolve_cli.backends.gpu import loading, routines, signatures
from cusolve_cli.backends.layout import typed_name
from cusolve_cli.plan import costs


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
    declared, expected = declarations(), dict(signatures.UNTYPED)
    for prefix, entries in signatures.TYPED.items():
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
    sources = [path.read_text(encoding="utf-8") for path in Path(routines.__file__).parent.glob("*.py")]
    calls = [node for source in sources for node in ast.walk(ast.parse(source)) if isinstance(node, ast.Call)]
    called = set().union(*map(symbols_called_by, calls))
    assert {"cusolverDnZungqr_bufferSize", "cusolverDnXhetrs", "cublasZherk_v2", "cusolverRfSolve"} <= called
    assert (called | signatures.UNTYPED.keys()) - routines.GROUP_OF.keys() == set()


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
def test_each_dense_routine_runs_from_the_command_line(line, dtype, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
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
    monkeypatch.setattr(costs, "gpu_repays", lambda *_: True)
    a = matrix("gaussian", 40, 40, dtype, "hermitian")
    b = gaussian((40, 2), dtype)
    result = run_ok("solve", np.tile(a, (*stack, 1, 1)), np.tile(b, (*stack, 1, 1)), method="ldl")
    judges.judge_solution(a, b, result.arrays["X"].reshape(-1, 40, 2)[-1])
    if loading.has("cusolverDnXhetrf"):
        assert {"cusolverDnXhetrf", "cusolverDnXhetrs"} <= set(result.report["routines"])
    else:
        assert result.report["device"] == "cpu" and "lack cusolverDnXhetrf" in str(result.report["warnings"])


@pytest.mark.gpu
@pytest.mark.parametrize("form", ["C order", "Fortran order", "HDF5", "stack"])
def test_large_arrays_stream_in_and_out_unchanged(form, tmp_path, monkeypatch):
    import h5py

    monkeypatch.chdir(tmp_path)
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
