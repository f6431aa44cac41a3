"""The command line."""

import atexit
import gc
import os
import re
import sys
from collections.abc import Sequence

from tikhon.errors import InputError

_LIST_OPTIONS = ("--features", "--drop", "--keep", "--category")
_ARGUMENT = re.compile(r"""\b(risk|rule|loss)=["']?([\w.-]*\w)["']?""")


def main(arguments: Sequence[str] | None = None) -> None:
    """Run one command and exit: with 0, with 2 for bad input, or with 130 if interrupted."""
    if arguments is None:
        # Importing makes many objects and little garbage, and none needs collecting at the end.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    from tikhon.cli.commands import app
    from tikhon.cli.terminal import prepare_streams, tell

    prepare_streams()
    try:
        app(_spelled_out(sys.argv[1:] if arguments is None else arguments), prog_name="tikhon")
    except InputError as error:
        # The core words its remedies for Python.
        problem = _ARGUMENT.sub(r"--\1 \2", str(error))
    except OSError as error:
        place = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        problem = f"{place}{error.strerror or error}."
    except MemoryError:
        problem = "There is not enough memory. Use fewer rows or columns, or --model ridge."
    tell(f"Error: {problem}")
    sys.exit(2)


def _spelled_out(arguments: Sequence[str]) -> list[str]:
    """Turn ``--drop a b`` into ``--drop a --drop b``, unless b could be the data file."""
    if len(arguments) < 2 or arguments[1].startswith("--"):
        return list(arguments)
    spelled: list[str] = []
    for argument in arguments:
        if len(spelled) > 1 and spelled[-2] in _LIST_OPTIONS and not argument.startswith("-"):
            spelled.append(spelled[-2])
        spelled.append(argument)
    return spelled
