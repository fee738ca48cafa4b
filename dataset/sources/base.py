"""What every source provides."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from privtune.core.errors import InputError
from privtune.dataset.dataset import Dataset

SOURCE_VARIANCE = 10.0
"""What the variances of a source's columns add up to, where sources are balanced. It is about that
of ten tags written as 0 and 1. Stored models with tags rely on it."""

_TAKEN_NAMES = frozenset(
    # Values of the key `input`.
    {"all", "unions", "both", "concat", "scene_tags", "image_tags"}
    # A dataset's tables and provenance, and what else a model reads.
    | {"images", "splits", "regions", "objects", "pixels", "confidences", "photo", "labels"}
    | {
        "boxes",
        "sizes",
        "relations",
        "relation_weights",
        "relation_kinds",
        "reads",
        "has_relations",
    }
    | {"label", "source", "sources", "published", "logit", "node"}
    # The fields of manifest.json and model.json, beside which a source's names are stored.
    | {"format", "format_version", "name", "fingerprint", "synthetic", "classes", "provenance"}
    | {"photos", "vectors", "words", "configuration", "config", "run", "seed", "fold", "folds"}
    | {"cut", "threshold", "metrics", "inputs", "encoder", "widths", "dataset", "data", "files"}
    | {"checksum", "seen", "wanted_recall", "wanted_accuracy", "unsure_range"}
)


class MismatchError(InputError):
    """A dataset's values are not those that a model was trained on. The message is a clause."""


@dataclass(frozen=True)
class Trained:
    """What a model has kept of one source in its training data."""

    names: Sequence[str]
    """Its entities, or the names of its columns, if it has any."""
    width: int | None
    made_by: Any
    """Its entry in the dataset's provenance."""


@dataclass(frozen=True)
class Source(ABC):
    """One kind of input. A new one is a `VectorSource` or a `WordSource`, or of a subclass."""

    holds_text: ClassVar[bool]
    """Whether an image has a list of words of it. Otherwise it has a row of numbers."""

    name: str
    """Its name in the key `input`, in a dataset's folder and in a request to a served model."""
    _: KW_ONLY
    described_as: str | None = None
    """What messages call it, if not by its name."""
    explained_as: str | None = None
    """What an explanation calls it, if not by its name."""
    supplied_by: str | None = None
    """The command that puts it into a dataset, if that is not `data import --source`."""
    remedy: str | None = None
    """What to do with a dataset that lacks it for a trained model, if there is a shorter way."""
    needs_photos: bool = False
    """Whether `extract` alone makes it. A served model then takes a photo in its place."""

    def __post_init__(self) -> None:
        if not re.fullmatch("[a-z][a-z0-9_]*", self.name) or self.name in _TAKEN_NAMES:
            raise InputError(
                f"A source cannot be called {self.name!r}. Its name is lower-case letters, digits "
                "and _, and no word that privtune uses for something else."
            )

    @property
    def singular(self) -> str:
        return self.name.removesuffix("s")

    @property
    def command(self) -> str:
        """What puts it into a dataset."""
        return self.supplied_by or f"`privtune data import --source {self.name}=FILE`"

    @property
    def absence(self) -> str:
        """Why a run is skipped on a dataset without it."""
        return f"the dataset has no {self.described_as or self.name}: use {self.command}"

    @abstractmethod
    def is_in(self, dataset: Dataset) -> bool:
        """Say whether a dataset has this source."""

    def matched(self, dataset: Dataset, trained: Trained) -> Dataset:
        """Return a dataset with this source spelled and ordered as a trained model has it.

        Raises:
            MismatchError: the model cannot read what the dataset has.
        """
        return dataset

    def parts(self, names: Sequence[str]) -> Sequence[str]:
        """Return what gets an attribution, given the words or the columns that a model reads."""
        return names


def extract_with(*options: str) -> str:
    """Return the command that extracts a dataset with these options, for a message."""
    return f"`{' '.join(['privtune extract PHOTOS --labels DATA', *options, '--out DIR'])}`"


def as_the_model_spells(
    names: Sequence[str], known: Sequence[str], key: Callable[[str], str]
) -> list[str]:
    """Replace each unknown name by a `known` one with the same `key` that `names` lack."""
    known_names = set(known)
    unused = {key(name): name for name in sorted(known_names.difference(names))}
    return [name if name in known_names else unused.pop(key(name), name) for name in names]
