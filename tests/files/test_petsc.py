"""PETSc itself wrote the files in `petsc/`: a sparse matrix, a vector, a dense matrix and an index set."""

import math
import warnings
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from command_line import records_of
from matrix_files import COMPLEX, WIDE, assert_refused, assert_same, petsc_bytes, read, saved
from scipy import sparse

import cusolve_cli
from cusolve_cli import files
from cusolve_cli.errors import InvalidInputError, UsageError

SAMPLES = Path(__file__).parent / "petsc"
GAUSSIAN = np.random.default_rng(0).standard_normal((2, 8, 8))
REAL, WAVES = GAUSSIAN[0], GAUSSIAN[0] + 1j * GAUSSIAN[1]
STENCIL = np.array([[2.0, -1, 0], [-1, 2, -1], [0, -1, 2]])
BUILDS = {"c8": "complex single", "f16": "real quadruple"}


def quad_bytes(number):
    """The nearest binary128, as a __float128 build of PETSc saves it."""
    if not number:
        return bytes(16)
    size = abs(Fraction(number))
    exponent = math.frexp(size)[1] - 1
    bits = (exponent + 16382 << 112) + round(size / Fraction(2) ** (exponent - 112))
    return (bits + (int(number < 0) << 127)).to_bytes(16)


def built_with(code, *arrays):
    """The file that a build with this scalar type saves."""
    if code not in ("f16", "c32"):
        return petsc_bytes(*(array.astype(code) for array in arrays))
    content = b""
    for array in (array.astype(float if code == "f16" else complex) for array in arrays):
        values = array.data if sparse.issparse(array) else array.ravel()
        content += petsc_bytes(array)[: -values.nbytes] + b"".join(
            map(quad_bytes, values.view(float).tolist())
        )
    return content


@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize(("scalar", "matrix"), [("real", WIDE), ("complex", COMPLEX)])
def test_each_object_that_petsc_wrote_is_read(scalar, matrix, bits):
    path = SAMPLES / f"{scalar}{bits}.petsc"
    for name, expected in {"A": matrix, "b": matrix[:, 2], "A2": matrix, "is": [2, 0, 1]}.items():
        assert_same(read(path, name), expected)
    ours = petsc_bytes(sparse.csr_array(matrix), matrix[:, 2], matrix, index=f">i{bits // 8}")
    assert path.read_bytes().startswith(ours)


@pytest.mark.parametrize("line", ["A.petsc b.petsc", "both"])
def test_a_system_is_solved_from_two_files_or_from_one(tmp_path, monkeypatch, line):
    monkeypatch.chdir(tmp_path)
    a, b = sparse.csr_array([[2.0, 1], [1, 4]]), np.array([4.0, 9])
    for name, arrays in {"A.petsc": [a], "b.petsc": [b], "both": [a, b]}.items():
        saved(tmp_path, petsc_bytes(*arrays), name)
    assert records_of(f"solve {line} -o x.npy")[0]["warnings"] == []
    np.testing.assert_allclose(np.load("x.npy"), [1, 2])


def test_single_precision_looks_like_half_of_a_file_and_so_gets_a_warning(tmp_path):
    source = files.open_matrix(saved(tmp_path, petsc_bytes(WIDE.astype("f4"))))
    assert_same(source.read(), WIDE)
    assert "If PETSc wrote doubles, the file is cut short" in source.warnings[0]


def test_later_objects_are_not_taken_for_the_values_of_a_wider_type(tmp_path):
    path = saved(tmp_path, built_with("f4", REAL[0, :4], REAL[1, :2]))
    assert_same(read(path, "b"), REAL[0, :4].astype("f4"))


@pytest.mark.parametrize("store", [np.asarray, sparse.csr_array, np.ravel])
@pytest.mark.parametrize(
    ("code", "matrix", "cause"),
    [
        ("c8", WAVES.astype("c8"), "read as complex singles"),
        ("c8", COMPLEX, "read as complex singles"),
        ("c8", 1j * REAL.astype("f4"), "read as complex singles"),
        ("f16", REAL, "read as real quadruples"),
        ("c32", WAVES, "complex quadruples are rounded to double"),
        ("c32", STENCIL, "complex quadruples are rounded to double"),
    ],
)
def test_a_rare_build_is_read_where_its_bytes_show_it(tmp_path, code, matrix, cause, store):
    path = saved(tmp_path, built_with(code, store(matrix)))
    assert_same(read(path).reshape(matrix.shape), matrix)
    assert cause in files.open_matrix(path).warnings[0]


