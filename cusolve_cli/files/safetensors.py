"""safetensors: a JSON header's length, that header, and the tensors' bytes. Also a checkpoint's index."""

import json
import math
import os
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from cusolve_cli.errors import InvalidInputError, UnavailableError
from cusolve_cli.files.binary import BFLOAT16, BinarySource, write_values
from cusolve_cli.files.container import REPORT_NAME, Container, Item, Unreadable
from cusolve_cli.files.origin import Origin, open_origin, quoted, shape_text
from cusolve_cli.files.refusals import refuse_other_formats
from cusolve_cli.memory import format_bytes
from cusolve_cli.sources import Header, dense_on_host, is_sparse

_TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "C64": "<c8", "BOOL": "|b1"}
_TYPES |= {f"{kind}{8 * size}": f"<{kind.lower()}{size}" for kind in "IU" for size in (2, 4, 8)}
_STORED = {name: np.dtype(code) for name, code in _TYPES.items()} | {"BF16": BFLOAT16}
_WRITTEN = {code: name for name, code in _TYPES.items()}
_METADATA = "__metadata__"
# Parsed JSON can take 30 times its text. This is room for the entries of some 200,000 tensors.
LONGEST_HEADER_BYTES = 25_000_000
_MOST_DIMENSIONS = 32
# GPTQ, AWQ, MLX and compressed-tensors pack weights into integers, and keep one of these beside them.
_SCALE_NAMES = ("scales", "qzeros", "weight_scale")
_DEQUANTIZE = "Dequantize the model, and save it as bfloat16 or float32"
_REPORT_SLACK_BYTES = 256


class _Tensor(NamedTuple):
    type: str
    shape: tuple[int, ...]
    start: int
    stop: int


class SafetensorsContainer(Container):
    format = "safetensors"
    separator = "."

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        length = int.from_bytes(origin.head[:8], "little")
        if length > origin.size - 8:
            raise self._damaged(f"its header declares {length:,} bytes, and the file has {origin.size:,}")
        entries = _json_object(origin, 8, length, "safetensors")
        metadata = entries.pop(_METADATA, None)
        self._metadata = metadata if isinstance(metadata, dict) else {}
        self._tensors = {name: self._tensor(name, entry, 8 + length) for name, entry in entries.items()}
        end = 8 + length
        for name, tensor in sorted(self._tensors.items(), key=lambda item: (item[1].start, item[1].stop)):
            if tensor.start != end:
                raise self._damaged(f"{quoted(name)} does not start where the tensor before it ends")
            end = tensor.stop
        if end != origin.size:
            raise self._damaged(f"its header declares {end:,} bytes in all, and the file has {origin.size:,}")

    def items(self) -> Iterator[tuple[str, Item]]:
        for name, (type, shape, start, _) in self._tensors.items():
            layer = name.rpartition(".")[0]
            if type not in _STORED:
                cause = f"is {quoted(type)}, a quantized type, whose values mean nothing without their scales"
                yield name, Unreadable(cause, _DEQUANTIZE, shape)
            elif type[0] in "IU" and any(f"{layer}.{scale}" in self._tensors for scale in _SCALE_NAMES):
                yield name, Unreadable(f"holds quantized weights, packed as {type}", _DEQUANTIZE, shape)
            else:
                dtype = np.dtype(np.float32) if type in ("F16", "BF16") else _STORED[type]
                header = Header(self.origin.name, self.format, shape, dtype, name)
                yield name, BinarySource(self.origin, header, _STORED[type], start)

    def top_names(self, group: str = "") -> list[str]:
        return list(self._tensors)

    def report(self, group: str = "") -> str | None:
        return text if isinstance(text := self._metadata.get(REPORT_NAME), str) else None

    def _tensor(self, name: str, entry: Any, base: int) -> _Tensor:
        match entry:
            case {"dtype": str(type), "shape": list(shape), "data_offsets": [start, stop]} if _are_sizes(
                shape, start, stop
            ):
                tensor = _Tensor(type, tuple(shape), base + start, base + stop)
            case _:
                raise self._damaged(f"{quoted(name)} lacks a sound dtype, shape or data_offsets")
        if stop < start or (type in _STORED and math.prod(shape) * _STORED[type].itemsize != stop - start):
            declared = f"{shape_text(tensor.shape)} of {quoted(type)}"
            raise self._damaged(f"{quoted(name)} is {declared}, and has {stop - start:,} bytes")
        return tensor

    def _damaged(self, cause: str) -> InvalidInputError:
        return self.origin.damaged("safetensors", cause)


