"""The contract between a family's features and the trainer."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from privtune.models.examples import Examples, Floats, Indices


class Encoder(Protocol):
    """Preprocessing that was fitted on the training split."""

    @property
    def shape(self) -> tuple[int, ...]:
        """Of the input for one image."""

    def encode(self, examples: Examples) -> tuple[Floats, Indices]:
        """Return the distinct inputs `[rows, *shape]`, and each image's row among them."""


class Features(Protocol):
    """A choice of inputs. It is hashable: runs with equal `Features` can share a pack."""

    def __hash__(self) -> int: ...

    def lacking(self, examples: Examples) -> str | None:
        """Say what the dataset lacks for these features, and how to supply it."""

    def shape(self, examples: Examples) -> tuple[int, ...]:
        """Return the shape of the input for one image, without fitting anything."""

    def fit(self, examples: Examples) -> Encoder:
        """Fit the preprocessing on the training split."""


@dataclass(frozen=True)
class Split:
    rows: Indices
    """Each image's position in `Inputs.rows`."""
    labels: NDArray[np.int8]


@dataclass(frozen=True, eq=False)
class Inputs:
    """A dataset as one choice of features sees it. Equal images share a row."""

    encoder: Encoder
    rows: Floats
    train: Split
    val: Split
    test: Split


def prepare(features: Features, examples: Examples) -> Inputs:
    """Fit `features` on the training split and apply them to every image."""
    encoder = features.fit(examples)
    rows, row_of = encoder.encode(examples)
    images = map(examples.within, range(3))
    return Inputs(encoder, rows, *(Split(row_of[at], examples.labels[at]) for at in images))
