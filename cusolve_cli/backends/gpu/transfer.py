"""Stream raw bytes between a file and the GPU, through a few small pinned buffers."""

import ctypes
import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from typing import Any

import cupy

from cusolve_cli.errors import InvalidInputError
from cusolve_cli.memory import usable_cores

WORTH_STREAMING = 16 << 20
# Reading is bound by each core's copy from the page cache. Shorter pieces wait for the GIL instead.
_SHORTEST_PIECE, _BUFFER_BYTES = 1 << 20, 4 << 20
_READERS, _WRITERS = 16, 4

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


def _in_pieces(move: Mover, array: Any, most_threads: int) -> None:
    # The array, or the pooled memory under it, may still be in use on the current stream.
    cupy.cuda.get_current_stream().synchronize()
    threads = min(most_threads, usable_cores())
    size = min(max(-(-array.nbytes // threads), _SHORTEST_PIECE), _BUFFER_BYTES)
    places = range(0, array.nbytes, size)
    starts, stop = iter(places), threading.Event()

    def work() -> None:
        with cupy.cuda.Device(array.device.id):
            pinned, stream = _buffer_and_stream(threading.get_ident(), array.device.id)
            buffer = memoryview((ctypes.c_char * size).from_address(pinned.ptr)).cast("B")
            for start in starts:
                if stop.is_set():
                    return
                move(start, buffer[: array.nbytes - start], pinned.ptr, stream)

    futures = [_pool(most_threads).submit(work) for _ in places[:threads]]
    try:
        for future in futures:
            future.result()
    finally:
        stop.set()
        wait(futures)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    """It is kept, since starting the threads takes as long as moving 100 MB."""
    return ThreadPoolExecutor(threads)


@functools.cache
def _buffer_and_stream(thread: int, device: int) -> tuple[Any, Any]:
    return cupy.cuda.alloc_pinned_memory(_BUFFER_BYTES), cupy.cuda.Stream(non_blocking=True)
