"""Giving each image its split, so that no photo or group lies in two and none ever moves."""

import hashlib
import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.assignments import SPLITS, TEST, TRAIN, VAL, Assignments
from privtune.dataset.dataset import Dataset
from privtune.dataset.groups import (
    count_joined,
    describe_largest_group,
    divided_groups,
    identical_photos,
    merge_groups,
    number_equal_keys,
)
from privtune.dataset.partition import (
    Integers,
    add_groups,
    are_alike,
    divide_groups,
    lowest_part_of_group,
)
from privtune.dataset.store import extended
from privtune.dataset.target import Target
from privtune.features.importing.labels import EncodedLabels, Labelling, encode_labels
from privtune.features.importing.tabular.frames import column_option

log = logging.getLogger("privtune")

_HELD_OUT_SHARES = {TEST: 0.2, VAL: 0.2}
"""The shares of each class that go to test and to val, where the user gave no splits."""
_VAL_SHARE_OF_TRAIN = {VAL: 0.25}
"""Where the user gave only train and test, train is cut 3:1, as the 60 and the 20 are above."""
_FEW_HELD_OUT_GROUPS = 10


@dataclass(frozen=True)
class Division(EncodedLabels):
    """The fields that a `Dataset` has under the same names."""

    groups: NDArray[np.int32] | None = None
    group_names: Sequence[str | None] | None = None
    given_folds: NDArray[np.int8] | None = None

    @classmethod
    def unlabelled(cls, images: list[str]) -> Self:
        unknown = np.full(len(images), -1, np.int8)
        return cls(images, classes=None, labels=unknown, splits=unknown)


def divide_images(
    labelling: Labelling,
    digests: Mapping[str, str | None],
    earlier: Assignments | None,
) -> Division:
    """Give each labelled image its split: the one that it had, the user's, or a drawn one.

    Of identical photos in several splits, only the copies in the earliest split are returned.

    Args:
        digests: the hash of each image's photo, where that is known.

    Raises:
        InputError: an image would move, a group would be cut, or a split could not be scored.
    """
    encoded = encode_labels(labelling)
    photo_keys = [digests.get(image) for image in encoded.images]
    group_names = [labelling.groups.get(image) for image in encoded.images]

    splits = np.full(len(encoded.images), -1, np.int8)
    if earlier:
        splits = np.append(earlier.splits, np.int8(-1))[earlier.rows(encoded.images, photo_keys)]
    splits = _with_given_splits(labelling, encoded, splits)

    # A new image joins its group, and else the copies of its photo.
    for groups in (number_equal_keys(group_names), _joined_groups(group_names, photo_keys)):
        splits = np.where(splits < 0, _split_of_group(groups, splits, encoded.splits), splits)

    # An image that the user put in train is -1 until val is cut, and comes before a copy in test.
    ranks = splits.clip(min=TRAIN)
    kept = np.flatnonzero(ranks == lowest_part_of_group(number_equal_keys(photo_keys), ranks))
    images = [encoded.images[at] for at in kept]
    group_names = [group_names[at] for at in kept]
    groups = _joined_groups(group_names, [photo_keys[at] for at in kept])
    folds = [labelling.folds.get(image, -1) for image in images]
    division = Division(
        images,
        encoded.classes,
        encoded.labels[kept],
        splits[kept],
        groups=groups if count_joined(groups) else None,
        group_names=group_names if any(group_names) else None,
        given_folds=np.array(folds, np.int8) if labelling.folds else None,
    )

    division = replace(division, splits=_drawn_splits(labelling, division, groups))
    _check_groups_are_whole(labelling, division, groups)
    _check_classes(labelling, division, groups, copies_left_out=len(encoded.images) - len(kept))
    return division


