"""What the models know of a dataset: plain arrays, which Ray shares without a copy."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

TRAIN, VAL, TEST = range(3)

Floats = NDArray[np.float32]
Indices = NDArray[np.int64]


@dataclass(frozen=True, eq=False)
class Examples:
    """Labelled images. `image`, `entity`, `count` and `confidence` have a row for each kind of
    entity in each image, by image and then entity."""

    labels: NDArray[np.int8]
    """1 for the positive class."""
    splits: NDArray[np.int8]
    entities: Sequence[str]
    image: Indices
    entity: Indices
    count: Floats
    confidence: Floats | None
    """The highest among the instances."""
    vectors: Mapping[str, Floats]

    @classmethod
    def of(cls, dataset: Any, vectors: Collection[str] = ()) -> Self:
        """Take a `privtune.features.Dataset`, with those of its `vectors` that are needed."""
        found = dataset.detections
        pairs = found.image.astype(np.int64) * len(dataset.entities) + found.entity
        # Instances come by falling confidence, so the first of a kind has the highest.
        _, first, count = np.unique(pairs, return_index=True, return_counts=True)
        return cls(
            labels=dataset.labels,
            splits=dataset.splits,
            entities=dataset.entities,
            image=found.image[first].astype(np.int64),
            entity=found.entity[first].astype(np.int64),
            count=count.astype(np.float32),
            confidence=None if found.confidence is None else found.confidence[first],
            vectors={
                name: dataset.vectors[name].array() for name in vectors if name in dataset.vectors
            },
        )

    def within(self, split: int) -> Indices:
        """Return the positions of the images in a split."""
        return np.flatnonzero(self.splits == split)
