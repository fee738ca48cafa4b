"""The progress of a search or an extraction in a Jupyter notebook.

IPython is never imported here. A kernel has loaded it already, and elsewhere it is not needed.
"""

import html
import logging
import math
import sys
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from privtune.cluster.progress import JobProgress

_Event = TypeVar("_Event")
_REDRAW_SECONDS = 0.5


@contextmanager
def notebook_progress(
    on_progress: Callable[[_Event], None] | None,
    describe: Callable[[_Event, bool], JobProgress],
    *,
    if_idle: str,
    if_stopped: str,
) -> Iterator[Callable[[_Event], None] | None]:
    """Yield the user's callback, or in a notebook without one, a callback that draws a bar.

    Args:
        describe: turns the callback's argument, and whether the work has ended, into what is shown.
        if_idle: what is shown if the block ends without any call of the callback.
        if_stopped: what is added if the user interrupts the block.
    """
    publisher = _display_publisher()
    if on_progress is not None or publisher is None:
        yield on_progress
        return

    bar = _Bar(publisher, describe)
    try:
        with _printing_notices(), _without_widget_advice():
            yield bar.update
    except KeyboardInterrupt:
        bar.end(if_stopped)
        raise
    except Exception:
        if bar.has_begun:
            bar.end("Stopped by an error.")
        raise
    bar.end("" if bar.has_begun else if_idle)


def _display_publisher() -> Any:
    """Return what sends output to the notebook, or None if this process is no Jupyter kernel."""
    ipython = sys.modules.get("IPython")
    shell = ipython.get_ipython() if ipython else None
    # IPython in a terminal has a shell too, but no kernel.
    return shell.display_pub if shell and hasattr(shell, "kernel") else None


class _Bar(Generic[_Event]):
    """One output of a cell, which each update replaces."""

    def __init__(self, publisher: Any, describe: Callable[[_Event, bool], JobProgress]) -> None:
        self._publisher = publisher
        self._describe = describe
        self._display_id = uuid.uuid4().hex
        self._latest: _Event | None = None
        self._drawn_at = -math.inf
        self._drawn_as_complete = False

    @property
    def has_begun(self) -> bool:
        return self._latest is not None

    def update(self, event: _Event) -> None:
        self._latest = event
        progress = self._describe(event, False)

        # No update follows the last one while the results are written, so it must not be dropped.
        is_complete = progress.done == progress.total
        is_due = time.monotonic() - self._drawn_at >= _REDRAW_SECONDS
        if is_due or is_complete != self._drawn_as_complete:
            self._drawn_as_complete = is_complete
            self._draw(progress.lines, progress.fraction)

    def end(self, remark: str) -> None:
        """Draw the final state, with a remark below it unless that is empty."""
        remarks = [remark] if remark else []
        if self._latest is None:
            self._draw(remarks, fraction=None)
            return
        progress = self._describe(self._latest, True)
        fraction = progress.done / progress.total if progress.total else 1
        self._draw([*progress.lines, *remarks], fraction)

    def _draw(self, lines: list[str], fraction: float | None) -> None:
        parts = [f"<div>{html.escape(line)}</div>" for line in lines]
        if fraction is not None:
            style = "width: 30em; max-width: 100%"
            parts.insert(0, f'<progress value="{fraction:.3f}" style="{style}"></progress>')
        # These classes keep MathJax from reading a name such as $x$ as a formula.
        markup = f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'

        self._publisher.publish(
            {"text/html": markup, "text/plain": "\n".join(lines)},
            transient={"display_id": self._display_id},
            update=self._drawn_at > -math.inf,
        )
        self._drawn_at = time.monotonic()


@contextmanager
def _printing_notices() -> Iterator[None]:
    """Print what privtune logs at INFO, unless the user's own logging shows it or forbids it."""
    log = logging.getLogger("privtune")
    level = log.level
    is_shown_already = log.isEnabledFor(logging.INFO) and log.hasHandlers()
    if is_shown_already or level > logging.INFO:
        yield
        return

    def print_or_pass_on(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            return True
        sys.stdout.write(record.getMessage() + "\n")
        return False

    # A filter, unlike a handler, leaves warnings on their usual way and repeats nothing.
    log.addFilter(print_or_pass_on)
    log.setLevel(logging.INFO)
    try:
        yield
    finally:
        log.setLevel(level)
        log.removeFilter(print_or_pass_on)


@contextmanager
def _without_widget_advice() -> Iterator[None]:
    """When Ray is imported in a kernel, it tells the user to install widgets that no bar needs."""
    log = logging.getLogger("ray.widgets.util")
    was_disabled = log.disabled
    log.disabled = True
    try:
        yield
    finally:
        log.disabled = was_disabled
