"""A damaged or oversized file gives a matrix or a clear refusal, and never a crash or a large allocation."""

import bz2
import errno
import gzip
import io
import lzma
import struct
import subprocess
import sys
import tracemalloc

import h5py
import numpy as np
import pytest
from command_line import environment
from hypothesis import given, settings
from hypothesis import strategies as st
from matrix_files import BANNER, WIDE, assert_refused, assert_same, read, saved
from scipy import sparse

from cusolve_cli import files
from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.files import binary, origin, text

TEXTS = {
    "coordinate": BANNER + "coordinate real general\n% note\n3 3 4\n1 1 1.5\n1 3 -2e0\n2 2 3\n3 2 4.25\n",
    "hermitian": BANNER + "coordinate complex hermitian\n2 2 2\n1 1 2 0\n2 1 3.5 -4\n",
    "array": BANNER + "array integer symmetric\n2 2\n1\n-20\n3\n",
    "boeing": "title\n 4 1 1 1 1\nRRA  2  3  4  0\n(4I3) (4I3) (4F5.2) (2E9.2)\nF  1  0\n"
    "  1  2  3  5\n  1  2  1  2\n 1.50 3.00-2.00 4.25\n 1.00E+00-2.00E+00\n",
    "commas": 'name,x,y\n"a",1.5,-2\nb,0,3+4j\n',
    "semicolons": "1,5;0;-2\r\n0;3;4,25\r\n",
    "spaces": "# note\n0 1 2\n1.5 0.0 (1,2)\n",
}
PIECES = [*'0123456789 \n\r\t,;.-+eD%#"()\x00é', "", "nan", "99999999999", "9" * 25, "\n\n"]
EDITS = st.lists(
    st.tuples(st.integers(0, 999), st.integers(0, 3), st.sampled_from(PIECES)), min_size=1, max_size=4
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("damage")


def matrix_or_refusal(path):
    try:
        matrix = read(path)
        if partner := files.open_matrix(path).right_hand_side():
            partner.read()
    except (InvalidInputError, UnavailableError) as error:
        assert str(error).startswith(str(path))
        assert str(error).isprintable()
        return None
    return matrix


@pytest.mark.parametrize("sample", TEXTS)
@settings(max_examples=120)
@given(edits=EDITS, cut=st.integers(0, 600))
def test_damaged_text_gives_a_matrix_or_a_refusal(folder, sample, edits, cut):
    content = TEXTS[sample]
    for place, length, piece in edits:
        place %= len(content)
        content = content[:place] + piece + content[place + length :]
    matrix_or_refusal(saved(folder, content[: len(content) - cut if cut < len(content) else None]))


@settings(max_examples=300)
@given(st.text("0123456789.-+eED,x ", min_size=1, max_size=7))
def test_a_value_is_read_as_python_reads_it_or_not_at_all(folder, word):
    matrix = matrix_or_refusal(saved(folder, f"{BANNER}coordinate real general\n1 2 1\n1 2 {word}\n"))
    try:
        expected = [[0, float(word.replace("D", "e"))]]
    except ValueError:
        is_bare_exponent = word.strip()[-4:-3] in ("+", "-") and "." in word
        assert matrix is None or is_bare_exponent
    else:
        assert matrix.tolist() == expected


@pytest.mark.parametrize("format", ["npy", "npz", "mat", "h5", "mtx"])
def test_a_file_that_is_cut_anywhere_is_never_read_as_another_matrix(tmp_path, format):
    files.write_array(tmp_path / "A", format, sparse.csr_array(WIDE[:, :2]))
    content = (tmp_path / "A").read_bytes()
    for end in range(0, len(content), 1 + len(content) // 150):
        matrix = matrix_or_refusal(saved(tmp_path, content[:end]))
        if matrix is not None:
            assert_same(matrix, WIDE[:, :2])


@pytest.mark.parametrize("format", ["npy", "npz", "mat"])
@settings(max_examples=100)
@given(place=st.integers(0, 9999), byte=st.integers(0, 255))
def test_a_changed_byte_in_a_binary_file_gives_a_matrix_or_a_refusal(folder, format, place, byte):
    files.write_array(folder / "A", format, sparse.csr_array(WIDE))
    content = bytearray((folder / "A").read_bytes())
    content[place % len(content)] = byte
    try:
        files.open_matrix(saved(folder, content)).read()
    except (InvalidInputError, UnavailableError) as error:
        assert str(error).startswith(str(folder))


def huge_npy():
    stream = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        stream, {"descr": "<f8", "fortran_order": False, "shape": (10**7,) * 2}
    )
    return stream.getvalue()


def huge_h5():
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        file.create_dataset("A", (10**7, 10**7), "f8", chunks=(100, 100))
    return stream.getvalue()


def huge_mat():
    parts = struct.pack("<4I", 6, 8, 6, 0) + struct.pack("<4I", 5, 8, 10**7, 10**7) + b"\1\0\1\0A\0\0\0"
    return b"MATLAB 5.0 MAT-file".ljust(124) + b"\0\1IM" + struct.pack("<II", 14, len(parts)) + parts


HUGE_ARRAY = BANNER + "array real general\n10000000 10000000\n1\n"


@pytest.mark.parametrize(
    ("content", "error", "cause"),
    [
        (huge_npy(), InvalidInputError, "cut short: .* 800 TB"),
        (gzip.compress(huge_npy()), UnavailableError, "needs 800 TB of memory"),
        (huge_h5(), UnavailableError, "needs 800 TB of memory"),
        (huge_mat(), UnavailableError, "of memory"),
        (HUGE_ARRAY, InvalidInputError, "100000000000000 entries are declared, and 1 were found"),
        (gzip.compress(HUGE_ARRAY.encode()), UnavailableError, "needs 800 TB of memory"),
        (BANNER + f"coordinate real general\n{10**13} {10**13} 1\n1 1 1\n", UnavailableError, "of memory"),
        (
            f"t\n1 1 1 1\nRUA {10**13} 1 1\n(2I2) (2I2) (F4.1)\n 1 2\n 1\n 1.0\n",
            UnavailableError,
            "of memory",
        ),
        (f"t\n1 1 1 1\nRUA 9 9 {10**13}\n(2I2) (2I2) (F4.1)\n", InvalidInputError, "cut short"),
    ],
    ids=["npy", "npy.gz", "h5", "mat", "array", "array.gz", "coordinate", "boeing rows", "boeing entries"],
)
def test_a_huge_declared_size_is_refused_before_any_large_allocation(tmp_path, content, error, cause):
    path = saved(tmp_path, content)
    tracemalloc.start()
    try:
        assert_refused(path, cause, error)
        assert tracemalloc.get_traced_memory()[1] < 30e6
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("pack", [gzip.compress, bz2.compress, lzma.compress])
@pytest.mark.parametrize("start", [b"", BANNER.encode() + b"array real general\n9000 9000\n"])
def test_a_small_file_that_unpacks_to_a_huge_one_is_refused_unparsed(tmp_path, monkeypatch, pack, start):
    monkeypatch.setattr(origin, "ALWAYS_UNPACKED_BYTES", 3_000_000)
    path = saved(tmp_path, pack(start + b"0\n" * 10) + pack(b"0\n" * 100_000) * 40)
    with pytest.raises(UnavailableError, match=r"unpack to more than .* unpack it first"):
        files.open_matrix(path)


def test_a_packed_array_that_exceeds_free_memory_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(origin, "host_free_bytes", lambda: 35_000_000)
    np.savez_compressed(tmp_path / "A.npz", A=np.zeros((2500, 2000)))
    assert_refused(tmp_path / "A.npz", "needs 40 MB of memory, and 35 MB is free", UnavailableError)


def test_a_line_without_end_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text, "LONGEST_LINE_BYTES", 1000)
    assert_refused(saved(tmp_path, "1," * 1000), "a line is longer than the limit of 1 kB")


