"""What the models know of a dataset: plain arrays, which Ray shares without a copy."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.assignments import TEST, TRAIN, VAL
from privtune.dataset.dataset import Dataset, Detections, Photos, Relations, Tagging
from privtune.dataset.dataset import Floats as Floats
from privtune.dataset.target import Target

Indices = NDArray[np.int64]


class Backbone(Protocol):
    """A pretrained network without its classifier."""

    @property
    def width(self) -> int:
        """The number of its features."""

    @property
    def parameters(self) -> int: ...

    @property
    def floats_per_pixel(self) -> float:
        """The floats that it keeps for its backward pass."""

    def load(self) -> Any:
        """Return a module from `[images, 3, height, width]` in 0 to 255 to `[images, width]`."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled images. The fields from `image` to `box` have a row for each kind of entity in
    each image, by image and then entity."""

    labels: NDArray[np.int8]
    splits: NDArray[np.int8]
    entities: Sequence[str]
    image: Indices
    entity: Indices
    count: Floats
    confidence: Floats | None
    """The highest confidence among the instances."""
    box: Floats | None
    """The box of the last instance in the detector's order, which is the one that GIP uses."""
    vectors: Mapping[str, Floats]
    """A row per image or, for `regions`, for each `box`."""
    photos: Photos | None
    backbones: Mapping[str, Backbone]
    """The networks that made the `vectors`, by the same names."""
    published: str | None
    """`privacyalert` or `ipd`, if the images are those."""
    detections: Detections
    """A row for each object, for the models that take them one by one."""
    sizes: Floats | None = None
    relations: Relations | None = None
    groups: NDArray[np.int32] | None = None
    """Images with the same number belong together. With None, each image stands alone."""
    words: Mapping[str, Tagging] = field(default_factory=dict)
    fold_of: NDArray[np.int8] | None = None
    """With cross-validation, the fold that validates on each image, or -1 where none does."""
    sources: Collection[str] = ()
    """The dataset's sources of words and of named columns, also those that were not loaded."""
    target: Target | None = None
    every_region: Floats | None = None
    """A row for each of `detections`. Only `above` needs them, so they are kept on request."""

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        vectors: Collection[str] = (),
        backbones: Mapping[str, Backbone] | None = None,
        fold_of: NDArray[np.int8] | None = None,
        keeps_every_region: bool = False,
    ) -> Self:
        """Take a dataset, with those of its `vectors` that are needed."""
        loaded = {
            name: dataset.vectors[name].array() for name in vectors if name in dataset.vectors
        }
        regions = loaded.get("regions")
        return cls(
            labels=dataset.labels,
            splits=dataset.splits,
            entities=dataset.entities,
            **_by_kind(dataset.detections, len(dataset.entities), loaded),
            photos=dataset.photos,
            backbones=backbones or {},
            published=dataset.provenance.get("published"),
            sizes=dataset.sizes,
            relations=dataset.relations,
            groups=dataset.groups,
            words=dataset.words,
            fold_of=fold_of,
            sources=tuple(dataset.names),
            target=dataset.target,
            every_region=regions if keeps_every_region else None,
        )

    def above(self, min_confidence: float | None) -> Self:
        """Return the examples without the objects that are less sure, and their relations."""
        found = self.detections
        if min_confidence is None or found.confidence is None:
            return self
        is_kept = found.confidence >= np.float32(min_confidence)
        columns: list[Any] = [None if one is None else one[is_kept] for one in vars(found).values()]

        vectors = dict(self.vectors)
        regions = None if self.every_region is None else self.every_region[is_kept]
        vectors.pop("regions", None)
        if regions is not None:
            vectors["regions"] = regions
        return replace(
            self,
            **_by_kind(Detections(*columns), len(self.entities), vectors),
            relations=self.relations and self.relations.among(is_kept),
            every_region=regions,
        )

    @property
    def columns(self) -> int:
        """How many margins an image has."""
        return len(self.target.columns) if self.target else 1

    @cached_property
    def most_objects(self) -> int:
        """The most objects that any image has."""
        return int(np.bincount(self.detections.image, minlength=1).max())

    def in_fold(self, fold: int) -> Self:
        """Return the examples with one fold as val. Without folds, the splits stay as they are."""
        if self.fold_of is None:
            return self
        splits = np.where(self.splits == TEST, TEST, TRAIN).astype(np.int8)
        splits[self.fold_of == fold] = VAL
        return replace(self, splits=splits)

    def within(self, split: int) -> Indices:
        """Return the positions of the images in a split."""
        return np.flatnonzero(self.splits == split)


def _by_kind(found: Detections, kinds: int, vectors: Mapping[str, Floats]) -> dict[str, Any]:
    """Return those fields of `Examples` that follow from its objects."""
    pairs = found.image.astype(np.int64) * kinds + found.entity
    # Instances come by falling confidence, so the first of a kind has the highest.
    _, first, count = np.unique(pairs, return_index=True, return_counts=True)
    last = first + count - 1
    return {
        "detections": found,
        "image": found.image[first].astype(np.int64),
        "entity": found.entity[first].astype(np.int64),
        "count": count.astype(np.float32),
        "confidence": None if found.confidence is None else found.confidence[first],
        "box": None if found.box is None else found.box[last],
        "vectors": {name: one[last] if name == "regions" else one for name, one in vectors.items()},
    }
