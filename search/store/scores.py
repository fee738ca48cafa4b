"""What the driver remembers of the runs that have ended: only enough to choose the next ones."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privtune.search.spec.loading import Spec
from privtune.search.spec.objectives import PARAMETERS
from privtune.search.store.records import Record, Status


@dataclass(frozen=True)
class Leader:
    """The configuration with the best mean objective."""

    name: str
    mean: float
    seeds: int
    """How many seeds the mean is over."""


class Scores:
    """Objectives by configuration and seed. `parameters` is negated, so that more is better.

    Attributes:
        statuses: by the id of a run.
        pruned: the ids of the configurations with a pruned run.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._runs: dict[str, dict[tuple[int, int], list[float]]] = defaultdict(dict)
        self.statuses: dict[str, Status] = {}
        self.pruned: set[str] = set()
        self.leader: Leader | None = None

    def add(self, record: Record) -> None:
        self.statuses[record.id] = record.status
        if record.status == "pruned":
            self.pruned.add(record.config_id)
        if record.status != "finished" or record.repeat:
            return
        values = record.metrics() | {PARAMETERS: -(record.parameters or 0)}
        runs = self._runs[record.config_id]
        runs[record.seed, record.fold] = [values[name] for name in self._spec.objectives]
        mean = sum(run[0] for run in runs.values()) / len(runs)
        best, seeds = self.leader, len(runs) // self._spec.folds
        # A mean over more seeds comes first: one lucky seed would lead otherwise.
        if seeds and (best is None or (seeds, mean) > (best.seeds, best.mean)):
            self.leader = Leader(record.name, mean, seeds)

    def mean(self, config_id: str) -> NDArray[np.float64] | None:
        """Return `[objectives]` over the finished runs, if there are any."""
        runs = self._runs.get(config_id)
        return np.mean([runs[at] for at in sorted(runs)], axis=0) if runs else None

    def by_seed(self, config_id: str, seeds: int) -> NDArray[np.float64]:
        """Return `[seeds, objectives]`, each a mean over the folds, or NaN if one is missing."""
        spec, runs = self._spec, self._runs.get(config_id, {})
        missing = [np.nan] * len(spec.objectives)
        cells = [[runs.get((s, f), missing) for f in range(spec.folds)] for s in spec.seeds[:seeds]]
        return np.asarray(np.mean(cells, axis=1))