def with_assignments(dataset: Dataset, earlier: Assignments | None) -> Dataset:
    """Return a new dataset with its folds, and tell the user what to know of its splits."""
    if dataset.classes is not None and dataset.groups is not None:
        _report_conflicting_labels(dataset)
        _report_few_groups(dataset, dataset.groups)
    return replace(dataset, assignments=extended(earlier, dataset))


def _with_given_splits(
    labelling: Labelling, encoded: EncodedLabels, earlier_splits: NDArray[np.int8]
) -> NDArray[np.int8]:
    """Return the earlier splits together with the user's, and -1 where one is still to be drawn."""
    given = encoded.splits
    if not labelling.splits:
        return earlier_splits

    is_cut = (given == TRAIN) & (VAL not in given)
    has_moved = np.where(is_cut, earlier_splits == TEST, earlier_splits != given)
    if moved := np.flatnonzero(has_moved & (earlier_splits >= 0)).tolist():
        first = moved[0]
        raise InputError(
            f"{labelling.source}: would move {counted(len(moved), 'image')} to another split, such "
            f"as {encoded.images[first]!r} from {SPLITS[earlier_splits[first]]} to "
            f"{SPLITS[given[first]]}. An image keeps its split for good. For other splits, choose "
            "a new --out."
        )
    return np.where(is_cut, earlier_splits, given)


def _split_of_group(groups: Integers, splits: Integers, given: Integers) -> NDArray[np.int8]:
    """Return the earliest split in each image's group. What the user put in train is never test."""
    lowest = lowest_part_of_group(groups, splits)
    return np.where((given == TRAIN) & (lowest == TEST), -1, lowest).astype(np.int8)


def _joined_groups(
    group_names: Sequence[str | None], photo_keys: Sequence[str | None]
) -> NDArray[np.int32]:
    """Number the groups, of which those that share a photo are one."""
    by_name = number_equal_keys(group_names)
    copies = number_equal_keys(photo_keys)
    return merge_groups(by_name, copies) if count_joined(copies) else by_name


def _drawn_splits(labelling: Labelling, division: Division, groups: Integers) -> NDArray[np.int8]:
    """Return the splits with each -1 drawn, so that each class comes near the wanted shares."""
    splits = division.splits.copy()
    if (splits >= 0).all():
        return splits
    shares = _VAL_SHARE_OF_TRAIN if labelling.splits else _HELD_OUT_SHARES
    split_of_part = np.array([*shares, TRAIN], np.int8)
    pool = np.flatnonzero(np.isin(splits, [-1, *split_of_part]))
    labels = np.unique(Target.split_strata(division.labels[pool]), return_inverse=True)[1]

    class_sizes = np.bincount(labels)
    held_out = np.maximum(1, np.outer(list(shares.values()), class_sizes).round())
    # What is too rare for every split to have it is needed most in train.
    held_out[:, class_sizes < len(split_of_part)] = 0
    wanted = np.vstack([held_out, class_sizes - held_out.sum(axis=0)])

    # A group takes the place of its first image in the order of the names' hashes.
    _, first_images, group_of = np.unique(groups[pool], return_index=True, return_inverse=True)
    place_of_group = np.argsort(_hash_order(division.images[at] for at in pool[first_images]))
    ordered_groups = place_of_group[group_of]

    parts = np.full(len(pool), -1, np.int64)
    for part, split in enumerate(split_of_part):
        parts[splits[pool] == split] = part
    if (parts >= 0).any():
        splits[pool] = split_of_part[add_groups(labels, ordered_groups, parts, wanted)]
    else:
        splits[pool] = split_of_part[divide_groups(labels, ordered_groups, wanted)]
    return splits


def _hash_order(images: Iterable[str]) -> NDArray[np.intp]:
    # scikit-learn's `train_test_split` shuffles by position. With a hash of the names, the same
    # labels give the same splits in any order of their rows, and in every release.
    return np.argsort([hashlib.sha256(f"789:{image}".encode()).hexdigest() for image in images])


