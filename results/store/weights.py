"""The files of weights in a search folder, and which run of a configuration is its model."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from privtune.results.store.folder import SearchFolder
from privtune.results.store.objectives import direction
from privtune.results.store.records import Record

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
    return max(candidates, key=lambda record: rank_key(record, objective), default=None)


def with_checksum(weights: bytes) -> bytes:
    """Return the content of a safetensors file with a checksum of its tensors in its metadata."""
    # The library could only do this by way of two more copies of what may be gigabytes.
    header, tensors = _split(weights)
    header[_METADATA] = {_CHECKSUM: _checksum(header, tensors)}
    text = json.dumps(header, sort_keys=True, separators=(",", ":")).encode()
    text += b" " * (-len(text) % _LENGTH_BYTES)
    return b"".join([len(text).to_bytes(_LENGTH_BYTES, "little"), text, tensors])


def matches_checksum(weights: bytes) -> bool | None:
    """Say whether weights are as they were written, or None if they have no checksum."""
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


def rank_key(record: Record, objective: str) -> tuple[float, ...]:
    """Order a configuration's finished runs by validation, and then the earliest seed and fold."""
    score = direction(objective) * record.measures()[objective]
    return score, -record.repeat, -record.seed, -record.fold
