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
    splits, entity_kinds = {}, {}
    for position, split in enumerate(SPLITS):
        within = dataset.splits == position
        counts = np.bincount(dataset.labels[within], minlength=2).tolist()
        splits[split] = {dataset.classes[label]: counts[label] for label in (1, 0)}
        by_kinds = np.bincount(np.minimum(kinds[within], 2), minlength=3).tolist()
        entity_kinds[split] = dict(zip(("none", "one", "several"), by_kinds, strict=True))
    return {
        "name": dataset.name,
        "synthetic": dataset.synthetic,
        "fingerprint": dataset.fingerprint,
        "images": len(dataset.images),
        "entities": len(dataset.entities),
        "scenes": len(dataset.scenes),
        "detections": len(dataset.detections.image),
        "confidences": dataset.detections.confidence is not None,
        "positive": dataset.classes[1],
        "splits": splits,
        "entity_kinds": entity_kinds,
    }


def kinds_per_image(dataset: Dataset) -> NDArray[np.intp]:
    """Return how many different entities each image holds."""
    found = dataset.detections
    first = (np.diff(found.image, prepend=-1) != 0) | (np.diff(found.entity, prepend=-1) != 0)
    return np.bincount(found.image[first], minlength=len(dataset.images))
