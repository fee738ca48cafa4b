"""The time that a search has spent on training, over all its calls."""

import math
import time
from contextlib import suppress

from privtune.search.store.folder import SearchFolder


class Clock:
    def __init__(self, folder: SearchFolder, budget: float | None) -> None:
        self._folder, self.budget = folder, budget or math.inf
        self._origin = self._saved = time.monotonic()
        with suppress(FileNotFoundError, ValueError):
            self._origin -= float(folder.clock_file.read_bytes())

    @property
    def spent(self) -> float:
        return time.monotonic() - self._origin

    @property
    def left(self) -> float:
        return max(0.0, self.budget - self.spent)

    def save(self, every: float = 0) -> None:
        """Store the time, unless that was done in the last `every` seconds."""
        if time.monotonic() - self._saved >= every:
            self._saved = time.monotonic()
            self._folder.write(self._folder.clock_file, f"{self.spent:.3f}\n")
