"""The `cusolve` program, which `python -m cusolve_cli` is too."""

import gc

# Loading SciPy or CuPy makes some 100,000 objects that all last, so frequent searches for garbage find none.
_OBJECTS_BETWEEN_COLLECTIONS = 10_000


def run() -> None:
    """`cli.main`, in a process of its own, whose garbage collector it may therefore tune."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    from cusolve_cli.cli import main

    try:
        main(prog_name="cusolve")
    finally:
        gc.freeze()  # Python would search every object for garbage several times more as it exits.


if __name__ == "__main__":
    run()