@pytest.mark.parametrize("sample", TEXTS)
def test_millions_of_blank_lines_are_passed_over(tmp_path, sample):
    clean, gap = read(saved(tmp_path, TEXTS[sample])), "\n \r\n" * 500_000
    *head, last = TEXTS[sample].splitlines(keepends=True)
    assert_same(
        read(saved(tmp_path, gzip.compress("".join([gap, *head, gap, last, gap]).encode(), 1))), clean
    )


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_dataset_with_a_chunk_for_each_row_takes_little_memory(tmp_path):
    with h5py.File(tmp_path / "A.h5", "w") as file:
        file.create_dataset("A", data=np.ones((80_000, 4)), chunks=(1, 4))
    assert (tmp_path / "A.h5").stat().st_size > 6_000_000
    code = (
        "import sys; from cusolve_cli import files; assert files.open_matrix(sys.argv[1]).read().all();"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert (
        int(subprocess.check_output([sys.executable, "-c", code, tmp_path / "A.h5"], env=environment()))
        < 150_000
    )


@pytest.mark.parametrize("failure", [MemoryError(), OSError(errno.ENOMEM, "Cannot allocate memory")])
def test_lack_of_memory_is_not_called_damage(tmp_path, monkeypatch, failure):
    def fail(*arguments):
        raise failure

    files.write_array(tmp_path / "A.h5", "h5", WIDE)
    with h5py.File(tmp_path / "chunked.h5", "w") as file:
        file.create_dataset("A", data=WIDE, chunks=True)
    monkeypatch.setattr(h5py.Dataset, "read_direct", fail)
    monkeypatch.setattr(binary.np, "empty", fail)
    monkeypatch.setattr(text, "decode", fail)
    for path in (tmp_path / "A.h5", tmp_path / "chunked.h5", saved(tmp_path, "1,2\n")):
        assert_refused(path, "too little memory", UnavailableError)


READ_WITHIN_LIMITS = """
import resource, sys
from cusolve_cli import errors, files
source, (_, hard) = files.open_matrix(sys.argv[1]), resource.getrlimit(resource.RLIMIT_AS)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
for spare in range(4_000_000, 400_000_000, 4_000_000):
    resource.setrlimit(resource.RLIMIT_AS, (used + spare, hard))
    try:
        source.read()
    except errors.CusolveError as error:
        print(error.status)
    else:
        sys.exit(print("ok"))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the size of the process from /proc")
@pytest.mark.parametrize("compression", [None, "gzip"])
def test_an_allocation_that_fails_inside_hdf5_is_not_called_damage(tmp_path, compression):
    with h5py.File(tmp_path / "A.h5", "w") as file:
        file.create_dataset("A", data=np.ones((2000, 2500)), chunks=(2000, 2500), compression=compression)
    command = [sys.executable, "-c", READ_WITHIN_LIMITS, tmp_path / "A.h5"]
    *failures, last = subprocess.check_output(command, env=environment(), text=True).split()
    assert (set(failures), last) == ({"unavailable"}, "ok")


def test_a_library_that_fails_as_memory_runs_out_is_not_believed(tmp_path, monkeypatch):
    def fail(*arguments):
        raise OSError("Unable to open object")

    files.write_array(tmp_path / "A.h5", "h5", WIDE)
    monkeypatch.setattr(h5py.Group, "get", fail)
    assert_refused(tmp_path / "A.h5", "damaged")
    monkeypatch.setattr(origin, "_ALWAYS_FITS_BYTES", 2**60)
    assert_refused(tmp_path / "A.h5", "too little memory", UnavailableError)


def test_hdf5_opens_a_file_that_this_process_has_open_without_a_lock(tmp_path):
    files.write_array(tmp_path / "A.h5", "h5", WIDE)
    with h5py.File(tmp_path / "A.h5", "r", locking=False):
        assert_same(read(tmp_path / "A.h5"), WIDE)


def test_hdf5_opens_where_the_file_system_has_no_locks(tmp_path, monkeypatch):
    def without_locks(source, mode, locking=None, open_file=h5py.File):
        if locking is not False and isinstance(source, str):
            raise OSError(errno.ENOLCK, "Unable to synchronously open file (unable to lock file, errno = 37)")
        return open_file(source, mode, locking=locking)

    monkeypatch.setattr(h5py, "File", without_locks)
    files.write_container(tmp_path / "A.h5", "h5", {"A": WIDE}, lambda: "{}")
    assert_same(read(tmp_path / "A.h5"), WIDE)
