"""The weights that a search keeps while it is not yet known which configuration wins."""

import math
from collections.abc import Iterable
from pathlib import Path

from privtune.search.spec.objectives import direction
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.scores import Scores

CONFIGURATIONS_KEPT = 200
"""How many of the leading configurations are sure to keep their weights."""


def weights_file(folder: SearchFolder, record: Record) -> Path:
    return folder.weights / f"{record.id}.safetensors"


def best_run(
    folder: SearchFolder, records: Iterable[Record], ranked: Iterable[str]
) -> Record | None:
    """Return the best run with weights of the highest ranked configuration that has one.

    Args:
        ranked: the names of the configurations, the best first.
    """
    finished = (record for record in records if record.status == "finished")
    with_weights = [record for record in finished if weights_file(folder, record).exists()]
    names = {record.name for record in with_weights}
    winner = next((name for name in ranked if name in names), None)

    objective = folder.manifest().objective
    candidates = (record for record in with_weights if record.name == winner)
    return max(candidates, key=lambda record: _rank_key(record, objective), default=None)


class WeightStore:
    """Keeps the weights of the best run of each leading configuration, and deletes the others."""

    def __init__(self, folder: SearchFolder, objective: str, scores: Scores) -> None:
        self._folder = folder
        self._objective = objective
        self._scores = scores
        self._best: dict[str, Record] = {}

    def write_if_best(self, record: Record, weights: bytes) -> None:
        """Write a run's weights if it is its configuration's best run so far."""
        if self._is_best(record):
            self._folder.write(weights_file(self._folder, record), weights)

    def delete_superseded(self, record: Record) -> None:
        """Take note of a stored run, and delete the weights that are no longer needed."""
        if record.status != "finished" or not weights_file(self._folder, record).exists():
            return
        if not self._is_best(record):
            self._delete(record)
            return

        if record.config_id in self._best:
            self._delete(self._best[record.config_id])
        self._best[record.config_id] = record

        # Waiting for twice the number makes the cost of sorting negligible.
        if len(self._best) > 2 * CONFIGURATIONS_KEPT:
            ranked = sorted(self._best, key=self._rank, reverse=True)
            for config_id in ranked[CONFIGURATIONS_KEPT:]:
                self._delete(self._best.pop(config_id))

    def _is_best(self, record: Record) -> bool:
        best = self._best.get(record.config_id)
        if best is None:
            return True
        return _rank_key(record, self._objective) > _rank_key(best, self._objective)

    def _rank(self, config_id: str) -> float:
        means = self._scores.mean(config_id)
        return -math.inf if means is None else float(means[0])

    def _delete(self, record: Record) -> None:
        self._folder.delete(weights_file(self._folder, record))


def _rank_key(record: Record, objective: str) -> tuple[float, ...]:
    """Order a configuration's finished runs by validation, and then the earliest seed and fold."""
    score = direction(objective) * record.metrics()[objective]
    return score, -record.repeat, -record.seed, -record.fold
