"""The figures that describe a dataset."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privtune.features.dataset import SPLITS, Dataset
from privtune.features.sources import open_dataset


def dataset_stats(data: str | Path | Dataset) -> dict[str, Any]:
    """Return what `privtune data stats --json` prints. docs/data.md lists the keys."""
    dataset = open_dataset(data)
    kinds = kinds_per_image(dataset)
    classes = list(enumerate(dataset.classes or ()))[::-1]
    parts = {name: dataset.splits == at for at, name in enumerate(SPLITS)} if classes else {}

    def by_class(images: NDArray[np.bool_]) -> dict[str, int]:
        return {name: int(np.sum(dataset.labels[images] == label)) for label, name in classes}

    def by_kinds(images: NDArray[np.bool_]) -> dict[str, int]:
        counts = np.bincount(np.minimum(kinds[images], 2), minlength=3).tolist()
        return dict(zip(("none", "one", "several"), counts, strict=True))

    training = parts.get("train", np.zeros(len(kinds), bool))
    return {
        "name": dataset.name,
        "synthetic": dataset.synthetic,
        "fingerprint": dataset.fingerprint,
        "images": len(dataset.images),
        "entities": len(dataset.entities),
        "scenes": len(dataset.scenes),
        "detections": len(dataset.detections.image),
        "confidences": dataset.detections.confidence is not None,
        "vectors": {name: vectors.width for name, vectors in dataset.vectors.items()},
        "pixels": dataset.photos is not None,
        "positive": dataset.classes[1] if dataset.classes else None,
        "splits": {name: by_class(images) for name, images in parts.items()},
        "entity_kinds": {
            name: by_kinds(images) for name, images in (parts or {"all": ~training}).items()
        },
        "classes_by_kinds": {
            str(count): by_class(training & (kinds == count))
            for count in np.unique(kinds[training])
        },
    }


def kinds_per_image(dataset: Dataset) -> NDArray[np.intp]:
    """Return how many different entities each image holds."""
    found = dataset.detections
    first = (np.diff(found.image, prepend=-1) != 0) | (np.diff(found.entity, prepend=-1) != 0)
    return np.bincount(found.image[first], minlength=len(dataset.images))