class IndexContainer(Container):
    """`model.safetensors.index.json`, which says which file beside it holds each tensor."""

    format = "safetensors"
    separator = "."

    def __init__(self, origin: Origin) -> None:
        super().__init__(origin)
        shard_of = _json_object(origin, 0, origin.size, "index").get("weight_map")
        if not isinstance(shard_of, dict) or not all(map(_is_file_name, shard_of.values())):
            raise origin.invalid("its weight_map must give each tensor the name of a file beside it.")
        self._shard_of: dict[str, str] = shard_of

    def items(self) -> Iterator[tuple[str, Item]]:
        shards = {name: self._open_shard(name) for name in dict.fromkeys(self._shard_of.values())}
        for name, shard_name in self._shard_of.items():
            shard = shards[shard_name]
            item = shard if isinstance(shard, Unreadable) else shard.find(name)
            if isinstance(item, BinarySource):  # The user knows the tensor by the index, not by its shard.
                item.header = replace(item.header, path=self.origin.name)
            yield name, item or Unreadable(f"is not in {quoted(shard_name)}", "Fetch the checkpoint again")

    def linked_files(self, name: str | None) -> list[str]:
        own = self._shard_of.get(name or "")
        shards = [own] if own else dict.fromkeys(self._shard_of.values())
        return [os.path.realpath(path) for path in map(self._beside, shards) if os.path.isfile(path)]

    def _beside(self, shard: str) -> str:
        return os.path.join(os.path.dirname(self.origin.name), shard)

    def _open_shard(self, name: str) -> Container | Unreadable:
        if not os.path.isfile(path := self._beside(name)):
            return Unreadable(f"lies in {quoted(name)}, which is missing", "Put that file beside the index")
        try:
            origin = open_origin(path).unpacked()
            if origin.head[8:9] != b"{":
                refuse_other_formats(origin)
            return SafetensorsContainer(origin)
        except InvalidInputError as error:  # The tensors of the other shards can still be read.
            return Unreadable("lies in a shard that cannot be read", str(error).rstrip("."))


def _json_object(origin: Origin, start: int, length: int, kind: str) -> dict[str, Any]:
    if length > LONGEST_HEADER_BYTES:
        limit = format_bytes(LONGEST_HEADER_BYTES)
        raise origin.invalid(f"its list of tensors takes {format_bytes(length)}, past the limit of {limit}.")
    with origin.naming_errors(kind, (ValueError, RecursionError)), origin.open() as stream:
        stream.seek(start)
        found = json.loads(stream.read(length), object_pairs_hook=_without_repeats)
        if not isinstance(found, dict):
            raise ValueError("its header is no JSON object")
    return found


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(entries := dict(pairs)) < len(pairs):
        raise ValueError("its header gives a name twice")
    return entries


def _are_sizes(shape: list[Any], *offsets: Any) -> bool:
    if len(shape) > _MOST_DIMENSIONS or not all(
        type(size) is int and size >= 0 for size in (*shape, *offsets)
    ):
        return False
    return math.prod(filter(None, shape)) < 2**56  # NumPy refuses more, even beside a 0.


def _is_file_name(name: object) -> bool:
    return isinstance(name, str) and name.isprintable() and os.path.basename(name) == name


def write(path: str, arrays: Mapping[str, Any], report: Callable[[], str] | None) -> None:
    """The report is in the header's metadata. It tells the time of writing, so the header goes in last."""
    entries: dict[str, Any] = {}
    end = 0
    # The widest types go first, so that each tensor is aligned.
    for name, array in sorted(arrays.items(), key=lambda item: -item[1].dtype.itemsize):
        if array.dtype.str not in _WRITTEN or (report and is_sparse(array)):
            what = "a sparse result" if array.dtype.str in _WRITTEN else f"{array.dtype} values"
            raise UnavailableError(f"safetensors cannot hold {what}. Use h5 or npz.")
        start, end = end, end + math.prod(array.shape) * array.dtype.itemsize
        shape = [int(size) for size in array.shape]
        entries[name] = {"dtype": _WRITTEN[array.dtype.str], "shape": shape, "data_offsets": [start, end]}

    def header() -> bytes:
        return json.dumps(({_METADATA: {REPORT_NAME: report()}} if report else {}) | entries).encode()

    length = len(header()) + (_REPORT_SLACK_BYTES if report else 0)
    length += -length % 8
    with open(path, "wb") as stream:
        for name, entry in entries.items():
            stream.seek(8 + length + entry["data_offsets"][0])
            write_values(stream, dense_on_host(arrays[name]) if is_sparse(arrays[name]) else arrays[name])
        stream.seek(0)
        stream.write(length.to_bytes(8, "little") + header().ljust(length))
