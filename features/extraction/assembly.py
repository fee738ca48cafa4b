"""The dataset that the cached features of some photos make."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from privtune.features.dataset import SCENES, Dataset, Detections, Floats, Photos, Vectors
from privtune.features.extraction.cache import Cache
from privtune.features.extraction.selection import Selection
from privtune.features.extraction.stages import OBJECTS, Stage

_BLOCK_PHOTOS = 256
_SAME_DATA = 0.95
"""The share of a published data set's photos from which results are compared with the paper's."""


def assemble(
    name: str,
    selection: Selection,
    digests: Mapping[str, str],
    stages: Sequence[Stage],
    cache: Cache,
    pixels: bool,
) -> Dataset:
    """Return the dataset of the images in `digests`. Its vectors are read from the open `cache`."""
    known = selection.encode(digests)
    photos = [digests[image] for image in known.images]
    outputs = {stage.name: cache.output(stage.key) for stage in stages}

    def rows(stage: Stage, some: Sequence[str]) -> list[Floats]:
        return [cache.features(stage.key, photo, outputs[stage.name].width) for photo in some]

    def blocks(stage: Stage) -> Iterator[Floats]:
        for start in range(0, len(photos), _BLOCK_PHOTOS):
            yield np.concatenate(rows(stage, photos[start : start + _BLOCK_PHOTOS]))

    detections, vectors = Detections.ordered([], []), {}
    for stage in stages:
        if stage.name == OBJECTS:
            by_photo = rows(stage, photos)
            images = np.repeat(np.arange(len(photos)), list(map(len, by_photo)))
            found = np.concatenate(by_photo)
            detections = Detections.ordered(images, found[:, 0], found[:, 1], found[:, 2:])
        else:
            vectors[stage.name] = Vectors(outputs[stage.name].width, partial(blocks, stage))

    files = [selection.photos[image].file for image in known.images]
    provenance: dict[str, Any] = {"source": "extract"}
    lender = selection.lender
    if (
        lender
        and "published" in lender.provenance
        and len(photos) >= _SAME_DATA * len(lender.images)
    ):
        provenance["published"] = lender.provenance["published"]
    return Dataset(
        name=name,
        **vars(known),
        entities=outputs[OBJECTS].names if OBJECTS in outputs else [],
        detections=detections,
        scenes=outputs[SCENES].names if SCENES in outputs else [],
        vectors=vectors,
        photos=Photos(str(selection.root.resolve()), files, photos) if pixels else None,
        provenance=provenance | {stage.name: stage.provenance() for stage in stages},
    )