def test_quadruples_are_rounded_to_the_nearest_double(tmp_path):
    numbers = [Fraction(sign, n) for n in range(3, 40) for sign in (1, -7)]
    ends = {"7fff": np.inf, "ffff": -np.inf, "7fff8": np.nan, "7ffe": np.inf, "0001": 0, "0": 0}
    content = b"".join([*map(quad_bytes, numbers), *(bytes.fromhex(start.ljust(32, "0")) for start in ends)])
    path = saved(tmp_path, np.array([1211214, len(content) // 16], ">i4").tobytes() + content)
    with pytest.warns(UserWarning, match="rounded to double"):
        assert_same(cusolve_cli.load(path, dtype="f16"), [*map(float, numbers), *ends.values()])


@pytest.mark.parametrize("code", BUILDS)
@pytest.mark.parametrize(
    "array",
    [STENCIL, np.ones(5), 3 * np.eye(2), np.arange(100.0), WIDE, np.eye(1, 50_000, 49_999)[0]],
    ids=["stencil", "ones", "threes", "counts", "quarters", "a late entry"],
)
def test_round_numbers_of_a_rare_build_get_a_warning_and_dtype_reads_them(tmp_path, code, array):
    path = saved(tmp_path, built_with(code, array))
    (warning,) = files.open_matrix(path).warnings
    assert f"a {BUILDS[code]} build" in warning and f"--dtype {code} if not" in warning
    with warnings.catch_warnings(record=True, action="always") as caught:
        assert_same(cusolve_cli.load(path, dtype=code), array)
    assert len(caught) == (code == "f16"), "Only the rounding is left to tell."


@pytest.mark.parametrize("array", [REAL, np.full(3, 0.1), 300 + REAL])
def test_real_values_of_a_complex_single_build_get_a_warning(tmp_path, array):
    assert "complex single" in files.open_matrix(saved(tmp_path, built_with("c8", array))).warnings[0]


HONEST = {
    "gaussian": REAL,
    "graded": REAL * np.logspace(-150, 150, 8),
    "zeros": np.zeros(4),
    "not finite": np.array([np.nan, np.inf, -0.0, 1]),
    **{
        f"only {value}": np.full(3, float(value)) for value in (1, 2, 3, 4, 8, 16, 100, 0.5, 0.1, 0.01, 1 / 3)
    },
    "small integers": np.round(5 * REAL),
    "large integers": np.round(5e5 * REAL),
    "counts": np.arange(1000.0),
    "quarters": np.round(20 * REAL) / 4,
    "decimals": np.round(REAL, 2),
    **{f"stencil times 2^{power}": STENCIL * 2.0**power for power in (-20, -12, 0, 6, 12, 20)},
    "penalty": STENCIL + np.diag([1e8, 0, 0]),
    "from singles": REAL.astype("f4"),
    "from halves": REAL.astype("f2"),
    "nearly ones": 1 + 1e-13 * REAL,
    "nearly counts": np.arange(1.0, 65) + 1e-9 * REAL.ravel(),
    "even steps": np.linspace(0.3, 0.7, 100),
}


@pytest.mark.parametrize(("code", "factor"), [("f8", 1), ("c16", 1), ("c16", 1 - 2j), ("c16", 1 + 1e-17j)])
@pytest.mark.parametrize("name", HONEST)
@pytest.mark.filterwarnings("error")
def test_doubles_raise_no_doubt(tmp_path, name, code, factor):
    array = HONEST[name].astype(code) * factor if name != "not finite" else HONEST[name]
    source = files.open_matrix(saved(tmp_path, built_with(code, array)))
    assert_same(source.read(), array)
    assert source.warnings == []


def test_dtype_holds_for_a_system_and_for_its_saved_factors(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    saved(tmp_path, built_with("c8", sparse.csr_array(STENCIL), STENCIL @ [1, 2, 3]), "both")
    np.save("b.npy", (STENCIL @ [1, 2, 3]).astype("c8"))
    records_of("factor both --dtype c8 -o factors.npz")
    for line in ("both --dtype c8", "factors.npz b.npy"):
        assert records_of(f"solve {line} -o x.npy")[0]["warnings"] == []
        np.testing.assert_allclose(np.load("x.npy"), [1, 2, 3], rtol=1e-5)


@pytest.mark.parametrize(
    ("content", "dtype", "error", "cause"),
    [
        (petsc_bytes(WIDE), "c16", InvalidInputError, "does not hold --dtype c16"),
        (petsc_bytes(WIDE), "i8", UsageError, "c32 for a PETSc file"),
        ("1,2\n3,4\n", "f8", UsageError, "--dtype needs --read-as raw"),
    ],
)
def test_a_dtype_that_cannot_apply_is_refused(tmp_path, content, dtype, error, cause):
    with pytest.raises(error, match=cause):
        cusolve_cli.load(saved(tmp_path, content), dtype=dtype)


@pytest.mark.parametrize(
    ("place", "value", "cause"),
    [(3, 2**30, "ends at byte"), (1, -2, "no matrix"), (4, 3, "rows hold 5"), (6, 3, "")],
)
def test_a_lying_number_is_refused(tmp_path, place, value, cause):
    words = np.frombuffer(petsc_bytes(sparse.csr_array(WIDE)), ">i4").copy()
    words[place] = value
    assert_refused(saved(tmp_path, words.tobytes()), cause)


def test_an_empty_matrix_cannot_claim_any_number_of_rows(tmp_path):
    assert_refused(saved(tmp_path, np.array([1211216, 2**62, 0, -1], ">i8").tobytes()), "no matrix")
