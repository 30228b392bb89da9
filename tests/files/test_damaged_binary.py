"""Whatever is done to a safetensors, PETSc or Fortran file, it is read or refused in little memory."""

import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst
from matrix_files import (
    COMPLEX,
    WIDE,
    assert_refused,
    assert_same,
    petsc_bytes,
    read,
    safetensors_bytes,
    saved,
)
from scipy import sparse

from cusolve_cli import files
from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.files import assembly, petsc, safetensors  # noqa: F401  (so that no import counts as memory)
from cusolve_cli.files.reading import NO_FLAGS

TENSORS = {"a": ("F64", WIDE), "b": ("BF16", np.ones(4, "u2"))}
SAMPLES = {
    "safetensors": safetensors_bytes(TENSORS),
    "index": json.dumps({"weight_map": {"a": "shard", "b": "shard"}}).encode(),
    "petsc": petsc_bytes(sparse.csr_array(WIDE), WIDE[0], WIDE),
    "petsc 64": petsc_bytes(sparse.csr_array(COMPLEX), COMPLEX[0], index=">i8"),
    "raw": b"0\0\0\0" + WIDE.tobytes() + b"0\0\0\0",
}
WORDS = st.sampled_from([b"\xff" * 4, b"\x7f\xff\xff\xff", b"\0" * 4, b"9" * 4]) | st.binary(
    min_size=1, max_size=2
)
VALUES = st.integers(-1, 2**70) | st.sampled_from(
    [None, True, 1.5, "F32", {}, [], [[1]], [2**62, 0], [1] * 99]
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("damage")
    saved(folder, SAMPLES["safetensors"], "shard")
    return folder


def count_read(path, reading=NO_FLAGS):
    """How many arrays could be read. The others were refused with a message that is safe to show."""
    count = 0
    tracemalloc.start()
    try:
        for source in files.list_matrices(path, None, reading):
            count += not isinstance(source, Exception) and source.read().shape == source.header.shape
    except (InvalidInputError, UnavailableError) as error:
        assert str(error).startswith(str(path)) and str(error).isprintable()
    finally:
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < 30e6
    return count


def reading_of(sample):
    return (
        files.Reading("raw", raw=files.Raw((2, 3), "f8", None, None)) if sample == "raw" else files.Reading()
    )


@pytest.mark.parametrize("sample", SAMPLES)
@settings(max_examples=60)
@given(st.lists(st.tuples(st.integers(0, 999), WORDS), min_size=1, max_size=3))
def test_changed_bytes_give_arrays_or_a_refusal(folder, sample, edits):
    content = bytearray(SAMPLES[sample])
    for place, word in edits:
        content[place % len(content) : place % len(content) + len(word)] = word
    assert count_read(saved(folder, content), reading_of(sample)) <= 3


@pytest.mark.parametrize("sample", ["safetensors", "index", "petsc 64"])
def test_a_file_that_is_cut_never_gives_all_of_its_arrays_without_a_word(folder, sample):
    content = SAMPLES[sample]
    assert count_read(saved(folder, content)) == 2
    for length in range(16, len(content), 3):
        assert count_read(saved(folder, content[:length])) < 2


@given(st.sampled_from(["dtype", "shape", "data_offsets"]), VALUES | st.lists(VALUES, max_size=3))
def test_a_lying_entry_is_refused(folder, field, value):
    content = safetensors_bytes({"a": ("F64", np.ones((7, 11)))}, **{field: value})
    assert count_read(saved(folder, content)) == 0


@pytest.mark.parametrize(
    ("header", "cause"),
    [
        (b'{"a":{"dtype":"F32"},"a":{}}', "a name twice"),
        (b'{"a":' + b"[" * 100_000, "damaged"),
        (b'{"a":{"dtype":"F32","shape":[1],"data_offsets":[4,8]}}', "does not start where"),
        (b"{}" + b" " * 200_000, "past the limit of 200 kB"),
    ],
)
def test_a_bad_header_is_refused_with_its_cause(folder, monkeypatch, header, cause):
    monkeypatch.setattr(safetensors, "LONGEST_HEADER_BYTES", 200_000)
    assert_refused(saved(folder, len(header).to_bytes(8, "little") + header + bytes(8)), cause)


@given(
    npst.arrays(
        st.sampled_from(["f8", "c16"]).map(np.dtype),
        npst.array_shapes(max_dims=2),
        elements=st.integers(-2, 2),
    ),
    st.sampled_from([">i4", ">i8"]),
    st.booleans(),
)
def test_any_petsc_array_reads_back(folder, array, index, is_sparse):
    stored = sparse.csr_array(array) if is_sparse and array.ndim == 2 else array
    assert_same(read(saved(folder, petsc_bytes(stored, index=index))), array)
