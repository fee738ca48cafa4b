"""The progress display of a running search."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Group
from rich.live import Live
from rich.progress_bar import ProgressBar

from privtune.cli.terminal import complain, err
from privtune.search.progress import Progress

_LOG_SECONDS = 10


@contextmanager
def live_progress() -> Iterator[Callable[[Progress], None]]:
    """Yield a function that redraws a terminal, or adds a line to a log every ten seconds."""
    last_line = -float(_LOG_SECONDS)

    def log(progress: Progress) -> None:
        nonlocal last_line
        if time.monotonic() - last_line >= _LOG_SECONDS:
            last_line = time.monotonic()
            complain("  ".join(_lines(progress)))

    def draw(progress: Progress) -> None:
        bar = ProgressBar(1, progress.fraction, width=60)
        live.update(Group(*_lines(progress), bar), refresh=True)

    if not err.is_interactive:
        yield log
        return
    with Live(console=err, transient=True, auto_refresh=False) as live:
        yield draw


def _lines(progress: Progress) -> list[str]:
    count = f"{progress.runs_done}/{progress.runs_total} runs"
    count += " on synthetic data" * progress.synthetic
    if progress.runs_done == progress.runs_total:
        state = "writing the report"
    elif progress.seconds_left is None:
        state = "starting"
    else:
        minutes, seconds = divmod(round(progress.seconds_left), 60)
        state = f"{progress.fraction:.0%} of the work, about {minutes}:{seconds:02} left"
    lines = [f"{count}, {state}."]
    if progress.best_mean is not None:
        seeds = f"{progress.best_seeds} seed" + "s" * (progress.best_seeds > 1)
        score = f"{progress.objective} {progress.best_mean:.1%}"
        lines.append(f"Best so far: {progress.best}, {score} over {seeds}.")
    return lines
