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

    @classmethod
    def of(
        cls,
        dataset: Dataset,
        vectors: Collection[str] = (),
        backbones: Mapping[str, Backbone] | None = None,
        fold_of: NDArray[np.int8] | None = None,
    ) -> Self:
        """Take a dataset, with those of its `vectors` that are needed."""
        found = dataset.detections
        pairs = found.image.astype(np.int64) * len(dataset.entities) + found.entity
        # Instances come by falling confidence, so the first of a kind has the highest.
        _, first, count = np.unique(pairs, return_index=True, return_counts=True)
        last = first + count - 1
        loaded = {
            name: dataset.vectors[name].array() for name in vectors if name in dataset.vectors
        }
        if "regions" in loaded:
            loaded["regions"] = loaded["regions"][last]
        return cls(
            labels=dataset.labels,
            splits=dataset.splits,
            entities=dataset.entities,
            image=found.image[first].astype(np.int64),
            entity=found.entity[first].astype(np.int64),
            count=count.astype(np.float32),
            confidence=None if found.confidence is None else found.confidence[first],
            box=None if found.box is None else found.box[last],
            vectors=loaded,
            photos=dataset.photos,
            backbones=backbones or {},
            published=dataset.provenance.get("published"),
            detections=found,
            sizes=dataset.sizes,
            relations=dataset.relations,
            groups=dataset.groups,
            words=dataset.words,
            fold_of=fold_of,
            sources=tuple(dataset.names),
            target=dataset.target,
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
