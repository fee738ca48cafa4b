"""Features that are a plain vector for each image: logits, an embedding, or only a key."""

from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Self

import numpy as np

from privtune.dataset.assignments import TRAIN
from privtune.dataset.sources import VectorSource
from privtune.models.inputs.examples import Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import Features, Normalization, State, needs
from privtune.models.randomness import float_keys


@dataclass(frozen=True)
class LogitFeatures(Features):
    """The logits of some classifiers side by side or, with `tags`, a 1 for each one's highest."""

    names: tuple[str, ...] = ("scenes",)
    normalize: Normalization = "none"
    tags: int | None = None

    @property
    def vectors(self) -> tuple[str, ...]:
        return self.names

    def lacking(self, examples: Examples) -> str | None:
        for name in self.names:
            if name not in examples.vectors:
                return needs(name)
        return None

    def width(self, examples: Examples) -> int:
        return sum(examples.vectors[name].shape[1] for name in self.names)

    def fit(self, examples: Examples) -> "LogitEncoder":
        shift = np.zeros(self.width(examples))
        scale = np.ones(self.width(examples))
        if self.normalize != "none":
            training = self.raw(examples)[examples.within(TRAIN)]
            axis = 0 if self.normalize == "zscore" else None
            deviation = training.std(axis, np.float64)
            shift[:] = training.mean(axis, np.float64)
            scale[:] = np.where(deviation > 0, deviation, 1)
        widths = [examples.vectors[name].shape[1] for name in self.names]
        return LogitEncoder(self, shift.astype(np.float32), scale.astype(np.float32), widths)

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "LogitEncoder":
        shift = state["logit_shift"]
        widths = state["logit_widths"] if len(self.names) > 1 else [len(shift)]
        return LogitEncoder(self, shift, state["logit_scale"], widths)

    def raw(self, examples: Examples) -> Floats:
        """Return `[images, width]`, before any normalisation."""
        parts = [examples.vectors[name] for name in self.names]
        return np.hstack([_top_tags(part, self.tags) if self.tags else part for part in parts])


@dataclass(frozen=True, eq=False)
class LogitEncoder:
    features: LogitFeatures
    shift: Floats
    scale: Floats
    widths: list[int]
    """The number of logits of each of `features.names`."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shift.shape

    @property
    def columns(self) -> dict[str, slice]:
        bounds = pairwise(accumulate(self.widths, initial=0))
        return {name: slice(*own) for name, own in zip(self.features.names, bounds, strict=True)}

    def empty_image(self) -> Floats:
        """Return zeros. Those are the average logits, if each column has been z-scored."""
        return np.zeros(self.shape, np.float32)

    def encode(self, examples: Examples) -> tuple[Floats, Indices]:
        rows = (self.features.raw(examples) - self.shift) / self.scale
        return rows, np.arange(len(rows))

    def state(self) -> State:
        widths = {"logit_widths": self.widths} if len(self.widths) > 1 else {}
        return {"logit_shift": self.shift, "logit_scale": self.scale, **widths}


@dataclass(frozen=True)
class VectorFeatures(Features):
    """One of the dataset's vectors, as its source fits and encodes it."""

    source: VectorSource

    @property
    def vectors(self) -> tuple[str, ...]:
        return (self.source.name,)

    def lacking(self, examples: Examples) -> str | None:
        return None if self.source.name in examples.vectors else self.source.absence

    def width(self, examples: Examples) -> int:
        return int(examples.vectors[self.source.name].shape[1])

    def fit(self, examples: Examples) -> "VectorEncoder":
        training = examples.vectors[self.source.name][examples.within(TRAIN)]
        shift, scale = (np.asarray(one, np.float32) for one in self.source.fit(training))
        return VectorEncoder(self.source, shift, scale)

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "VectorEncoder":
        name = self.source.name
        return VectorEncoder(self.source, state[f"{name}_shift"], state[f"{name}_scale"])


@dataclass(frozen=True, eq=False)
class VectorEncoder:
    source: VectorSource
    shift: Floats
    scale: Floats

    @property
    def shape(self) -> tuple[int, ...]:
        return self.shift.shape

    @property
    def columns(self) -> dict[str, slice]:
        return {self.source.name: slice(0, len(self.shift))}

    def empty_image(self) -> Floats:
        """Return the row of a neutral vector, such as the training images' average."""
        return np.zeros(self.shape, np.float32)

    def encode(self, examples: Examples) -> tuple[Floats, Indices]:
        rows = self.source.encode(examples.vectors[self.source.name], self.shift, self.scale)
        return np.asarray(rows, np.float32), np.arange(len(rows))

    def state(self) -> State:
        return {f"{self.source.name}_shift": self.shift, f"{self.source.name}_scale": self.scale}


@dataclass(frozen=True)
class UnfittedFeatures(Features):
    """Features with nothing to learn, which are their own encoder."""

    @abstractmethod
    def encode(self, examples: Examples) -> tuple[Floats, Indices]: ...

    def fit(self, examples: Examples) -> Self:
        return self

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> Self:
        return self

    def state(self) -> State:
        return {}


@dataclass(frozen=True)
class KeyFeatures(UnfittedFeatures):
    """Nothing about an image but a key, from which a model can draw numbers for it."""

    shape = (1,)

    def lacking(self, examples: Examples) -> None:
        return None

    def encode(self, examples: Examples) -> tuple[Floats, Indices]:
        return float_keys(len(examples.labels))[:, None], np.arange(len(examples.labels))


def _top_tags(logits: Floats, count: int) -> Floats:
    """Return `[images, classes]`: 1 for each image's `count` highest logits, and else 0."""
    tags = np.zeros_like(logits)
    np.put_along_axis(tags, np.argsort(-logits, kind="stable")[:, :count], 1, axis=1)
    return tags
