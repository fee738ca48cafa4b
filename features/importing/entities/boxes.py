"""The boxes of a dataset's objects, and the sizes of the photos that they lie in."""

import logging
from collections.abc import Sequence

import numpy as np

from privtune.dataset.dataset import Floats
from privtune.features.importing.entities.found import Place

log = logging.getLogger("privtune")

_LARGEST_SHARE = 1.5
"""A box that is given in shares of its photo can stick out of it a little."""


def boxes_and_sizes(
    name: str, places: Sequence[Place | None], image_of: Sequence[int], images: int
) -> tuple[Floats | None, Floats | None]:
    """Return `Detections.box` and `Dataset.sizes`. A dataset has each for all objects or for none.

    Args:
        name: of the files, for messages.
    """
    known = [place for place in places if place]
    if not known or len(known) < len(places):
        if known:
            lacking = len(places) - len(known)
            log.info("%s: no box is stored, because %d of the objects have none.", name, lacking)
        return None, None

    boxes = np.array([place[:4] for place in known], np.float32)
    sizes = np.full((images, 2), np.nan, np.float32)
    sizes[image_of] = [place.photo or (np.nan, np.nan) for place in known]
    reach = np.zeros(images, np.float32)
    np.maximum.at(reach, np.asarray(image_of), (boxes[:, :2] + boxes[:, 2:]).max(axis=1))
    sizes[reach <= _LARGEST_SHARE] = 1
    if np.isnan(sizes).any():
        log.info("%s: has no sizes of the photos, so each ends where its last box does.", name)
        return boxes, None
    return boxes, sizes
