"""What several configurations together say of the variance among seeds."""

import numpy as np

from privtune.dataset.measures import Floats
from privtune.dataset.paired import Variance


class SeedPool:
    """The scores of configurations with the same seeds, of which there are at least two."""

    def __init__(self, seeds: int) -> None:
        self._rows = 0
        self._squares = 0.0
        self._squared_squares = 0.0
        self._sums = np.zeros(seeds)

    def add(self, scores: Floats) -> None:
        deviations = scores - scores.mean()
        self._rows += 1
        squares = float(deviations @ deviations)
        self._squares += squares
        self._squared_squares += squares**2
        self._sums += deviations

    def variance_of_gaps(self, sides: int = 2) -> Variance | None:
        """Return the variance of one seed's gap, or None if the pool has too few rows to tell.

        Args:
            sides: how many of the two models that are compared depend on their seed.
        """
        if self._rows < 2:
            return None
        # What a seed does to all rows alike cancels in a gap.
        squares = max(0.0, self._squares - float(self._sums @ self._sums) / self._rows)
        seeds = len(self._sums)
        freedom = (self._rows - 1) * (seeds - 1)
        variance = sides * squares / freedom * self._unevenness()
        # An erratic row whose few seeds happen to agree must not pass for as steady as the many
        # others. So the pool counts for no more rows than there are seeds to give such a row away.
        return Variance(variance, min(freedom, seeds * (seeds - 1)))

    def _unevenness(self) -> float:
        """Return the factor by which the variance grows if the rows that scatter most weigh most.

        It is 1 if they differ only as much as chance lets equal variances do.
        """
        if not self._squares:
            return 1
        by_chance = 1 + 2 / (len(self._sums) - 1)
        return max(1, self._rows * self._squared_squares / self._squares**2 / by_chance)
