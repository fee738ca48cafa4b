"""The objectives of the runs that have ended, which is all that the planner needs of them."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privtune.results.store.means import ConfigurationResults
from privtune.results.store.objectives import PARAMETERS, direction
from privtune.results.store.records import Record, Status
from privtune.search.spec.definition import Spec


@dataclass(frozen=True)
class Leader:
    """The configuration with the best mean objective so far."""

    name: str
    mean: float
    seeds: int
    """How many seeds the mean is over."""


class Scores:
    """The objectives by configuration and seed.

    The loss and `parameters` are negated, so that more is better on every objective.

    Attributes:
        statuses: how each run ended, by the run's id.
        pruned: the ids of the configurations with a pruned run.
    """

    def __init__(self, spec: Spec) -> None:
        self._spec = spec
        self._signs = np.array([direction(name) for name in spec.objectives])
        self._results: dict[str, ConfigurationResults] = defaultdict(ConfigurationResults)
        self._leader: Leader | None = None
        self._leaders_rank = (0, 0.0, 0.0)
        self._new_contenders: dict[str, str] = {}
        self.statuses: dict[str, Status] = {}
        self.pruned: set[str] = set()

    def add(self, record: Record) -> None:
        self.statuses[record.id] = record.status
        self._results[record.config_id].add(record)
        if record.status == "pruned":
            self.pruned.add(record.config_id)
        elif record.status == "finished":
            self._new_contenders[record.config_id] = record.name

    def mean(self, config_id: str) -> NDArray[np.float64] | None:
        """Return `[objectives]`, the means over the finished runs, if there are any."""
        results = self._results[config_id]
        if not results.finished:
            return None
        return np.asarray(self._signs * results.mean(self._spec.objectives))

    def by_seed(self, config_id: str, seeds: int) -> NDArray[np.float64]:
        """Return `[seeds, objectives]` for the first seeds, with NaN where a run is missing."""
        spec = self._spec
        table = self._results[config_id].by_seed(spec.objectives, spec.seeds[:seeds], spec.folds)
        return np.asarray(self._signs * table)

    def leader(self) -> Leader | None:
        """Return the best configuration among those with the most seeds.

        More seeds come before a better mean, because one lucky seed would lead otherwise. On a
        tie, the smaller model leads, as it does in the summary.
        """
        for config_id, name in self._new_contenders.items():
            means = self.mean(config_id)
            seeds = self._results[config_id].finished // self._spec.folds
            if means is None or seeds == 0:
                continue
            (parameters,) = self._results[config_id].mean([PARAMETERS])
            rank = (seeds, means[0], -parameters)
            if rank > self._leaders_rank:
                self._leaders_rank = rank
                self._leader = Leader(name, float(self._signs[0] * means[0]), seeds)
        self._new_contenders.clear()
        return self._leader
