"""The mean and the spread of one configuration's runs.

The planner, the summary table and MLflow all take their means from here, so they always agree.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from privtune.results.store.objectives import PARAMETERS
from privtune.results.store.records import Record, measure_columns


class ConfigurationResults:
    """The results of the runs of one configuration.

    Only finished runs are averaged. The repeats of a seed are left out of the means and the
    counts, because they would pass for evidence that the configuration has no spread.
    """

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self._names: list[str] = []
        """What each run's values are. An earlier run may lack the last of them."""
        self._values: dict[tuple[int, int], NDArray[np.float64]] = {}
        self._counts: Counter[str] = Counter()
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        """Take a run that this object has not seen before."""
        if record.repeat:
            return
        self._counts[record.status] += 1
        self._counts["collapsed"] += record.collapsed
        if record.status == "finished":
            known = record.measures() | {PARAMETERS: record.parameters or 0}
            self._names = list(dict.fromkeys([*self._names, *known]))
            values = [known.get(name, np.nan) for name in self._names]
            self._values[record.seed, record.fold] = np.array(values, float)

    @property
    def finished(self) -> int:
        """How many runs the means are over."""
        return len(self._values)

    def mean(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Return the mean of each named measure, or NaN if a run lacks it or none has finished."""
        if not self.finished:
            return np.full(len(names), np.nan)
        # `np.mean` adds in another order. Its last bit would swap tied rows of stored summaries.
        totals = np.add.reduceat(self._table(names), [0])[0]
        return np.asarray(totals / self.finished)

    def std(self, names: Sequence[str]) -> NDArray[np.float64]:
        """Return the sample deviation of each named measure, or NaN with fewer than two runs."""
        if self.finished < 2:
            return np.full(len(names), np.nan)
        table = self._table(names)
        # Taking the first run off makes the deviation of equal runs exactly 0.
        return np.asarray((table - table[0]).std(axis=0, ddof=1))

    def by_seed(
        self, names: Sequence[str], seeds: Sequence[int], folds: int
    ) -> NDArray[np.float64]:
        """Return `[seeds, names]`: each seed's mean over its folds, or NaN if one is missing."""
        table = np.full((len(seeds), folds, len(names)), np.nan)
        for row, seed in enumerate(seeds):
            for fold in range(folds):
                if (seed, fold) in self._values:
                    table[row, fold] = self._row((seed, fold), names)
        return np.asarray(table.mean(axis=1))

    def counts(self) -> dict[str, int]:
        """Return the summary's columns `n`, `pruned`, `failed` and `collapsed`."""
        others = {name: self._counts[name] for name in ("pruned", "failed", "collapsed")}
        return {"n": self.finished, **others}

    def moments(self, named: Sequence[str] = ()) -> dict[str, float]:
        """Return the summary's columns `MEASURE_mean` and `MEASURE_std`, with NaN where unknown."""
        names = measure_columns(named)
        columns = {}
        for name, mean, std in zip(names, self.mean(names), self.std(names), strict=True):
            columns[f"{name}_mean"] = float(mean)
            columns[f"{name}_std"] = float(std)
        return columns

    def _table(self, names: Sequence[str]) -> NDArray[np.float64]:
        # Sorted, so that the rounding of a mean does not depend on which run ended first.
        return np.array([self._row(run, names) for run in sorted(self._values)])

    def _row(self, run: tuple[int, int], names: Sequence[str]) -> list[float]:
        values = dict(zip(self._names, self._values[run].tolist(), strict=False))
        return [values.get(name, np.nan) for name in names]