def _check_groups_are_whole(labelling: Labelling, division: Division, groups: Integers) -> None:
    source = labelling.source
    if pairs := divided_groups(groups, division.splits):
        images = [f"{division.images[at]!r} ({SPLITS[division.splits[at]]})" for at in pairs[0]]
        new_splits = "leave out the splits" if labelling.splits else "choose a new --out"
        raise InputError(
            f"{source}: has {counted(len(pairs), 'group')} in more than one split, such as that of "
            f"{' and '.join(images)}. To keep the groups together, {new_splits}. To ignore them, "
            f"say {column_option(source, 'group', 'none')}."
        )

    if division.given_folds is None:
        return
    folds = np.where(division.splits == TEST, -1, division.given_folds)
    if pairs := divided_groups(groups, folds):
        first, second = (division.images[at] for at in pairs[0])
        raise InputError(
            f"{source}: {first!r} and {second!r} are one group or one photo, but lie in different "
            f"folds. To have the folds drawn, say {column_option(source, 'fold', 'none')}."
        )


def _check_classes(
    labelling: Labelling, division: Division, groups: Integers, copies_left_out: int
) -> None:
    """Refuse a split whose images all have the same labels, with the likeliest cause."""
    source = labelling.source
    if labelling.splits and TEST not in labelling.splits.values():
        raise InputError(
            f"{source}: there is no test split. If the val images are the published test set, call "
            "them test, and val is cut from train. Without splits, all three are drawn."
        )

    alike = [
        split
        for split in (TEST, TRAIN, VAL)
        if are_alike(division.labels[division.splits == split])
    ]
    if not alike:
        return

    target = Target.of(division.classes or (), labelling.choice.multi_label)
    for name, members in zip(target.classes, target.members(division.labels).T, strict=True):
        of_class = division.splits[members]
        class_groups = len(np.unique(groups[members]))
        lacking = [SPLITS[split] for split in alike if split not in of_class]
        if not lacking:
            continue
        if copies_left_out:
            cause = (
                f"That is without {counted(copies_left_out, 'photo')} of which an earlier split "
                "has an identical copy. Add other photos to it."
            )
        elif labelling.splits:
            cause = (
                "A split needs images that differ in their labels. Without splits, they are drawn."
            )
        elif len(of_class) < len(SPLITS):
            cause = f"Each {target.noun} needs at least three images to be in every split."
        elif class_groups >= len(SPLITS):
            cause = "The images keep the splits that they had. For new ones, choose a new --out."
        else:
            cause = f"Those images lie in only {counted(class_groups, 'group')}"
            if labelling.groups:
                cause += f". To ignore the groups, say {column_option(source, 'group', 'none')}."
            else:
                cause += " of identical photos. Add other photos."
        raise InputError(f"{source}: the {lacking[0]} split has no {name!r} image. {cause}")
    raise InputError(f"{source}: every image of the {SPLITS[alike[0]]} split has every label.")


def _report_conflicting_labels(dataset: Dataset) -> None:
    _, labels = np.unique(dataset.labels, axis=0, return_inverse=True)
    if pairs := divided_groups(identical_photos(dataset), labels.ravel()):
        first, second = (dataset.images[at] for at in pairs[0])
        log.warning(
            "%s: the copies of %s have different labels, such as %r and %r. Each keeps its own.",
            *(dataset.name, counted(len(pairs), "photo"), first, second),
        )


def _report_few_groups(dataset: Dataset, groups: Integers) -> None:
    count, split = min((len(np.unique(groups[dataset.splits == at])), at) for at in (VAL, TEST))
    if dataset.group_names and count < min(np.sum(dataset.splits == split), _FEW_HELD_OUT_GROUPS):
        log.warning(
            "%s: the %s split has only %s, and intervals and tests draw whole groups. %s",
            *(dataset.name, SPLITS[split], counted(count, "group")),
            describe_largest_group(dataset, groups),
        )
