"""The inputs of the models that fuse sources: rows by source, Concat's tags and PCNH's pair."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.dataset import TAGS
from privtune.dataset.sources import SOURCES, WordSource
from privtune.models.inputs.decoding import PhotoRows
from privtune.models.inputs.examples import Backbone, Examples, Indices
from privtune.models.inputs.features import Features, State
from privtune.models.inputs.joint import (
    FlatEncoder,
    FlatFeatures,
    JointEncoder,
    JointFeatures,
    SourceFeatures,
)
from privtune.models.inputs.nodes import NodeEncoder, NodeFeatures
from privtune.models.inputs.pixels import PixelEncoder, PixelFeatures, SquarePhotos
from privtune.models.inputs.tables import SparseTable, Table
from privtune.models.inputs.tags import TagFeatures
from privtune.models.inputs.vectors import LogitFeatures

_CLASSIFIERS = ("scenes", "imagenet")


@dataclass(frozen=True)
class ExpertFeatures(JointFeatures):
    """Flat rows for a model that may fit an expert to each source."""

    fuses: bool = False
    """Whether the model needs two sources or more."""

    @classmethod
    def of(cls, flat: FlatFeatures, fuses: bool) -> Self:
        if isinstance(flat, JointFeatures):
            return cls(flat.parts, flat.optional, fuses)
        return cls((flat,), False, fuses)

    def lacking(self, examples: Examples) -> str | None:
        reason = super().lacking(examples)
        if reason or not self.fuses or len(self.parts_for(examples)) > 1:
            return reason
        if not self.optional:
            return "fusion needs two sources, such as entities+tags, and input names one"
        return (
            "fusion needs two sources, and the dataset has one: add another, with --tags or "
            "--scenes in `privtune data import`, or with --with image in `privtune extract`"
        )


@dataclass(frozen=True)
class ObjectTagFeatures(NodeFeatures):
    """A 1 in place of the count, for the `top_k` surest kinds of entity in each image."""

    top_k: int = 10

    def fit(self, examples: Examples) -> "ObjectTagEncoder":
        return self._with_top_k(super().fit(_object_tags(examples, self.top_k)))

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "ObjectTagEncoder":
        return self._with_top_k(super().restore(state, backbones))

    def _with_top_k(self, nodes: NodeEncoder) -> "ObjectTagEncoder":
        return ObjectTagEncoder(nodes.entities, nodes.shift, nodes.scale, self.top_k)


@dataclass(frozen=True, eq=False)
class ObjectTagEncoder(NodeEncoder):
    top_k: int

    def encode(self, examples: Examples) -> tuple[SparseTable, Indices]:
        return super().encode(_object_tags(examples, self.top_k))


def _object_tags(examples: Examples, top_k: int) -> Examples:
    """Keep each image's first `top_k` entities by confidence, then by count, then by name."""
    by_name = np.argsort(np.argsort(examples.entities))[examples.entity]
    sureness = examples.count if examples.confidence is None else examples.confidence
    order = np.lexsort((by_name, -examples.count, -sureness, examples.image))
    rank = np.arange(len(order)) - np.searchsorted(examples.image, examples.image)
    kept = np.sort(order[rank < top_k])
    return replace(
        examples,
        image=examples.image[kept],
        entity=examples.entity[kept],
        count=np.ones(len(kept), np.float32),
        confidence=None,
        box=None,
    )


@dataclass(frozen=True)
class ConcatFeatures(JointFeatures):
    """Binary object tags, scene tags and user tags, or those of them that the dataset has.

    The object tags are ImageNet's top classes. Without ImageNet logits, they are the entities.
    """

    @classmethod
    def of(cls, objects: ObjectTagFeatures) -> Self:
        logits = LogitFeatures(_CLASSIFIERS, objects.normalize, objects.top_k)
        tags = SOURCES[TAGS]
        assert isinstance(tags, WordSource)
        return cls((objects, TagFeatures(tags, binary=True), logits), optional=True)

    def parts_for(self, examples: Examples) -> tuple[SourceFeatures, ...]:
        objects, tags, _ = self.parts
        sources = [name for name in _CLASSIFIERS if name in examples.vectors]
        if "imagenet" not in sources and not objects.lacking(examples):
            sources.append("entities")
        if not tags.lacking(examples):
            sources.append("tags")
        return self._parts_of(sources)

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> JointEncoder:
        parts = self._parts_of(state["sources"])
        return JointEncoder(tuple(part.restore(state, backbones) for part in parts), True)

    def _parts_of(self, sources: list[str]) -> tuple[SourceFeatures, ...]:
        objects, tags, logits = self.parts
        assert isinstance(logits, LogitFeatures)
        parts = [part for name, part in (("entities", objects), ("tags", tags)) if name in sources]
        if names := tuple(name for name in _CLASSIFIERS if name in sources):
            parts.append(replace(logits, names=names))
        return tuple(parts)


@dataclass(frozen=True)
class FlatAndPixelFeatures(Features):
    """A flat row and the photo's pixels, as two arguments of the module."""

    flat: FlatFeatures
    pixels: PixelFeatures

    @property
    def reads_entities(self) -> bool:  # type: ignore[override]
        return self.flat.reads_entities

    @property
    def words(self) -> tuple[str, ...]:
        return self.flat.words

    @property
    def vectors(self) -> tuple[str, ...]:
        return self.flat.vectors

    @property
    def reads_pixels(self) -> bool:
        return True

    def lacking(self, examples: Examples) -> str | None:
        reasons = (self.pixels.lacking(examples), self.flat.lacking(examples))
        return "; ".join(filter(None, reasons)) or None

    def fit(self, examples: Examples) -> "FlatAndPixelEncoder":
        return FlatAndPixelEncoder(self.flat.fit(examples), self.pixels.fit(examples))

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "FlatAndPixelEncoder":
        flat = self.flat.restore(state, backbones)
        return FlatAndPixelEncoder(flat, self.pixels.restore(state, backbones))


@dataclass(frozen=True, eq=False)
class FlatAndPixelEncoder:
    flat: FlatEncoder
    pixels: PixelEncoder

    @property
    def columns(self) -> dict[str, slice]:
        """Where each source lies in the first argument."""
        return self.flat.columns

    def empty_image(self) -> NDArray[np.float32]:
        return self.flat.empty_image()

    def encode(self, examples: Examples) -> tuple["_PairedRows", Indices]:
        photos, images = self.pixels.encode(examples)
        return _PairedRows(*self.flat.encode(examples), photos), images

    def state(self) -> State:
        return self.flat.state()


@dataclass(frozen=True, eq=False)
class _PairedRows(PhotoRows[tuple[NDArray[Any], ...]]):
    table: Table
    row_of: Indices
    photos: SquarePhotos

    def must_decode(self, rows: Indices) -> bool:
        return self.photos.must_decode(rows)

    def load(self, image: int) -> tuple[int, NDArray[np.uint8]]:
        return image, self.photos.load(image)

    def join(self, loaded: Sequence[tuple[int, NDArray[np.uint8]]]) -> tuple[NDArray[Any], ...]:
        images, squares = zip(*loaded, strict=True)
        return self.table[self.row_of[list(images)]], self.photos.join(squares)
