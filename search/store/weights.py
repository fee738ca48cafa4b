"""The weights that a search keeps while it is open which configuration wins."""

from collections.abc import Iterable
from pathlib import Path

from privtune.search.spec.loading import Spec
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.scores import Scores

KEPT = 200
"""Configurations. Below these, the ones with the worst means lose their weights."""


def weights_file(folder: SearchFolder, record: Record) -> Path:
    return folder.weights / f"{record.id}.safetensors"


def merit(record: Record, objective: str) -> tuple[float, ...]:
    """Order a configuration's finished runs: by validation, then the earliest seed and fold."""
    return record.metrics()[objective], -record.repeat, -record.seed, -record.fold


def best_run(
    folder: SearchFolder, records: Iterable[Record], ranked: Iterable[str]
) -> Record | None:
    """Return the best run, among those with weights, of the first configuration that has one."""
    kept = [r for r in records if r.status == "finished" and weights_file(folder, r).exists()]
    objective, names = folder.manifest().objective, {record.name for record in kept}
    winner = next((name for name in ranked if name in names), None)
    own = (record for record in kept if record.name == winner)
    return max(own, key=lambda record: merit(record, objective), default=None)


class WeightStore:
    """Holds the best run of each leading configuration."""

    def __init__(self, folder: SearchFolder, spec: Spec, scores: Scores) -> None:
        self._folder, self._spec, self._scores = folder, spec, scores
        self._best: dict[str, Record] = {}

    def offer(self, record: Record, weights: bytes) -> None:
        """Write a run's weights if it is its configuration's best so far."""
        if self._is_best(record):
            self._folder.write(weights_file(self._folder, record), weights)

    def note(self, record: Record) -> None:
        """Take a stored record, and delete the weights that it makes needless."""
        if record.status != "finished" or not weights_file(self._folder, record).exists():
            return
        beaten: Record | None = record
        if self._is_best(record):
            beaten, self._best[record.config_id] = self._best.get(record.config_id), record
        needless = [beaten] if beaten else []
        if len(self._best) > 2 * KEPT:
            ranked = sorted(self._best, key=self._mean, reverse=True)
            needless += map(self._best.pop, ranked[KEPT:])
        for one in needless:
            self._folder.delete(weights_file(self._folder, one))

    def _is_best(self, record: Record) -> bool:
        best, objective = self._best.get(record.config_id), self._spec.objective
        return best is None or merit(record, objective) > merit(best, objective)

    def _mean(self, config_id: str) -> float:
        means = self._scores.mean(config_id)
        return 0 if means is None else float(means[0])
