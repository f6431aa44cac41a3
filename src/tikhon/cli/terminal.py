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
    """Once records tell the share of the work that is ``done``, others would only repeat."""

    def __init__(self, write: Callable[[str, float | None], object], pause: float) -> None:
        super().__init__()
        self.write, self.pause = write, pause
        self.last = logging.makeLogRecord({}).created
        self.counting = False

    def emit(self, record: logging.LogRecord) -> None:
        done = getattr(record, "done", None)
        if self.counting and done is None:
            return
        self.counting = done is not None
        if record.created - self.last >= self.pause:
            self.last = record.created
            self.write(show(record.getMessage()), done)


def _bar(stack: ExitStack) -> Callable[[str, float | None], None]:
    """One line, which is wiped at the end. It pulses until the share that is done is known."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = BarColumn(24), TimeElapsedColumn(), TextColumn("{task.description}", markup=False)
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task = stack.enter_context(bar).add_task("", total=None)

    def write(message: str, done: float | None) -> None:
        bar.update(task, description=message, completed=done, total=None if done is None else 1)

    return write


@contextmanager
def progress() -> Iterator[list[warnings.WarningMessage]]:
    """Show what the logger "tikhon" reports, and gather warnings instead of printing them."""
    logger = logging.getLogger("tikhon")
    with ExitStack() as stack:
        if sys.stderr.isatty():
            handler = _Relay(_bar(stack), 0)
        else:
            handler = _Relay(lambda message, _: tell(message), _SECONDS_BETWEEN_LINES)
        stack.callback(logger.setLevel, logger.level)
        stack.callback(logger.removeHandler, handler)
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
        yield stack.enter_context(warnings.catch_warnings(record=True))
