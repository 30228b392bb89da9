"""From a name such as `run.h5:/k1/H[:, :4]` to a source, and from a pattern to the names that it matches."""

import os
from collections import OrderedDict
from threading import Lock
from typing import TYPE_CHECKING, Any, NamedTuple

from cusolve_cli.errors import CusolveError, InvalidInputError, UsageError
from cusolve_cli.files.formats import TABLE, Format, StrPath, can_link, detect_format, split_spec
from cusolve_cli.files.origin import Origin, open_origin
from cusolve_cli.files.reading import NO_FLAGS, Reading
from cusolve_cli.names import is_pattern, split_slice, with_default

if TYPE_CHECKING:
    from cusolve_cli.files.container import Container, Matches
    from cusolve_cli.sources import Source

_KEPT_FILES = 4


class _Opened(NamedTuple):
    origin: Origin
    format: Format
    container: "Container | None"


class Opener:
    """Opens inputs. With `keeps`, a container is opened and listed once for all of its datasets.

    It is opened again if it has changed. Threads may share an opener.
    """

    def __init__(self, keeps: bool = False) -> None:
        self._keeps, self._lock = keeps, Lock()
        self._kept: OrderedDict[tuple[Any, ...], tuple[_Opened, Container]] = OrderedDict()

    def __reduce__(self) -> tuple[Any, ...]:
        """A fork inherits the listings. Any other process starts with none."""
        return Opener, (self._keeps,)

    def close(self) -> None:
        """Let go of HDF5's open files, which hold locks and must not cross a fork. It can be used again."""
        with self._lock:
            for _, container in self._kept.values():
                container.origin.handle = None

    def open_matrix(self, spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS) -> "Source":
        """Open `path`, `path:dataset` or `-`, and read only its header. A dataset in the spec comes first."""
        from cusolve_cli.files import views  # It loads NumPy.

        path, named = split_spec(spec)
        dataset = with_default(named, dataset)
        opened = self._open(path, reading, keep=dataset is not None)
        with opened.origin.naming_errors():
            name, index = _name_and_slice(opened.container, dataset)
            source = opened.container.open(name) if opened.container else _open_plain(opened, name, reading)
            source = views.SlicedSource(source, index) if index else source
        if reading.read_as not in (None, opened.format.name):
            unused = "--read-as is not used, since the file declares its format"
            source.warnings.append(f"{opened.origin.label}: {unused}.")
        return views.flattened(source) if reading.flatten else source

    def list_matrices(
        self, spec: StrPath, dataset: str | None = None, reading: Reading = NO_FLAGS
    ) -> "list[Source | InvalidInputError]":
        """Open what is named, or else every numeric array. One that cannot be read is listed as its error."""
        from cusolve_cli.files import views

        path, named = split_spec(spec)
        if dataset := with_default(named, dataset):
            matches = self.matches(path, dataset)
            if not matches or not matches.every:
                return [self.open_matrix(path, dataset, reading)]
            return [self._source_or_error(path, name, reading) for name in matches.every]
        opened = self._open(path, reading, keep=False)
        with opened.origin.naming_errors():
            found = opened.container.open_all() if opened.container else [*_plain_sources(opened, reading)]
        return [
            one if isinstance(one, Exception) or not reading.flatten else views.flattened(one)
            for one in found
        ]

    def matches(self, path: str, dataset: str | None) -> "Matches | None":
        """List what a pattern matches, each with its slice. None if it is no pattern, or no container's."""
        if not is_pattern(dataset) or (container := self.container(path, pipes=True)) is None:
            return None
        pattern, index = _name_and_slice(container, dataset)
        with container.origin.naming_errors():
            is_a_name = pattern is None or container.find(pattern) is not None
            return None if is_a_name else container.matches(str(pattern)).sliced(index)

    def container(self, path: str, pipes: bool = False) -> "Container | None":
        """None for a file of one matrix. Looking into a pipe uses it up, unless it is kept."""
        is_reachable = (pipes and path == "-") or (path != "-" and os.path.isfile(path))
        return self._open(path, NO_FLAGS, keep=True).container if is_reachable else None

    def linked_files(self, path: str, dataset: str | None) -> list[str]:
        """List the other files that an input's values come from: HDF5's links, or an index's shards."""
        try:
            is_kept = (path, file_state(path), None) in self._kept
            if not (is_kept or (path != "-" and os.path.isfile(path) and can_link(Origin(path)))):
                return []
            container = self.container(path)
            if container is None or container.origin.is_copy:
                return []
            return container.linked_files(_name_and_slice(container, dataset)[0])
        except CusolveError:  # Reading the file raises this again, for its record.
            return []

    def _source_or_error(self, path: str, name: str, reading: Reading) -> "Source | InvalidInputError":
        try:
            return self.open_matrix(path, name, reading)
        except InvalidInputError as error:
            return error

    def _open(self, path: str, reading: Reading, keep: bool) -> _Opened:
        key = (path, file_state(path), reading.petsc_dtype) if keep and self._keeps else None
        with self._lock:
            if key and key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key][0]
        origin = open_origin(path)
        with origin.naming_errors():
            format = detect_format(origin, reading.read_as)
            origin.refuse_swelling()
            container = _container_of(origin, format, reading.petsc_dtype)
        opened = _Opened(origin, format, container)
        if key and container:
            container.origin.keeps_handle = True
            with self._lock:
                self._kept[key] = opened, container
                if len(self._kept) > _KEPT_FILES:
                    _, (_, oldest) = self._kept.popitem(last=False)
                    oldest.origin.keeps_handle, oldest.origin.handle = False, None
        return opened


