"""The time that a stage of a search may spend on training, over all the calls that resume it."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from privtune.results.store.folder import SearchFolder


class TimeBudget:
    """Counts on from the seconds that the folder has recorded.

    Attributes:
        total: the seconds allowed, which are infinite for a search with no budget.
    """

    def __init__(self, folder: SearchFolder, seconds: float | None) -> None:
        self._folder = folder
        self._file = folder.seconds_file
        self.total = seconds or math.inf
        self._paused_at: float | None = None
        self._saved_at = time.monotonic()
        self._started_at = time.monotonic()
        with suppress(FileNotFoundError, ValueError):
            self._started_at -= float(self._file.read_bytes())

    @property
    def spent(self) -> float:
        return (self._paused_at or time.monotonic()) - self._started_at

    @property
    def left(self) -> float:
        return max(0.0, self.total - self.spent)

    def refund(self, seconds: float) -> None:
        """Take back time in which the cluster had no node for the search."""
        self._started_at += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Count no time for the length of the block."""
        paused_at = self._paused_at = time.monotonic()
        try:
            yield
        finally:
            self._paused_at = None
            self.refund(time.monotonic() - paused_at)

    def save(self, every: float = 0) -> None:
        """Store the time spent, unless that was done in the last `every` seconds."""
        if time.monotonic() - self._saved_at >= every:
            self._saved_at = time.monotonic()
            self._folder.write(self._file, f"{self.spent:.3f}\n")
