"""Shapes and pieces of a file, as errors and warnings show them."""


def shape_text(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape)) or "1"


def quoted(text: str) -> str:
    """A piece of a file, safe and short enough for a message."""
    return repr(text if len(text) <= 40 else text[:37] + "...")
