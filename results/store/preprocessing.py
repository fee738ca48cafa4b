"""The fitted preprocessing of a search's runs, with which their models need no dataset."""

import hashlib
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Features
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record

_JSON = "json"
"""The tensor of bytes that holds what is no array."""


@dataclass(frozen=True, eq=False)
class Preprocessing:
    """What an encoder has learnt from the training images."""

    arrays: dict[str, NDArray[Any]]
    values: dict[str, Any]
    """The rest of its state, such as which entities it uses."""
    sources: list[str]
    """What a joint encoder reads, which with `input: all` depends on the dataset."""

    @classmethod
    def fit(cls, features: Features, examples: Examples) -> Self:
        encoder = features.fit(examples)
        state = encoder.state()
        arrays = {
            name: np.array(value, order="C")
            for name, value in state.items()
            if isinstance(value, np.ndarray)
        }
        values = {name: value for name, value in state.items() if name not in arrays}
        return cls(arrays, values, list(getattr(encoder, "columns", ())))

    @classmethod
    def read(cls, folder: SearchFolder, record: Record) -> Self | None:
        """Return a run's preprocessing, or None if the folder does not have it whole."""
        if record.preprocessing is None or not _file(folder, record.preprocessing).is_file():
            return None
        content = _file(folder, record.preprocessing).read_bytes()
        if _name_of(content) != record.preprocessing:
            return None
        arrays = safetensors.numpy.load(content)
        others = json.loads(arrays.pop(_JSON).tobytes())
        return cls(arrays, others["values"], others["sources"])

    def write(self, folder: SearchFolder) -> str:
        """Store it under a hash of its content, which many runs share. Return that name."""
        others = json.dumps({"values": self.values, "sources": self.sources}).encode()
        content = safetensors.numpy.save(self.arrays | {_JSON: np.frombuffer(others, np.uint8)})
        name = _name_of(content)
        folder.write(_file(folder, name), content)
        return name


def _name_of(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _file(folder: SearchFolder, name: str) -> Path:
    return folder.preprocessing / f"{name}.safetensors"
