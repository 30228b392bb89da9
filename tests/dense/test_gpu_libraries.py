"""The GPU layer against CUDA itself: its headers, its routines by name, and streamed files."""

import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import records_of
from dense import judges
from dense.matrices import DTYPES, gaussian, matrix

from cusolve_cli.backends.gpu import signatures
from cusolve_cli.backends.layout import typed_name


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
    for prefix, routines in signatures.TYPED.items():
        for entry, signature in routines.items():
            routine, mark, suffix = entry.partition("_")
            for name in (typed_name(routine, np.dtype(dtype)) for dtype in DTYPES):
                ending = mark + suffix + signatures.SYMBOL_SUFFIXES.get(routine, "")
                expected[prefix + name[0].upper() + name[1:] + ending] = signature
    assert {name: "".join(map(letter, declared[name].split(","))) for name in expected} == expected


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
