"""Refuse, before the work, a result that its output format or --table has no room for."""

from cusolve_cli import files
from cusolve_cli.core.job import Inputs, Job, Session
from cusolve_cli.errors import UsageError
from cusolve_cli.results.destination import Destination
from cusolve_cli.runs.request import Request


def require_format_holds(request: Request, inputs: Inputs, place: Destination) -> None:
    shape, second = inputs.header.shape, inputs.second
    if len(shape) <= 2:
        return
    # A stack of vectors is one matrix.
    is_vectors = request.needs_second and (second is None or len(second.header.shape) < len(shape))
    is_one_matrix = len(shape) == 3 and (is_vectors or _is_spectrum_alone(request))
    # As plain text on standard output, blank lines part a stack's matrices.
    if not is_one_matrix and (place.form, place.format) != ("stream", "txt"):
        files.require_holds(place.format, shape)


def _is_spectrum_alone(request: Request) -> bool:
    spectrum = request.options.command.spectrum
    return request.options.values_only or (spectrum is not None and request.only == (spectrum.array,))


def require_table_holds(request: Request, inputs: Inputs, session: Session, path: str) -> None:
    if request.table is not None and request.needs_second:
        b = Job(inputs, request.options, session).second_shape
        require_vectors(request, path, b.columns if b else 1)


def require_vectors(request: Request, path: str, columns: int) -> None:
    if columns > 1 and request.needs_second:
        raise UsageError(
            f"--table lists one vector for each matrix, and the right-hand side of {path} has "
            f"{columns} columns. Take one of them, as in 'B.npy[:, 0]', or leave --table out."
        )
