"""Results go to standard output; progress and messages to standard error."""

import io
import logging
import sys
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from tikhon.summary import show

# Where lines can't be overwritten, as in a log, progress is written at most this often.
_SECONDS_BETWEEN_LINES = 3.0


def prepare_streams() -> None:
    """A name that the terminal's encoding lacks is escaped, instead of ending the run."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def tell(*sentences: str) -> None:
    for sentence in sentences:
        print(show(sentence), file=sys.stderr)


class _Relay(logging.Handler):
    def __init__(self, write: Callable[[str], object], pause: float) -> None:
        super().__init__()
        self.write, self.pause = write, pause
        self.last = logging.makeLogRecord({}).created

    def emit(self, record: logging.LogRecord) -> None:
        if record.created - self.last >= self.pause:
            self.last = record.created
            self.write(show(record.getMessage()))


@contextmanager
def progress() -> Iterator[list[warnings.WarningMessage]]:
    """Show what the logger "tikhon" reports, and gather warnings instead of printing them."""
    logger = logging.getLogger("tikhon")
    with ExitStack() as stack:
        if sys.stderr.isatty():
            from rich.console import Console
            from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

            text = TextColumn("{task.description}", markup=False)
            columns = SpinnerColumn(), TimeElapsedColumn(), text
            console = Console(stderr=True)
            line = Progress(*columns, console=console, transient=True, redirect_stdout=False)
            task = stack.enter_context(line).add_task("", total=None)
            handler = _Relay(lambda message: line.update(task, description=message), 0)
        else:
            handler = _Relay(tell, _SECONDS_BETWEEN_LINES)
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        yield stack.enter_context(warnings.catch_warnings(record=True))
