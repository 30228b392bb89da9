"""What each command takes, tries, checks and writes, as data. Nothing here imports NumPy."""

from collections import ChainMap

from cusolve_cli.commands import eig, factor, solve, svd
from cusolve_cli.commands.declaration import Command
from cusolve_cli.commands.func import FUNCTIONS as FUNCTIONS

COMMANDS = {module.COMMAND.name: module.COMMAND for module in (factor, solve, svd, eig)}
DECLARED = ChainMap(dict[str, Command](FUNCTIONS), COMMANDS)
"""With the functions of `func`: whatever writes a result."""


def makes_factors(name: object) -> bool:
    """Whether a saved result of the command of this name can stand in for its matrix."""
    return any(command.makes_factors and command.name == name for command in COMMANDS.values())
