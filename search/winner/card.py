"""model.json: all of a stored model but its numbers. docs/formats.md describes the folder."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import TypeAdapter, ValidationError

from privtune.core.errors import InputError
from privtune.core.files import read_manifest

FORMAT_VERSION = 1
CARD = "model.json"


@dataclass(frozen=True)
class Card:
    configuration: str
    config: dict[str, Any]
    run: str
    """The id of its record."""
    seed: int
    fold: int
    cut: float
    threshold: float
    metrics: dict[str, float]
    classes: tuple[str, str]
    inputs: list[str]
    """Of `entities`, `confidences`, `pixels` and the names of a dataset's vectors."""
    encoder: dict[str, Any]
    """The part of the preprocessing that is not arrays."""
    entities: list[str]
    scenes: list[str]
    widths: dict[str, int]
    dataset: str
    data: str | None
    """What `--data` named, if it can be found again."""
    fingerprint: str
    synthetic: bool
    provenance: dict[str, Any]

    @classmethod
    def read(cls, folder: Path) -> Self:
        try:
            stored = read_manifest(folder / CARD, "model", FORMAT_VERSION)
            return TypeAdapter(cls).validate_python(stored)
        except ValidationError:
            raise InputError(f"{folder / CARD}: damaged.") from None

    def text(self) -> str:
        header = {"format": "privtune-model", "format_version": FORMAT_VERSION}
        return json.dumps(header | vars(self), indent=1) + "\n"

    @property
    def takes_photos(self) -> bool:
        """Whether it reads more than a table of entities and scenes holds."""
        return not {"entities", "confidences", "scenes"}.issuperset(self.inputs)
