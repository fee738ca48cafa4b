"""Assembling a dataset from the features in the cache."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from privtune.features.dataset import SCENES, Dataset, Detections, Floats, Photos, Vectors
from privtune.features.extraction.cache import FeatureCache
from privtune.features.extraction.selection import Selection
from privtune.features.extraction.stages import OBJECTS, Stage

_PHOTOS_PER_BLOCK = 256
_MIN_SHARE_OF_PUBLISHED = 0.95
"""A dataset with this share of a published data set's photos is compared with the paper."""


def assemble_dataset(
    name: str,
    selection: Selection,
    digests: Mapping[str, str],
    stages: Sequence[Stage],
    cache: FeatureCache,
    with_pixels: bool,
) -> Dataset:
    """Return the dataset of the images in `digests`, which gives the hash of each one's photo.

    The dataset reads its vectors from `cache`, so it must be saved while the cache is open.
    """
    encoded = selection.encode(digests)
    ordered_digests = [digests[image] for image in encoded.images]

    entities: list[str] = []
    detections = Detections.ordered([], [])
    scenes: list[str] = []
    vectors = {}
    for stage in stages:
        schema = cache.schema(stage.key)
        if stage.name == OBJECTS:
            entities = schema.names
            detections = _to_detections(cache.features(stage.key, ordered_digests))
        else:
            blocks = partial(_read_blocks, cache, stage, ordered_digests)
            vectors[stage.name] = Vectors(schema.width, blocks)
        if stage.name == SCENES:
            scenes = schema.names

    photos = None
    if with_pixels:
        files = [selection.photos[image].file for image in encoded.images]
        photos = Photos(str(selection.root.resolve()), files, ordered_digests)

    return Dataset(
        name=name,
        **vars(encoded),
        entities=entities,
        detections=detections,
        scenes=scenes,
        vectors=vectors,
        photos=photos,
        provenance=_provenance(selection, len(ordered_digests), stages),
    )


def _to_detections(rows_by_photo: Sequence[Floats]) -> Detections:
    """Join each photo's `[objects, 6]`, whose columns `OutputSchema` describes."""
    counts = [len(rows) for rows in rows_by_photo]
    images = np.repeat(np.arange(len(rows_by_photo)), counts)
    rows = np.concatenate(rows_by_photo)
    return Detections.ordered(images, entity=rows[:, 0], confidence=rows[:, 1], box=rows[:, 2:])


def _read_blocks(cache: FeatureCache, stage: Stage, digests: Sequence[str]) -> Iterator[Floats]:
    for start in range(0, len(digests), _PHOTOS_PER_BLOCK):
        block = digests[start : start + _PHOTOS_PER_BLOCK]
        yield np.concatenate(cache.features(stage.key, block))


def _provenance(selection: Selection, image_count: int, stages: Sequence[Stage]) -> dict[str, Any]:
    provenance: dict[str, Any] = {"source": "extract"}
    source = selection.label_dataset
    if source is not None and "published" in source.provenance:
        has_nearly_all_photos = image_count >= _MIN_SHARE_OF_PUBLISHED * len(source.images)
        if has_nearly_all_photos:
            provenance["published"] = source.provenance["published"]
    for stage in stages:
        provenance[stage.name] = stage.provenance()
    return provenance
