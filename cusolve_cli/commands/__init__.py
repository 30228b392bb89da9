"""What each command takes, tries, checks and writes, as data. Nothing here imports NumPy."""

from cusolve_cli.commands import eig, factor, solve, svd

COMMANDS = {module.COMMAND.name: module.COMMAND for module in (factor, solve, svd, eig)}


def makes_factors(name: object) -> bool:
    """Whether a saved result of the command of this name can stand in for its matrix."""
    return any(command.makes_factors and command.name == name for command in COMMANDS.values())
