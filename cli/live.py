"""The progress display of a long command."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from privtune.cli.terminal import complain, err

_T = TypeVar("_T")
_LOG_SECONDS = 10


@contextmanager
def live_progress(
    describe: Callable[[_T], tuple[list[str], float]], units: str | None = None
) -> Iterator[Callable[[_T], None]]:
    """Yield a function that redraws a terminal, or adds a line to a log every ten seconds.

    Args:
        describe: gives the lines for a moment, and the fraction done.
        units: what is kept if the user stops the command.
    """
    last, unsaid = -math.inf, list[str]()

    def show(moment: _T) -> None:
        nonlocal last, unsaid
        lines, fraction = describe(moment)
        if err.is_interactive:
            live.update(Group(*lines, ProgressBar(1, fraction, width=60)))
        elif time.monotonic() - last >= _LOG_SECONDS:
            last, unsaid = time.monotonic(), []
            complain("  ".join(lines))
        else:
            unsaid = lines

    live = Live(console=err, transient=True)
    try:
        if err.is_interactive:
            live.start()
        try:
            yield show
        finally:
            if unsaid:  # `jobs status` shows a log's last such line
                complain("  ".join(unsaid))
    except KeyboardInterrupt:
        kept = f" Finished {units} are kept, and the same command does the rest." if units else ""
        complain(f"Stopped.{kept}")
        raise
    finally:
        live.stop()


def time_left(seconds: float) -> str:
    minutes, seconds = divmod(round(seconds), 60)
    hours, minutes = divmod(minutes, 60)
    return (
        f"about {hours}:{minutes:02}:{seconds:02} left"
        if hours
        else f"about {minutes}:{seconds:02} left"
    )
