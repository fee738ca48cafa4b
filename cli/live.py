"""The progress display of a long command."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from privtune.cli.terminal import print_stderr, stderr
from privtune.cluster.progress import JobProgress, publish

_Event = TypeVar("_Event")
_LOG_SECONDS = 10


@contextmanager
def live_progress(
    describe: Callable[[_Event], JobProgress], units: str | None = None, may_redraw: bool = True
) -> Iterator[Callable[[_Event], None]]:
    """Yield a callback that redraws a terminal, or adds a line to a log every ten seconds.

    Args:
        describe: turns the callback's argument into what is shown.
        units: what the command keeps if the user stops it, such as "runs".
    """
    display = _progress_bar() if may_redraw and stderr.is_interactive else _progress_log()
    try:
        with display as show:
            yield lambda event: show(describe(event))
    except KeyboardInterrupt:
        kept = f" Finished {units} are kept, and the same command does the rest." if units else ""
        print_stderr(f"Stopped.{kept}")
        raise


@contextmanager
def _progress_bar() -> Iterator[Callable[[JobProgress], None]]:
    def show(progress: JobProgress) -> None:
        bar = ProgressBar(total=1, completed=progress.fraction, width=60)
        live.update(Group(*progress.lines, bar))

    with Live(console=stderr, transient=True) as live:
        yield show


@contextmanager
def _progress_log() -> Iterator[Callable[[JobProgress], None]]:
    last_report = -math.inf
    unreported: JobProgress | None = None

    def show(progress: JobProgress) -> None:
        nonlocal last_report, unreported
        if time.monotonic() - last_report < _LOG_SECONDS:
            unreported = progress
            return
        last_report = time.monotonic()
        unreported = None
        _report(progress)

    try:
        yield show
    finally:
        # The final state is always reported, because `jobs status` shows it from then on.
        if unreported is not None:
            _report(unreported)


def _report(progress: JobProgress) -> None:
    print_stderr(progress.text)
    publish(progress)
