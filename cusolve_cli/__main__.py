"""`python -m cusolve_cli` is the same program as `cusolve`."""

from cusolve_cli.cli import main

if __name__ == "__main__":
    main(prog_name="cusolve")
