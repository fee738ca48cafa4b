"""The contract between a family's features and the trainer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.assignments import TEST, TRAIN, VAL
from privtune.dataset.sources import SOURCES
from privtune.dataset.sources.base import extract_with
from privtune.dataset.target import Target
from privtune.models.inputs.examples import Backbone, Examples, Indices
from privtune.models.inputs.tables import SparseTable, Table, dense_if_small

Normalization = Literal["none", "zscore", "pooled"]
LayOut = Callable[[Table], tuple[Table, ...]]
State = dict[str, Any]
"""What an encoder learnt, by name: arrays, and values that JSON holds."""

_SUPPLIED_BY = {
    "confidences": f"{extract_with()} or a confidence column in `data import --entities`",
    "boxes": f"{extract_with()}, or an export or a table with boxes in `data import --entities`",
    "relations": "`privtune data import --relations FILE`",
    "person category": extract_with("--detector yolov8x"),
    "region features": extract_with("--with regions"),
    "pixels": extract_with("--with pixels"),
    "pixels with a scene model": extract_with("--with pixels"),
    "pixels with a region model": extract_with("--with pixels,regions"),
    "pixels with an image model": extract_with("--with pixels,image"),
}


def needs(what: str) -> str:
    """Return the reason for a run that lacks a source or something else, and what supplies it."""
    if what in SOURCES:
        return SOURCES[what].absence
    return f"the dataset has no {what}: use {_SUPPLIED_BY[what]}"


class Rows(Protocol):
    """Inputs by position: an array, or something that loads them when they are asked for."""

    def __getitem__(self, rows: Indices, /) -> NDArray[Any] | tuple[NDArray[Any], ...]:
        """Return the argument, or the arguments, of the module."""


class Encoder(Protocol):
    """Preprocessing that was fitted on the training split."""

    def encode(self, examples: Examples) -> tuple[Rows, Indices]:
        """Return the distinct inputs, and each image's row among them."""

    def state(self) -> State:
        """Return what `Features.restore` needs. Stored models rely on its names."""


@dataclass(frozen=True)
class Features(ABC):
    """A choice of inputs. Runs with equal `Features` can share a pack."""

    reads_entities: ClassVar[bool] = False

    @property
    def vectors(self) -> tuple[str, ...]:
        """The names of the dataset's vectors that the model reads."""
        return ()

    @property
    def words(self) -> tuple[str, ...]:
        """The names of the sources of words that the model reads."""
        return ()

    @property
    def backbones(self) -> tuple[str, ...]:
        """The vectors whose pretrained networks it fine-tunes."""
        return ()

    @property
    def reads_pixels(self) -> bool:
        return bool(self.backbones)

    def stored_share(self, examples: Examples) -> float:
        """Estimate the memory that the inputs take, as a share of a dense table of them."""
        return 1

    @abstractmethod
    def lacking(self, examples: Examples) -> str | None:
        """Say what the dataset lacks for these features, and how to supply it."""

    @abstractmethod
    def fit(self, examples: Examples) -> Encoder:
        """Fit the preprocessing on the training split."""

    @abstractmethod
    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> Encoder:
        """Return the encoder that gave `state`."""


class Reading(NamedTuple):
    """What a run reads. Runs with equal ones share their preprocessing and their `Inputs`."""

    features: Features
    min_confidence: float | None
    fold: int

    def select(self, examples: Examples) -> Examples:
        """Return the examples to fit `features` on."""
        return examples.in_fold(self.fold).above(self.min_confidence)


@dataclass(frozen=True)
class Split:
    """The training, validation or test images."""

    rows: Indices
    """Each image's position in `Inputs.rows`."""
    labels: NDArray[np.int8]
    groups: NDArray[np.int32] | None = None


@dataclass(frozen=True, eq=False)
class Inputs:
    """A dataset as one choice of features sees it. Equal images may share a row."""

    encoder: Encoder
    rows: Rows
    train: Split
    val: Split
    test: Split
    target: Target
    _tables: dict[LayOut, tuple[Table, ...]] = field(default_factory=dict)

    def laid_out(self, lay_out: LayOut) -> tuple[Table, ...]:
        """Return `lay_out(rows)`, which is made once and then travels with the inputs."""
        assert isinstance(self.rows, np.ndarray | SparseTable), "packed inputs are in memory"
        if lay_out not in self._tables:
            self._tables[lay_out] = tuple(map(dense_if_small, lay_out(self.rows)))
        return self._tables[lay_out]


def prepare(features: Features, examples: Examples) -> Inputs:
    """Fit `features` on the training split and apply them to every image."""
    encoder = features.fit(examples)
    rows, row_of = encoder.encode(examples)

    def split(which: int) -> Split:
        images = examples.within(which)
        groups = None if examples.groups is None else examples.groups[images]
        return Split(row_of[images], examples.labels[images], groups)

    assert examples.target, "only labelled images are trained on"
    return Inputs(encoder, rows, split(TRAIN), split(VAL), split(TEST), examples.target)
