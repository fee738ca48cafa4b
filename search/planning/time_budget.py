"""The time that a search may spend on training, counted over all the calls that resume it."""

import math
import time
from contextlib import suppress

from privtune.search.store.folder import SearchFolder


class TimeBudget:
    """Counts on from the seconds that the folder has recorded.

    Attributes:
        total: the seconds allowed, which are infinite for a search with no budget.
    """

    def __init__(self, folder: SearchFolder, seconds: float | None) -> None:
        self._folder = folder
        self.total = seconds or math.inf
        self._saved_at = time.monotonic()
        self._started_at = time.monotonic()
        with suppress(FileNotFoundError, ValueError):
            self._started_at -= float(folder.seconds_file.read_bytes())

    @property
    def spent(self) -> float:
        return time.monotonic() - self._started_at

    @property
    def left(self) -> float:
        return max(0.0, self.total - self.spent)

    def save(self, every: float = 0) -> None:
        """Store the time spent, unless that was done in the last `every` seconds."""
        if time.monotonic() - self._saved_at >= every:
            self._saved_at = time.monotonic()
            self._folder.write(self._folder.seconds_file, f"{self.spent:.3f}\n")
