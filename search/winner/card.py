"""model.json, which describes a stored model. docs/formats.md lists the files beside it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from privtune.core.errors import InputError
from privtune.core.files import read_manifest

FORMAT_VERSION = 1
CARD_FILE = "model.json"
WEIGHTS_FILE = "weights.safetensors"
PREPROCESSING_FILE = "preprocessing.safetensors"


@dataclass(frozen=True)
class ModelCard:
    """Everything about a stored model except its arrays. The fields' names are stored."""

    configuration: str
    config: dict[str, Any]
    run: str
    """The id of the run's record."""
    seed: int
    fold: int
    cut: float
    """The logit threshold: an image is positive if its margin is above this."""
    threshold: float
    """The same threshold as a probability."""
    metrics: dict[str, float]
    classes: tuple[str, str]
    """The negative class and the positive class."""
    inputs: list[str]
    """What the model reads: `entities`, `confidences`, `pixels` or a dataset's vectors by name."""
    encoder: dict[str, Any]
    """The part of the preprocessing that is not arrays."""
    entities: list[str]
    scenes: list[str]
    widths: dict[str, int]
    """The length of each vector that the model reads."""
    dataset: str
    data: str | None
    """What `--data` named, if it can be found again."""
    fingerprint: str
    synthetic: bool
    provenance: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = read_manifest(folder / CARD_FILE, "model", FORMAT_VERSION)
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError:
            raise InputError(f"{folder / CARD_FILE}: damaged.") from None

    def to_json(self) -> str:
        header = {"format": "privtune-model", "format_version": FORMAT_VERSION}
        return json.dumps(header | vars(self), indent=1) + "\n"

    @property
    def takes_photos(self) -> bool:
        """Whether the model needs photos, because it reads more than entities and scenes."""
        return not {"entities", "confidences", "scenes"}.issuperset(self.inputs)
