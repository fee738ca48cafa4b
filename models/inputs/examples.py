"""What the models know of a dataset: plain arrays, which Ray shares without a copy."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from privtune.core.partition import divide_groups, equal_parts

TRAIN, VAL, TEST = range(3)

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


class Photos(Protocol):
    """The way back to the images' pixels."""

    def missing(self) -> str | None:
        """Return a file that is no longer there, if any."""

    def pixels(self, image: int, size: int, boxes: Sequence[Floats | None]) -> NDArray[np.uint8]:
        """Return `[boxes, 3, size, size]`: squashed parts of an image. No box is all of it."""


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
class Tagging:
    """The words that people have attached to the images: a row for each, by image and then tag."""

    names: Sequence[str]
    image: NDArray[np.int32]
    tag: NDArray[np.int32]
    """Positions in `names`."""


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled images. The fields from `image` to `box` have a row for each kind of entity in
    each image, by image and then entity."""

    labels: NDArray[np.int8]
    """1 for the positive class."""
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
    groups: NDArray[np.int32] | None = None
    """Images with the same number belong together. With None, each image stands alone."""
    tagging: Tagging | None = None
    _folds_by_count: dict[int, Indices] = field(default_factory=dict, init=False, repr=False)
    """The driver draws the folds once, and they travel to the workers with the examples."""

    @classmethod
    def of(
        cls,
        dataset: Any,
        vectors: Collection[str] = (),
        backbones: Mapping[str, Backbone] | None = None,
    ) -> Self:
        """Take a `privtune.features.Dataset`, with those of its `vectors` that are needed."""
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
            groups=dataset.groups,
            tagging=dataset.tagging and Tagging(dataset.tags, **vars(dataset.tagging)),
        )

    def in_fold(self, fold: int, folds: int) -> Self:
        """Return the examples with one of `folds` stratified parts of train and val as val.

        The parts are the same for every seed and configuration. One fold is the given split.
        """
        if folds == 1:
            return self

        fold_of = self.fold_of(folds)
        splits = self.splits.copy()
        splits[fold_of >= 0] = TRAIN
        splits[fold_of == fold] = VAL
        return replace(self, splits=splits)

    def fold_of(self, folds: int) -> Indices:
        """Return the fold that validates on each image, or -1 in the test split.

        A group stays in one fold, even if it lies in both train and val.
        """
        if folds not in self._folds_by_count:
            self._folds_by_count[folds] = self._draw_folds(folds)
        return self._folds_by_count[folds]

    def _draw_folds(self, folds: int) -> Indices:
        # scikit-learn's StratifiedKFold deals the images out differently, and the runs in a stored
        # search were trained on these folds.
        generator = np.random.default_rng(folds)
        pool = generator.permutation(np.flatnonzero(self.splits != TEST))
        pool = pool[np.argsort(self.labels[pool], kind="stable")]
        fold_of = np.full(len(self.splits), -1, np.int64)
        fold_of[pool] = np.arange(len(pool)) % folds
        if self.groups is None:
            return fold_of

        groups, group_of = np.unique(self.groups[pool], return_inverse=True)
        if len(groups) < len(pool):
            wanted = equal_parts(self.labels[pool], folds)
            shuffled = generator.permutation(len(groups))[group_of]
            fold_of[pool] = divide_groups(self.labels[pool], shuffled, wanted)
        return fold_of

    def within(self, split: int) -> Indices:
        """Return the positions of the images in a split."""
        return np.flatnonzero(self.splits == split)
