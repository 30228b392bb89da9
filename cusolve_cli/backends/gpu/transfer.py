"""Stream raw bytes between a file and the GPU, through a few small pinned buffers."""

import ctypes
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import cupy

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.memory import usable_cores

WORTH_STREAMING = 16 << 20
_BUFFER_BYTES = 4 << 20
_READERS = 8
_WRITERS = 4

Mover = Callable[[int, memoryview, int, Any], None]
"""Moves the piece at an offset, given a pinned buffer of its length, the buffer's address and a stream."""


def read_into(array: Any, path: str, offset: int) -> None:
    """Fill a contiguous GPU array from a file."""
    try:
        with open(path, "rb", buffering=0) as file:

            def move(start: int, buffer: memoryview, address: int, stream: Any) -> None:
                done = 0
                while done < len(buffer):
                    count = os.preadv(file.fileno(), [buffer[done:]], offset + start + done)
                    if count == 0:
                        raise InvalidInputError(
                            f"{path} ends at byte {offset + start + done}, before its data does."
                        )
                    done += count
                (array.data + start).copy_from_host_async(address, len(buffer), stream)
                stream.synchronize()

            _in_pieces(move, array, _READERS)
    except OSError as error:
        raise InvalidInputError(f"{path} cannot be read: {error.strerror}.") from error


def write_from(array: Any, path: str, offset: int) -> None:
    """Write a contiguous GPU array into an existing file."""
    with open(path, "r+b", buffering=0) as file:

        def move(start: int, buffer: memoryview, address: int, stream: Any) -> None:
            (array.data + start).copy_to_host_async(address, len(buffer), stream)
            stream.synchronize()
            done = 0
            while done < len(buffer):
                done += os.pwrite(file.fileno(), buffer[done:], offset + start + done)

        _in_pieces(move, array, _WRITERS)


def _in_pieces(move: Mover, array: Any, threads: int) -> None:
    # The array, or the pooled memory under it, may still be in use on the current stream.
    cupy.cuda.get_current_stream().synchronize()
    starts = iter(range(0, array.nbytes, _BUFFER_BYTES))
    stop = threading.Event()

    def work() -> None:
        with cupy.cuda.Device(array.device.id):
            pinned, stream = cupy.cuda.alloc_pinned_memory(_BUFFER_BYTES), cupy.cuda.Stream(non_blocking=True)
            buffer = memoryview((ctypes.c_char * _BUFFER_BYTES).from_address(pinned.ptr)).cast("B")
            for start in starts:
                if stop.is_set():
                    return
                move(start, buffer[: array.nbytes - start], pinned.ptr, stream)

    threads = min(threads, usable_cores())
    with ThreadPoolExecutor(threads) as pool:
        try:
            for future in [pool.submit(work) for _ in range(threads)]:
                future.result()
        finally:
            stop.set()
