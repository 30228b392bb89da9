"""Messages between the main process and one worker, with the bulk going through shared memory."""

import mmap
import pickle
from multiprocessing.connection import Connection
from typing import Any

# Pages that are never touched cost nothing.
_ROOM_BYTES = 64 << 20
_ALIGNMENT = 64


def shared_room() -> mmap.mmap:
    """Memory that a forked child shares with its parent."""
    return mmap.mmap(-1, _ROOM_BYTES)


class Channel:
    """Each end writes to its own room, and what it has sent there is valid until it next sends in bulk."""

    def __init__(self, connection: Connection, ours: mmap.mmap | None, theirs: mmap.mmap | None) -> None:
        self.connection = connection
        self._ours = ours
        self._theirs = theirs

    def send(self, message: Any) -> None:
        self.connection.send((message, None))

    def send_in_bulk(self, message: Any) -> None:
        """A pipe moves 64 kB for each system call, and arrays here take none."""
        if self._ours is None:
            self.send(message)
            return
        buffers: list[pickle.PickleBuffer] = []
        parts = [memoryview(pickle.dumps(message, protocol=5, buffer_callback=buffers.append))]
        parts += [buffer.raw() for buffer in buffers]
        spans = []
        end = 0
        for part in parts:
            start = end + -end % _ALIGNMENT
            end = start + part.nbytes
            spans.append((start, end))
        if end > _ROOM_BYTES:
            self.send(message)
            return
        for (start, end), part in zip(spans, parts, strict=True):
            self._ours[start:end] = part
        self.connection.send((None, spans))

    def receive(self) -> Any:
        message, spans = self.connection.recv()
        if spans is None:
            return message
        assert self._theirs is not None
        room = memoryview(self._theirs)
        head, *buffers = (room[start:end] for start, end in spans)
        return pickle.loads(head, buffers=buffers)
