"""Bringing the views of a search up to date while it trains."""

import logging
import threading
import time
from collections.abc import Callable

MIN_SECONDS = 10.0
"""The least time before the first refresh, and between two."""
PAUSE_FACTOR = 20
"""A refresh is followed by a pause of this many times its length, which keeps them under 5%."""

_log = logging.getLogger("privtune")


class Refresher:
    """Runs one refresh at a time in a thread, so that the driver goes on storing results.

    Args:
        prepare: called in the driver's thread. It returns the work to do in the other.
    """

    def __init__(self, prepare: Callable[[], Callable[[], object]]) -> None:
        self._prepare = prepare
        self._thread: threading.Thread | None = None
        self._due_at: float | None = None
        self._runs_shown: int | None = None
        self._has_warned = False

    def start_if_due(self, runs: int) -> None:
        """Start a refresh if it is time, and the number of `runs` has changed since the last."""
        now = time.monotonic()
        # The clock starts with the first call, so that the start of the workers does not count.
        if self._due_at is None:
            self._due_at = now + MIN_SECONDS
        is_busy = self._thread is not None and self._thread.is_alive()
        if is_busy or now < self._due_at or runs == self._runs_shown:
            return

        self._runs_shown = runs
        arguments = (self._prepare(), now)
        self._thread = threading.Thread(target=self._refresh, args=arguments, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Return once no refresh is under way."""
        if self._thread is not None:
            self._thread.join()

    def _refresh(self, work: Callable[[], object], began: float) -> None:
        try:
            work()
        except Exception as error:  # Whatever is wrong with a view, the training goes on.
            self._runs_shown = None
            if not self._has_warned:
                self._has_warned = True
                _log.warning(
                    "The tables, the report and the study could not be refreshed: %s: %s. The "
                    "search goes on, and tries again later.",
                    *(type(error).__name__, error),
                )
        ended = time.monotonic()
        self._due_at = ended + max(MIN_SECONDS, PAUSE_FACTOR * (ended - began))
