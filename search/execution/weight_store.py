"""The weights that a search keeps while it is not yet known which configuration wins."""

import math
from collections import Counter

from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record
from privtune.results.store.weights import rank_key, weights_file, with_checksum
from privtune.search.planning.scores import Scores

CONFIGURATIONS_KEPT = 200
"""How many of the leading configurations are sure to keep their weights."""


class WeightStore:
    """Keeps the weights of the best run of each leading configuration, and deletes the others.

    The weights that an earlier spec has left stay, so that going back to it finds its model.
    """

    def __init__(self, folder: SearchFolder, objective: str, scores: Scores) -> None:
        self._folder = folder
        self._objective = objective
        self._scores = scores
        self._changed_at = folder.history().changed_at
        self._best: dict[str, Record] = {}
        self._finished_runs: Counter[str] = Counter()

    def write_if_best(self, record: Record, weights: bytes) -> None:
        """Write a run's weights if it is its configuration's best run so far."""
        if self._is_best(record):
            self._folder.write(weights_file(self._folder, record), with_checksum(weights))

    def delete_superseded(self, record: Record) -> None:
        """Take note of a stored run, and delete the weights that are no longer needed."""
        if record.status != "finished":
            return
        if not record.repeat:
            self._finished_runs[record.config_id] += 1
        if not weights_file(self._folder, record).exists():
            return
        if not self._is_best(record):
            self._delete(record)
            return

        if record.config_id in self._best:
            self._delete(self._best[record.config_id])
        self._best[record.config_id] = record

        # Waiting for three times the number makes the cost of sorting negligible.
        if len(self._best) > 3 * CONFIGURATIONS_KEPT:
            for config_id in self._best.keys() - self._leaders():
                self._delete(self._best.pop(config_id))

    def _leaders(self) -> set[str]:
        """Return those that lead the summary now, and those that may once they have all seeds."""
        by_mean = sorted(self._best, key=self._mean, reverse=True)
        as_in_summary = sorted(by_mean, key=self._finished_runs.__getitem__, reverse=True)
        return {*by_mean[:CONFIGURATIONS_KEPT], *as_in_summary[:CONFIGURATIONS_KEPT]}

    def _is_best(self, record: Record) -> bool:
        best = self._best.get(record.config_id)
        if best is None:
            return True
        return rank_key(record, self._objective) > rank_key(best, self._objective)

    def _mean(self, config_id: str) -> float:
        means = self._scores.mean(config_id)
        return -math.inf if means is None else float(means[0])

    def _delete(self, record: Record) -> None:
        if record.finished_at >= self._changed_at:
            self._folder.delete(weights_file(self._folder, record))
