"""The weights that a search keeps while it is not yet known which configuration wins."""

import hashlib
import json
import math
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from privtune.search.spec.objectives import direction
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.scores import Scores

CONFIGURATIONS_KEPT = 200
"""How many of the leading configurations are sure to keep their weights."""

_LENGTH_BYTES = 8
"""A safetensors file starts with the length of its header, and aligns its tensors, in so many."""
_METADATA = "__metadata__"
_CHECKSUM = "sha256"


def weights_file(folder: SearchFolder, record: Record) -> Path:
    return folder.weights / f"{record.id}.safetensors"


def best_run(
    folder: SearchFolder, records: Iterable[Record], ranked: Iterable[str]
) -> Record | None:
    """Return the best run of the highest ranked configuration that has a finished run.

    Whether the run still has its weights plays no part, so that losing them changes no winner.

    Args:
        ranked: the names of the configurations, the best first.
    """
    finished = [record for record in records if record.status == "finished"]
    names = {record.name for record in finished}
    winner = next((name for name in ranked if name in names), None)

    objective = folder.manifest().objective
    candidates = (record for record in finished if record.name == winner)
    return max(candidates, key=lambda record: _rank_key(record, objective), default=None)


def with_checksum(weights: bytes) -> bytes:
    """Return the content of a safetensors file with a checksum of its tensors in its metadata."""
    # The library could only do this by way of two more copies of what may be gigabytes.
    header, tensors = _split(weights)
    header[_METADATA] = {_CHECKSUM: _checksum(header, tensors)}
    text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return b"".join([len(text).to_bytes(_LENGTH_BYTES, "little"), text, tensors])


def matches_checksum(weights: bytes) -> bool | None:
    """Say whether weights are as they were written, or None if they have no checksum.

    Those of a search of format version 1 have none.
    """
    try:
        header, tensors = _split(weights)
        if _METADATA not in header:
            return None
        return bool(header[_METADATA] == {_CHECKSUM: _checksum(header, tensors)})
    except (ValueError, TypeError):
        return False


def _split(weights: bytes) -> tuple[dict[str, Any], memoryview]:
    """Return the two parts of a safetensors file: its JSON header, and its tensors' bytes."""
    header_end = _LENGTH_BYTES + int.from_bytes(weights[:_LENGTH_BYTES], "little")
    header = dict(json.loads(weights[_LENGTH_BYTES:header_end]))
    return header, memoryview(weights)[header_end:]


def _checksum(header: dict[str, Any], tensors: memoryview) -> str:
    layout = {name: place for name, place in header.items() if name != _METADATA}
    digest = hashlib.sha256(json.dumps(layout, sort_keys=True).encode())
    digest.update(tensors)
    return digest.hexdigest()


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
        return _rank_key(record, self._objective) > _rank_key(best, self._objective)

    def _mean(self, config_id: str) -> float:
        means = self._scores.mean(config_id)
        return -math.inf if means is None else float(means[0])

    def _delete(self, record: Record) -> None:
        if record.finished_at >= self._changed_at:
            self._folder.delete(weights_file(self._folder, record))


def _rank_key(record: Record, objective: str) -> tuple[float, ...]:
    """Order a configuration's finished runs by validation, and then the earliest seed and fold."""
    score = direction(objective) * record.metrics()[objective]
    return score, -record.repeat, -record.seed, -record.fold
