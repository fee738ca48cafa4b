"""Where an extraction's tags come from: a table, the labels' dataset, or the last extraction."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TypeAlias

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.dataset import TAGS, Dataset, Tagging

log = logging.getLogger("privtune")

NO_TAGS = "none"
"""The value of `--tags` for a dataset without tags, whatever its labels or its folder have."""

TagsByImage: TypeAlias = Mapping[str, Sequence[str]]


def tags_by_image(images: Sequence[str], tagging: Tagging) -> TagsByImage:
    """Return the tags of each image that has any."""
    found = defaultdict(list)
    for image, tag in zip(tagging.image.tolist(), tagging.tag.tolist(), strict=True):
        found[images[image]].append(tagging.names[tag])
    return dict(found)


def unnamed_tags(
    from_labels: TagsByImage | None, previous: Dataset | None, digests: Mapping[str, str]
) -> TagsByImage | None:
    """Return the tags of an extraction without `--tags`: the labels', or else the last ones.

    Args:
        digests: the hash of each image's photo, by which a renamed one keeps its tags.

    Raises:
        InputError: the last tags would be kept, but there are new photos, whose tags are unknown.
    """
    if previous is None or TAGS not in previous.words:
        return from_labels
    old_tags = tags_by_image(previous.images, previous.words[TAGS])
    if from_labels is not None:
        still_there = old_tags.keys() & digests.keys()
        if any(from_labels.get(image) != old_tags[image] for image in still_there):
            log.warning("%s: the tags of the labels' dataset replace its own.", previous.name)
        return from_labels

    old_images = set(previous.images)
    old_image_by_digest = dict(zip(previous.digests or (), previous.images, strict=False))

    kept = {}
    new_images = []
    for image, digest in digests.items():
        old_image = image if image in old_images else old_image_by_digest.get(digest)
        if old_image is None:
            new_images.append(image)
        elif old_image in old_tags:
            kept[image] = old_tags[old_image]

    if new_images:
        raise InputError(
            f"{previous.name}: has tags, and none are known for "
            f"{counted(len(new_images), 'new photo')}, such as {min(new_images)!r}. Give the tags "
            "of all photos with --tags FILE, or say --tags none. No photo will be computed again."
        )
    log.info(
        "%s: keeps its tags. --tags FILE replaces them, and --tags none removes them.",
        previous.name,
    )
    return kept
