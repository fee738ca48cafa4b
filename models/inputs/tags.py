"""Tags or other words, as a column for each word of the training split."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from privtune.dataset.assignments import TRAIN
from privtune.dataset.sources import WordSource
from privtune.dataset.sources.base import SOURCE_VARIANCE
from privtune.models.inputs.examples import Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import Features, State
from privtune.models.inputs.tables import SparseTable, stored_floats

SQUARED_LENGTH = 2 * SOURCE_VARIANCE
"""Of a weighted row. Tags spread their variance over many rare columns, so a penalty on the weights
holds them back more than other sources. Stored models rely on this number."""

_COUNTS: WeakKeyDictionary[Examples, dict[str, Indices]] = WeakKeyDictionary()
"""Planning asks for the width once for each run, which must not read all tags each time."""


@dataclass(frozen=True)
class TagFeatures(Features):
    """A row has each word's weight, such as its TF-IDF, or if `binary` a 1. Other words have 0."""

    source: WordSource
    binary: bool = False

    @property
    def words(self) -> tuple[str, ...]:
        return (self.source.name,)

    def lacking(self, examples: Examples) -> str | None:
        source = self.source
        if source.name not in examples.words:
            return source.absence
        if not self.width(examples) and len(examples.within(TRAIN)):
            return (
                f"the dataset has no {source.singular} that is on {source.min_images} training "
                f"images: use more {source.name} in {source.command}"
            )
        return None

    def width(self, examples: Examples) -> int:
        return int(np.count_nonzero(self._training_images(examples) >= self.source.min_images))

    def stored_share(self, examples: Examples) -> float:
        width = max(1, self.width(examples))
        tagging = examples.words.get(self.source.name)
        entries = len(tagging.tag) if tagging else 0
        return stored_floats(width, entries / len(examples.labels)) / width

    def fit(self, examples: Examples) -> "TagEncoder":
        source = self.source
        names = examples.words[source.name].names
        counts = self._training_images(examples)
        kept = sorted(np.flatnonzero(counts >= source.min_images).tolist(), key=names.__getitem__)
        weights = None if self.binary else source.fit(counts[kept], len(examples.within(TRAIN)))
        return TagEncoder(source, [names[tag] for tag in kept], weights)

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "TagEncoder":
        source = self.source
        return TagEncoder(source, state[source.name], state.get(f"{source.singular}_weights"))

    def _training_images(self, examples: Examples) -> Indices:
        """Return the number of training images with each of the source's words."""
        tagging = examples.words.get(self.source.name)
        if tagging is None:
            return np.empty(0, np.int64)
        counts = _COUNTS.setdefault(examples, {})
        if self.source.name not in counts:
            training = tagging.tag[examples.splits[tagging.image] == TRAIN]
            counts[self.source.name] = np.bincount(training, minlength=len(tagging.names))
        return counts[self.source.name]


@dataclass(frozen=True, eq=False)
class TagEncoder:
    source: WordSource
    tags: list[str]
    weights: Floats | None
    """Each word's weight, or None for binary rows."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.tags),)

    @property
    def columns(self) -> dict[str, slice]:
        return {self.source.name: slice(0, len(self.tags))}

    def empty_image(self) -> Floats:
        return np.zeros(len(self.tags), np.float32)

    def encode(self, examples: Examples) -> tuple[SparseTable, Indices]:
        images = len(examples.labels)
        image, column = self._entries(examples)
        values = np.ones(len(image), np.float32)
        if self.weights is not None:
            # Every image with a known tag gets one length, whether it has two tags or seventy.
            weights = self.weights[column].astype(np.float64)
            squared_lengths = np.bincount(image, weights**2, images)
            values[:] = weights * np.sqrt(SQUARED_LENGTH / squared_lengths[image])
        return SparseTable.of(self.empty_image(), images, image, column, values), np.arange(images)

    def state(self) -> State:
        weights = {} if self.weights is None else {f"{self.source.singular}_weights": self.weights}
        return {self.source.name: self.tags, **weights}

    def _entries(self, examples: Examples) -> tuple[Indices, Indices]:
        """Return the image and the column of each known tag, sorted by both."""
        tagging = examples.words.get(self.source.name)
        if tagging is None:
            return np.empty(0, np.int64), np.empty(0, np.int64)

        columns = [self._column_by_tag.get(name, -1) for name in tagging.names]
        column = np.array(columns, np.int64)[tagging.tag]
        image, column = tagging.image[column >= 0].astype(np.int64), column[column >= 0]
        # Another dataset may number its tags differently, which must not change a sum's rounding.
        order = np.lexsort((column, image))
        return image[order], column[order]

    @cached_property
    def _column_by_tag(self) -> dict[str, int]:
        return {tag: column for column, tag in enumerate(self.tags)}