def file_state(path: str) -> tuple[int, ...] | None:
    """What changes whenever a plain file does."""
    try:
        status = os.stat(path)
    except OSError:  # Opening it gives the cause.
        return None
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _container_of(origin: Origin, format: Format, dtype: str | None) -> "Container | None":
    if dtype and format.name != "petsc":
        raise UsageError(f"{origin.label}: it is not a PETSc file, so --dtype needs --read-as raw.")
    if "names" not in format.holds:
        return None
    container: Container = format.read(origin.unpacked(), dtype) if dtype else format.read(origin.unpacked())
    return container


def _name_and_slice(container: "Container | None", dataset: str | None) -> tuple[str | None, str]:
    """An array whose own name ends in brackets wins over a slice."""
    name, index = split_slice(dataset or "")
    if index and name and container and container.find(name + index) is not None:
        return dataset, ""
    return name or None, index


def _plain_sources(opened: _Opened, reading: Reading) -> "list[Source]":
    """The one matrix of a file that is no container, and any right-hand side that comes with it."""
    source: Source = opened.format.read(opened.origin, reading)
    return [source, partner] if (partner := source.right_hand_side()) else [source]


def _open_plain(opened: _Opened, name: str | None, reading: Reading) -> "Source":
    if name is not None and opened.format is TABLE:
        columns: Source = TABLE.read(opened.origin, reading, name)
        return columns
    for source in _plain_sources(opened, reading):
        if source.header.dataset == name:
            return source
    raise opened.origin.invalid(f"it holds one unnamed matrix, so it has no dataset {name!r}. Drop it.")


ONCE = Opener()
"""For a caller with one array to open. It keeps nothing."""
open_matrix, list_matrices, linked_files = ONCE.open_matrix, ONCE.list_matrices, ONCE.linked_files


def read_report(path: StrPath, group: str = "", opener: Opener = ONCE) -> str | None:
    """Read the report that cusolve wrote in a container, or in a group of one. Any other file gives None."""
    try:
        container = opener.container(os.fspath(path))
        return container.report(group) if container and (container.format == "h5" or not group) else None
    except CusolveError:  # A file that cannot be read is not known to be a result, and so is not replaced.
        return None


def array_names(path: StrPath, group: str = "", opener: Opener = ONCE) -> list[str]:
    """List everything at the top of a container or of a group, numeric or not, but the report."""
    return container.array_names(group) if (container := opener.container(os.fspath(path))) else []
