"""Drawing the splits where the user gave none."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from privtune.core.partition import Integers, divide_groups
from privtune.features.dataset import SPLITS

_HELD_OUT_SHARE = 0.2
"""The share of each class that goes to val, and again to test."""


def stratified_split(images: Sequence[str], labels: NDArray[np.int8]) -> NDArray[np.int8]:
    """Divide each class 60/20/20, and return each image's position in `SPLITS`."""
    order = _hash_order(images)
    splits = np.full(len(images), SPLITS.index("train"), np.int8)
    for label in (0, 1):
        members = order[labels[order] == label]
        held_out = max(1, round(_HELD_OUT_SHARE * len(members)))
        splits[members[:held_out]] = SPLITS.index("test")
        splits[members[held_out : 2 * held_out]] = SPLITS.index("val")
    return splits


def split_by_groups(
    images: Sequence[str], labels: NDArray[np.int8], groups: Integers, wanted: Integers
) -> NDArray[np.int8]:
    """Return splits that keep each group whole, with about `wanted[split, label]` images."""
    # A group takes its first image's place in the order of `stratified_split`, and test is filled
    # first here too. So a few duplicates leave most other images where they would have been.
    _, first_images, group_of = np.unique(groups, return_index=True, return_inverse=True)
    place_of_group = np.argsort(_hash_order(images[image] for image in first_images))
    counted_from_test = divide_groups(labels, place_of_group[group_of], wanted[::-1])
    return (SPLITS.index("test") - counted_from_test).astype(np.int8)


def _hash_order(images: Iterable[str]) -> NDArray[np.intp]:
    # scikit-learn's `train_test_split` shuffles by position, so one added image would move many
    # others to another split, and it would not give the splits that users have stored. Ordering
    # by a hash of the names moves only the few images at the borders.
    return np.argsort([hashlib.sha256(f"789:{image}".encode()).hexdigest() for image in images])
