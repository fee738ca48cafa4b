"""Images that belong together: finding them, counting them, and saying where they are apart."""

import hashlib
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from privtune.core.words import counted
from privtune.dataset.assignments import SPLITS
from privtune.dataset.dataset import Dataset
from privtune.dataset.partition import Integers


def number_equal_keys(keys: Iterable[Hashable | None]) -> NDArray[np.int32]:
    """Return for each key the position where it first occurs. None equals no other key."""
    first_position: dict[Hashable, int] = {}
    numbers = [
        position if key is None else first_position.setdefault(key, position)
        for position, key in enumerate(keys)
    ]
    return np.array(numbers, np.int32)


def merge_groups(first: Integers, second: Integers) -> NDArray[np.int32]:
    """Join two results of `number_equal_keys`: if A goes with B and B with C, all are one group."""
    # SciPy is slow to load, and most datasets have no groups.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    links = coo_array((np.ones(len(first)), (first, second)), shape=(len(first), len(first)))
    _, components = connected_components(links, directed=False)
    return number_equal_keys(components[first].tolist())


def count_joined(groups: Integers) -> int:
    """Return how many images share their group with an earlier image."""
    return len(groups) - len(np.unique(groups))


def identical_photos(dataset: Dataset) -> NDArray[np.int32]:
    """Return a number for each image, which is the same for copies of one photo."""
    if dataset.digests is not None:
        return number_equal_keys(dataset.digests)
    if dataset.provenance.get("source") != "extract":
        return np.arange(len(dataset.images), dtype=np.int32)

    # Format 1 has digests only together with pixels. But copies of a photo got their features
    # from one entry of the extraction's cache, so those are the same bit for bit.
    for name, vectors in dataset.vectors.items():
        if name != "regions":
            rows = (row for block in vectors.blocks() for row in block)
            return number_equal_keys(hashlib.sha256(row.tobytes()).digest() for row in rows)

    found = dataset.detections
    columns = [found.entity, found.confidence, found.box]
    objects = np.column_stack([column for column in columns if column is not None])
    starts = np.searchsorted(found.image, np.arange(1, len(dataset.images)))
    # Two photos without any object need not be the same.
    return number_equal_keys(rows.tobytes() or None for rows in np.split(objects, starts))


def divided_groups(groups: Integers, parts: Integers) -> list[tuple[int, int]]:
    """Return two images in different parts, such as splits, for each group that has such."""
    _, first_images, group_of = np.unique(groups, return_index=True, return_inverse=True)
    first_of_group = first_images[group_of]
    strays = np.flatnonzero(parts != parts[first_of_group])
    firsts, first_strays = np.unique(first_of_group[strays], return_index=True)
    return list(zip(firsts.tolist(), strays[first_strays].tolist(), strict=True))


def describe_leak(dataset: Dataset, fold_of: Integers | None = None) -> str | None:
    """Name a photo or a group that lies in more than one split, as formats 1 and 2 allowed.

    Args:
        fold_of: from `Dataset.fold_of`. The folds then take the place of train and val.
    """
    parts: Integers = dataset.splits
    part_names: Sequence[str] = SPLITS
    if fold_of is not None:
        parts = np.where(fold_of < 0, dataset.splits, len(SPLITS) + fold_of.astype(np.int64))
        part_names = [*SPLITS, *(f"fold {fold}" for fold in range(fold_of.max() + 1))]

    for kind, groups in (("photo", identical_photos(dataset)), ("group", dataset.groups)):
        if groups is not None and (pairs := divided_groups(groups, parts)):
            images = (f"{dataset.images[at]!r} ({part_names[parts[at]]})" for at in pairs[0])
            return (
                f"it has {counted(len(pairs), kind)} in more than one split or fold, such as "
                f"that of {' and '.join(images)}"
            )
    return None


def describe_largest_group(dataset: Dataset, groups: Integers) -> str:
    """Return a sentence that gives the size of the largest group, and its name or an image."""
    numbers, sizes = np.unique(groups, return_counts=True)
    members = np.flatnonzero(groups == numbers[sizes.argmax()]).tolist()
    names = []
    if dataset.group_names:
        names = sorted({name for at in members if (name := dataset.group_names[at])})
    if not names:
        known_as = f"the copies of {dataset.images[members[0]]!r}"
    elif len(names) == 1:
        known_as = repr(names[0])
    else:
        known_as = f"{names[0]!r} and {len(names) - 1:,} more that identical photos join to it"
    return f"The largest group, {known_as}, has {len(members):,} of the {len(groups):,} images."
