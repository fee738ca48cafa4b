"""Giving a new dataset its groups, and splits that keep each group together."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.core.partition import Integers, class_counts, groups_per_class, is_uneven
from privtune.core.words import counted
from privtune.features.dataset import SPLITS, Dataset
from privtune.features.groups import (
    count_joined,
    describe_largest_group,
    identical_photos,
    merge_groups,
    number_equal_keys,
    warn_of_conflicting_labels,
    warn_of_leaks,
)
from privtune.features.importing.group_column import NamedGroups
from privtune.features.importing.labels import EncodedLabels
from privtune.features.importing.splitting import split_by_groups

log = logging.getLogger("privtune")

_FEW_HELD_OUT_GROUPS = 10
_HOW_TO_IGNORE = "If the column means something else, say --group-column none."


def with_groups(
    plain: Dataset, named: NamedGroups, is_split_given: bool, previous: Dataset | None
) -> Dataset:
    """Return a dataset in which the `named` groups, and identical photos, belong together.

    Args:
        plain: the dataset without groups.
        is_split_given: whether its splits are the user's. If not, they are drawn again.
        previous: the dataset in the output folder. One from before privtune had groups keeps its
            splits, and so stays without groups, unless the user has named the group column.

    Raises:
        InputError: the user named the group column, and its groups are too few to fill the splits.
    """
    if plain.classes is None:
        return plain
    warn_of_conflicting_labels(plain)

    names = [named.by_image.get(image) for image in plain.images]
    dataset = replace(plain, group_names=names) if any(names) else plain
    groups = _all_groups(dataset)
    if not count_joined(groups):
        return dataset

    if previous and not named.is_required and _would_upset(previous, plain, groups, is_split_given):
        log.warning(
            "%s: was made before privtune kept groups and identical photos together. So that its "
            "splits and folds stay, it gets no groups. To get them, choose a new --out.",
            plain.name,
        )
        warn_of_leaks(dataset)
        return replace(plain, predates_groups=True)

    if any(names) and _are_usable(dataset, groups, named, is_split_given):
        dataset = _keep_together(dataset, groups, is_split_given)
        _warn_of_few_groups(dataset, groups, named)
    else:
        dataset = _keep_copies_together(plain, is_split_given)
    warn_of_leaks(dataset)
    return dataset


def check_required_groups(encoded: EncodedLabels, named: NamedGroups) -> None:
    """Refuse, before any long work, groups by which `with_groups` could never draw splits."""
    groups = number_equal_keys(named.by_image.get(image) for image in encoded.images)
    if named.is_required and (shortage := _shortage(encoded, groups)):
        raise InputError(f"{named.source}: {shortage}")


def _all_groups(dataset: Dataset) -> NDArray[np.int32]:
    groups = identical_photos(dataset)
    if dataset.group_names is None:
        return groups
    by_name = number_equal_keys(dataset.group_names)
    return merge_groups(by_name, groups) if count_joined(groups) else by_name


def _would_upset(previous: Dataset, plain: Dataset, groups: Integers, is_split_given: bool) -> bool:
    """Return whether `groups` would change the splits or folds of a dataset that predates them."""
    if not previous.predates_groups or previous.classes is None:
        return False
    if is_split_given:
        # These splits stay in any case. The folds matter only while its searches can be resumed.
        return (
            previous.images == plain.images
            and np.array_equal(previous.labels, plain.labels)
            and np.array_equal(previous.splits, plain.splits)
        )
    old_images = set(previous.images)
    return count_joined(groups[[image in old_images for image in plain.images]]) > 0


def _are_usable(
    dataset: Dataset, groups: Integers, named: NamedGroups, is_split_given: bool
) -> bool:
    """Return whether to use the user's groups. Very few suggest a column of something else."""
    shortage = _shortage(dataset, groups)
    if not shortage or (named.is_required and is_split_given):
        return True

    cause = f"{named.source}: {shortage} {describe_largest_group(dataset, groups)}"
    if named.is_required:
        raise InputError(cause)
    log.warning("%s So the groups are ignored, and cross the splits. %s", cause, _HOW_TO_IGNORE)
    return False


def _keep_copies_together(plain: Dataset, is_split_given: bool) -> Dataset:
    photos = identical_photos(plain)
    if not count_joined(photos):
        return plain
    if shortage := _shortage(plain, photos):
        log.warning("%s: %s So identical photos are not kept together.", plain.name, shortage)
        return plain
    return _keep_together(plain, photos, is_split_given)


def _shortage(labelled: Dataset | EncodedLabels, groups: Integers) -> str | None:
    """Say which class lies in too few groups to reach every split, if one does."""
    classes: Sequence[str] = labelled.classes or ()
    for name, count in zip(classes, groups_per_class(labelled.labels, groups), strict=True):
        if count < len(SPLITS):
            return (
                f"the {name!r} images lie in only {counted(count, 'group')}, and train, val and "
                "test need one each."
            )
    return None


def _keep_together(dataset: Dataset, groups: NDArray[np.int32], is_split_given: bool) -> Dataset:
    """Return the dataset with `groups`, and with new splits unless the user gave them."""
    if is_split_given:
        return replace(dataset, groups=groups)

    wanted = class_counts(dataset.labels, dataset.splits, len(SPLITS))
    splits = split_by_groups(dataset.images, dataset.labels, groups, wanted)

    counts = class_counts(dataset.labels, splits, len(SPLITS))
    if is_uneven(counts, wanted):
        shares = [
            f"{'/'.join(f'{100 * count / column.sum():.0f}' for count in column)} for {name!r}"
            for name, column in zip(dataset.classes or (), counts.T, strict=True)
        ]
        log.warning(
            "%s: with each group kept together, the splits are %s, not 60/20/20. %s",
            dataset.name,
            " and ".join(shares),
            describe_largest_group(dataset, groups),
        )
    return replace(dataset, groups=groups, splits=splits)


def _warn_of_few_groups(dataset: Dataset, groups: Integers, named: NamedGroups) -> None:
    count, split = min(
        (len(np.unique(groups[dataset.splits == SPLITS.index(split)])), split)
        for split in ("val", "test")
    )
    images = np.sum(dataset.splits == SPLITS.index(split))
    if count < min(images, _FEW_HELD_OUT_GROUPS):
        log.warning(
            "%s: the %s split has only %s. Intervals and tests resample whole groups, so they "
            "will be unreliable.%s",
            named.source,
            split,
            counted(count, "group"),
            "" if named.is_required else f" {_HOW_TO_IGNORE}",
        )
