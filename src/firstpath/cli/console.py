"""Messages and progress. Both go to standard error, which leaves standard output to results."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache

from firstpath.utils.formatting import escape_control_characters
from firstpath.utils.progress import Progress, ignore_progress


def print_message(message: str) -> None:
    sys.stderr.write(escape_control_characters(message) + "\n")
    sys.stderr.flush()


@contextmanager
def open_progress_bar(show: bool = True) -> Iterator[Progress]:
    """Yield a `Progress` that draws a bar on a terminal, and nothing elsewhere."""
    if not (show and sys.stderr.isatty()):
        yield ignore_progress
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    console = Console(stderr=True)
    with progress.Progress(*columns, console=console, transient=True, redirect_stdout=False) as bar:
        task = bar.add_task("Starting", total=1.0)
        yield lambda step, done: bar.update(task, description=step, completed=done)


class _ForwardingHandler(logging.Handler):
    def __init__(self, callback: Callable[[str], None]) -> None:
        super().__init__()
        self._callback = callback

    def emit(self, record: logging.LogRecord) -> None:
        self._callback(record.getMessage())


@contextmanager
def forward_log_messages(callback: Callable[[str], None], logger_name: str) -> Iterator[None]:
    """Call `callback` with each message of the logger, from level INFO up."""
    logger, handler = logging.getLogger(logger_name), _ForwardingHandler(callback)
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


def report_compilation() -> AbstractContextManager[None]:
    """Explain the wait, once, if a kernel has to be compiled."""
    print_once = cache(print_message)
    notice = "Compiling for this machine. Later runs will not have this wait."
    return forward_log_messages(lambda _: print_once(notice), "firstpath.compile")
