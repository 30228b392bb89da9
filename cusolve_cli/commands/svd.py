"""`cusolve svd`."""

import math
from collections.abc import Mapping

from cusolve_cli.commands import flags
from cusolve_cli.commands.declaration import (
    Benchmark,
    Case,
    Command,
    Degrees,
    Flag,
    Options,
    Sparse,
    Spectrum,
    Streaming,
    Sweep,
)
from cusolve_cli.commands.factor import suits_cholesky_qr
from cusolve_cli.commands.flags import KEEP, METHOD, switch
from cusolve_cli.commands.method import BOTH, CPU, GPU, Method, Rung

_WHOLE = ("full", "energy")
GRAM = Method("gram", "dense.svd:whole", 8, 30, flags=_WHOLE)
GESVD = Method("gesvd", "dense.svd:whole", 7, 400, flags=_WHOLE)
GESVDJ = Method("gesvdj", "dense.svd:whole", 7, 400, GPU, (*_WHOLE, *flags.JACOBI), stacks=False)
GESDD = Method("gesdd", "dense.svd:whole", 8, 60, CPU, _WHOLE)
SUBSPACE = Method("subspace", "iterative.subspace:svd", 2.5, 2, flags=("tol",), partial=True, products=2000)
METHODS = (GRAM, GESVD, GESVDJ, GESDD, SUBSPACE)

BOUNDED = SUBSPACE.but(variant="bounded", arguments={"bounded": True})
LANCZOS = SUBSPACE.but(run="iterative.lanczos:svd", variant="lanczos", sparse=True)

_SUBSPACE_FROM = 512
_SUBSPACE_SHARE = 16
# On a GPU, `gram` alone is faster up to so many times the CPU's size, and in single precision at any size.
_CHOLESKY_QR_GPU_TIMES = 512


def arpack_devices(options: Options) -> tuple[str, ...]:
    """ARPACK's own work on the host outweighs a sparse product, so a GPU is used only if it is asked for."""
    return BOTH if options.device_kind == "gpu" else CPU


def ladder(case: Case) -> list[Rung]:
    (batch, m, n), options, rungs = case.facts.shape, case.options, []
    if options.largest and min(m, n) >= max(_SUBSPACE_FROM, _SUBSPACE_SHARE * options.largest):
        has_backup = options.method == "auto" and not options.tol
        rungs.append(Rung(BOUNDED if has_backup else SUBSPACE, "few triplets of a large matrix"))
    if case.on_gpu and batch > 1 and max(m, n) <= flags.BATCHED_JACOBI_UP_TO:
        rungs.append(Rung(GESVDJ, "batched Jacobi is fastest for small matrices"))
    best = (
        Rung(GRAM, "fastest stable SVD at this size") if case.on_gpu else Rung(GESDD, "LAPACK's fastest SVD")
    )
    times = math.inf if case.facts.dtype.char in "fF" else _CHOLESKY_QR_GPU_TIMES
    if options.method == "auto" and not options.full and suits_cholesky_qr(case, times, or_wide=True):
        reduced = best.method.but(run="dense.svd:after_cholesky_qr", variant="cholesky")
        rungs.append(Rung(reduced, "Cholesky QR first makes the matrix square"))
    return [*rungs, best, Rung(GESVD, "the QR iteration is the most robust")]


def _sparse_ladder(case: Case) -> list[Rung]:
    if case.options.method == "subspace":
        return [Rung(SUBSPACE.but(sparse=True), "block iteration on a sparse matrix")]
    lanczos = LANCZOS.but(devices=arpack_devices(case.options))
    return [
        Rung(lanczos, "few triplets of a sparse matrix, by Lanczos on AᴴA"),
        Rung(BOUNDED.but(sparse=True), "block iteration resolves small singular values"),
    ]


def _arrays(options: Options, method: str) -> Mapping[str, Degrees]:
    plain = ("U", "Vh") * (not options.values_only) + ("mean",) * options.center
    like_a = ("S",) + ("scores",) * options.scores + ("approximation",) * options.approximate
    return dict.fromkeys(like_a, (1, 0)) | dict.fromkeys(plain + ("explained",) * options.scores, (0, 0))


COMMAND = Command(
    "svd",
    summary="Find singular values and vectors.",
    description="Find A = U diag(S) Vh, check it, and write it to NAME.svd/. S descends.",
    examples=(
        ("U, S and Vh, to ./A.svd/", "cusolve svd A.npy"),
        ("Print the singular values", "cusolve svd A.npy --values-only -o -"),
        ("PCA to 99% of the variance, with a plot", "cusolve svd A.npy --center --energy 0.99 --plot s.png"),
        ("Two principal components of each sample", "cusolve svd A.csv --center --largest 2 --scores"),
        ("A directory, going on where the last run stopped", "cusolve svd runs/ -o out --resume"),
    ),
    flags=(
        flags.method_flag(METHODS, "auto tries the fastest first, and the next if a check fails."),
        switch(
            "center", METHOD, "Take each column's mean away first (rows are samples), and write it as mean."
        ),
        switch("values_only", KEEP, "Write S alone."),
        switch(
            "full",
            KEEP,
            "Write the square U and Vh, not the thin ones.",
            excludes=("values_only", "largest", "energy"),
        ),
        Flag("largest", KEEP, "The K largest triplets.", "K", flags.COUNT, excludes=("energy",)),
        Flag(
            "energy",
            KEEP,
            "The fewest triplets that hold the fraction F of the sum of squares.",
            "F",
            flags.number(lambda value: 0 < value <= 1, "above 0 and at most 1, such as 0.99"),
        ),
        switch(
            "scores",
            KEEP,
            "Add scores = U diag(S), and explained, each value's share of the sum of squares.",
            excludes=("values_only",),
        ),
        switch(
            "approximate",
            KEEP,
            "Add approximation = U diag(S) Vh, plus the mean under --center.",
            excludes=("values_only",),
        ),
        *flags.iteration_flags("subspace"),
        *flags.common_flags(),
    ),
    methods=METHODS,
    ladder=ladder,
    sparse=Sparse(
        _sparse_ladder,
        takes=lambda options, names: "any" if "subspace" in names else None,
        small=400,
        backup=lambda case, dense: dense,
    ),
    streaming=Streaming(
        "streamed.svd:svd",
        "streamed:check_svd",
        takes=lambda options: (
            not (options.full or options.no_sort) and not all(method.partial for method in options.candidates)
        ),
    ),
    sweeps=(
        Sweep.of(GESVDJ, "svd", "Triplets"),
        Sweep.of(GESDD, "svd", "Triplets"),
        Sweep.of(GRAM, "svd_by_library", "Triplets"),
    ),
    arrays=_arrays,
    spectrum=Spectrum("S", "singular value"),
    benchmark=Benchmark(against_cpu_auto=True),
    check="svd:check_svd",
    select="truncate_svd",
    derive="components:derive",
    more_entries=lambda options, m, n: m * n * options.approximate,
    empty="dense.empty:svd",
)
