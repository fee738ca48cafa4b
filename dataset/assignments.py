"""The split and the folds of each image, which a dataset's folder stores and only adds to."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.partition import (
    Integers,
    add_groups,
    divide_groups,
    equal_parts,
    lowest_part_of_group,
)
from privtune.dataset.target import Target

SPLITS = ("train", "val", "test")
TRAIN, VAL, TEST = range(len(SPLITS))


@dataclass(frozen=True, eq=False)
class Assignments:
    """A row for each image that a folder has ever held, so that one which returns has its place."""

    images: Sequence[str]
    digests: Sequence[str | None]
    """The SHA-256 of each image's file, if it is known."""
    splits: NDArray[np.int8]
    folds: Mapping[int, NDArray[np.int8]]
    """By the number of folds, the fold that validates on each image, or -1."""

    def rows_by_name(self, images: Sequence[str]) -> NDArray[np.int64]:
        """Return the row of each image, or -1 if it has none."""
        row_of = {image: row for row, image in enumerate(self.images)}
        return np.array([row_of.get(image, -1) for image in images], np.int64)

    def rows(self, images: Sequence[str], digests: Sequence[str | None]) -> NDArray[np.int64]:
        """Return the row of each image, or -1 if it is new.

        A photo that was renamed is known by its digest, and one that was edited by its name.
        """
        rows = self.rows_by_name(images)
        is_unchanged = np.array(
            [
                row >= 0 and self.digests[row] == digest
                for row, digest in zip(rows, digests, strict=True)
            ],
            bool,
        )
        vacated = np.setdiff1d(np.arange(len(self.images)), rows[is_unchanged])
        # Of several copies that have gone, the one in the earliest split is entered last.
        vacated = vacated[np.argsort(-self.splits[vacated], kind="stable")]
        row_of_digest = {self.digests[row]: row for row in vacated if self.digests[row]}

        renamed = np.array([row_of_digest.get(digest, -1) for digest in digests], np.int64)
        renamed[is_unchanged] = -1
        rows[np.isin(rows, renamed)] = -1
        return np.where(renamed >= 0, renamed, rows)


def draw_folds(
    labels: Integers,
    splits: Integers,
    groups: Integers | None,
    count: int,
    known: Integers | None = None,
) -> NDArray[np.int8]:
    """Cut train and val into stratified folds. Return each image's, or -1 in the test split.

    Args:
        known: the folds that images have already, and -1 for the others. They stay, unless that
            would part a group.
    """
    # Searches of format 1 did not store their folds, and were trained on this order of draws.
    generator = np.random.default_rng(count)
    pool = generator.permutation(np.flatnonzero(splits != TEST))
    strata = np.zeros(len(labels), np.int64)
    strata[pool] = np.unique(Target.split_strata(labels[pool]), return_inverse=True)[1]
    pool = pool[np.argsort(strata[pool], kind="stable")]
    numbers, group_of = np.unique(pool if groups is None else groups[pool], return_inverse=True)
    shuffled_groups = generator.permutation(len(numbers))[group_of]
    wanted = equal_parts(strata[pool], count)

    fold_of = np.full(len(splits), -1, np.int8)
    if known is not None and (known[pool] >= 0).any():
        inherited = lowest_part_of_group(shuffled_groups, known[pool])
        fold_of[pool] = add_groups(strata[pool], shuffled_groups, inherited, wanted)
    elif len(numbers) < len(pool):
        fold_of[pool] = divide_groups(strata[pool], shuffled_groups, wanted)
    else:
        fold_of[pool] = np.arange(len(pool)) % count
    return fold_of
