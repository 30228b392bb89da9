"""The earlier place of `READ_AS`, until its importers take it from the package."""

from cusolve_cli.files.formats import READ_AS

__all__ = ["READ_AS"]
