"""The counts that describe a dataset."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.assignments import SPLITS
from privtune.dataset.dataset import TAGS, Dataset
from privtune.dataset.groups import count_joined, divided_groups, identical_photos
from privtune.features.opening import open_dataset


def dataset_stats(data: str | Path | Dataset) -> dict[str, Any]:
    """Return what `privtune data stats --json` prints. docs/data.md lists the keys.

    Args:
        data: a dataset, its folder or a built-in name.
    """
    dataset = open_dataset(data)
    kinds = kinds_per_image(dataset)
    tagging = dataset.words.get(TAGS)
    target = dataset.target

    def count_by_class(mask: NDArray[np.bool_]) -> dict[str, int]:
        assert target, "only a dataset with labels has splits"
        # Of two classes, the positive one comes first.
        return dict.fromkeys(target.columns, 0) | target.sizes(dataset.labels[mask])

    def count_by_kinds(mask: NDArray[np.bool_]) -> dict[str, int]:
        counts = np.bincount(np.minimum(kinds[mask], 2), minlength=3).tolist()
        return dict(zip(("none", "one", "several"), counts, strict=True))

    if dataset.classes:
        split_masks = {name: dataset.splits == index for index, name in enumerate(SPLITS)}
        is_train = split_masks["train"]
        entity_kinds = {name: count_by_kinds(mask) for name, mask in split_masks.items()}
    else:
        # A dataset without labels has no splits either.
        split_masks = {}
        is_train = np.zeros(len(kinds), bool)
        entity_kinds = {"all": count_by_kinds(np.ones(len(kinds), bool))}

    return {
        "name": dataset.name,
        "synthetic": dataset.synthetic,
        "fingerprint": dataset.fingerprint,
        "images": len(dataset.images),
        "entities": len(dataset.entities),
        "scenes": len(dataset.scenes),
        "tags": len(dataset.tags),
        "concepts": len(dataset.concepts),
        "tag_uses": len(tagging.tag) if tagging else 0,
        "tagged_images": len(np.unique(tagging.image)) if tagging else 0,
        "detections": len(dataset.detections.image),
        "confidences": dataset.detections.confidence is not None,
        "boxes": dataset.detections.box is not None,
        "relations": len(dataset.relations.subject) if dataset.relations else 0,
        "vectors": {name: vectors.width for name, vectors in dataset.vectors.items()},
        "words": {name: len(words.names) for name, words in dataset.words.items()},
        "pixels": dataset.photos is not None,
        **_group_counts(dataset),
        "classes": list(target.classes) if target else None,
        "multi_label": dataset.multi_label,
        "positive": target.columns[0] if target and len(target.columns) == 1 else None,
        "split_sizes": {name: int(mask.sum()) for name, mask in split_masks.items()},
        "splits": {name: count_by_class(mask) for name, mask in split_masks.items()},
        "entity_kinds": entity_kinds,
        "classes_by_kinds": {
            str(count): count_by_class(is_train & (kinds == count))
            for count in np.unique(kinds[is_train])
        },
    }


def _group_counts(dataset: Dataset) -> dict[str, int | None]:
    photos = identical_photos(dataset)
    counts: dict[str, int | None] = {
        "duplicates": count_joined(photos),
        "duplicates_across_splits": len(divided_groups(photos, dataset.splits)),
    }
    if dataset.groups is None:
        return counts | dict.fromkeys(("groups", "largest_group", "groups_across_splits"))

    _, sizes = np.unique(dataset.groups, return_counts=True)
    return counts | {
        "groups": len(sizes),
        "largest_group": int(sizes.max()),
        "groups_across_splits": len(divided_groups(dataset.groups, dataset.splits)),
    }


def kinds_per_image(dataset: Dataset) -> NDArray[np.intp]:
    """Return how many different entities each image holds. Three people are one kind."""
    detections = dataset.detections
    # The detections are sorted, so a kind starts wherever the image or the entity changes.
    image_changes = np.diff(detections.image, prepend=-1) != 0
    entity_changes = np.diff(detections.entity, prepend=-1) != 0
    starts_a_kind = image_changes | entity_changes
    return np.bincount(detections.image[starts_a_kind], minlength=len(dataset.images))
