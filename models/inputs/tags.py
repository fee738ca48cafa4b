"""The tags that people gave the images, as a column for each tag of the training split."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np

from privtune.models.inputs.examples import TRAIN, Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import SOURCE_VARIANCE, Features, State, needs
from privtune.models.inputs.tables import SparseTable, stored_floats

MIN_IMAGES = 2
"""A tag on a single training image only helps a model to memorise that image."""

_SQUARED_LENGTH = 2 * SOURCE_VARIANCE
"""Of a weighted row. Tags spread their variance over many rare columns, so a penalty on the weights
holds them back more than other sources. Stored models rely on this number."""

_COUNTS: WeakKeyDictionary[Examples, Indices] = WeakKeyDictionary()
"""Planning asks for the width once for each run, which must not read all tags each time."""


@dataclass(frozen=True)
class TagFeatures(Features):
    """A row has each tag's TF-IDF weight or, if `binary`, a 1. It is 0 for the other tags."""

    reads_tags = True

    binary: bool = False

    def lacking(self, examples: Examples) -> str | None:
        if examples.tagging is None:
            return needs("tags")
        if not self.width(examples) and len(examples.within(TRAIN)):
            return needs(f"tag that is on {MIN_IMAGES} training images")
        return None

    def width(self, examples: Examples) -> int:
        return int(np.count_nonzero(_training_images(examples) >= MIN_IMAGES))

    def stored_share(self, examples: Examples) -> float:
        width = max(1, self.width(examples))
        entries = len(examples.tagging.tag) if examples.tagging else 0
        return stored_floats(width, entries / len(examples.labels)) / width

    def fit(self, examples: Examples) -> "TagEncoder":
        assert examples.tagging is not None, "`lacking` rules this out"
        names = examples.tagging.names
        counts = _training_images(examples)
        kept = sorted(np.flatnonzero(counts >= MIN_IMAGES).tolist(), key=names.__getitem__)
        tags = [names[tag] for tag in kept]
        if self.binary:
            return TagEncoder(tags, None)

        images = len(examples.within(TRAIN))
        inverse_frequency = 1 + np.log((1 + images) / (1 + counts[kept]))
        return TagEncoder(tags, inverse_frequency.astype(np.float32))

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "TagEncoder":
        return TagEncoder(state["tags"], state.get("tag_weights"))


@dataclass(frozen=True, eq=False)
class TagEncoder:
    tags: list[str]
    weights: Floats | None
    """Each tag's inverse document frequency, or None for binary rows."""

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.tags),)

    @property
    def columns(self) -> dict[str, slice]:
        return {"tags": slice(0, len(self.tags))}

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
            values[:] = weights * np.sqrt(_SQUARED_LENGTH / squared_lengths[image])
        return SparseTable.of(self.empty_image(), images, image, column, values), np.arange(images)

    def state(self) -> State:
        weights = {} if self.weights is None else {"tag_weights": self.weights}
        return {"tags": self.tags, **weights}

    def _entries(self, examples: Examples) -> tuple[Indices, Indices]:
        """Return the image and the column of each known tag, sorted by both."""
        tagging = examples.tagging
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


def _training_images(examples: Examples) -> Indices:
    """Return the number of training images with each of the dataset's tags."""
    tagging = examples.tagging
    if tagging is None:
        return np.empty(0, np.int64)
    if examples not in _COUNTS:
        training = tagging.tag[examples.splits[tagging.image] == TRAIN]
        _COUNTS[examples] = np.bincount(training, minlength=len(tagging.names))
    return _COUNTS[examples]
