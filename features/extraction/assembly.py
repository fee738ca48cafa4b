"""Assembling a dataset from the features in the cache."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from privtune.dataset.assignments import Assignments
from privtune.dataset.dataset import (
    CONCEPTS,
    SCENES,
    TAGS,
    Dataset,
    Detections,
    Floats,
    Photos,
    Vectors,
)
from privtune.dataset.decoding import upright_size
from privtune.features.extraction.cache import FeatureCache
from privtune.features.extraction.concepts.scores import Concepts
from privtune.features.extraction.selection import Selection
from privtune.features.extraction.stages import OBJECTS, Stage
from privtune.features.importing.splitting import with_assignments
from privtune.features.importing.tags import encode_tags

_PHOTOS_PER_BLOCK = 256
_MIN_SHARE_OF_PUBLISHED = 0.95
"""A dataset with this share of a published data set's photos is compared with the paper."""


def assemble_dataset(
    name: str,
    selection: Selection,
    digests: Mapping[str, str],
    stages: Sequence[Stage],
    cache: FeatureCache,
    concepts: Concepts | None,
    with_pixels: bool,
    earlier: Assignments | None,
) -> Dataset:
    """Return the dataset of the images in `digests`, which gives the hash of each one's photo.

    The dataset reads its vectors from `cache`, so it must be saved while the cache is open.
    Images keep the splits and folds that they had `earlier`. A copy of a photo that is in an
    earlier split is left out.
    """
    division = selection.divide(digests, earlier)
    ordered_digests = [digests[image] for image in division.images]

    entities: list[str] = []
    detections = Detections.ordered([], [])
    vectors = {}
    for stage in stages:
        schema = cache.schema(stage.key)
        if stage.name == OBJECTS:
            entities = schema.names
            detections = _to_detections(cache.features(stage.key, ordered_digests))
        elif stage.name == CONCEPTS:
            assert concepts is not None, "the stage is planned only for a list of concepts"
            blocks = partial(_score_blocks, concepts, cache, stage, ordered_digests)
            vectors[CONCEPTS] = Vectors(len(concepts.phrases), blocks, list(concepts.phrases))
        else:
            blocks = partial(_read_blocks, cache, stage, ordered_digests)
            names = schema.names if stage.name == SCENES else ()
            vectors[stage.name] = Vectors(schema.width, blocks, names)

    files = [selection.photos[image].file for image in division.images]
    sizes = None
    if detections.box is not None:
        sizes = np.array([upright_size(selection.root / file) for file in files], np.float32)
    photos = None
    if with_pixels:
        photos = Photos(str(selection.root.resolve()), files, ordered_digests)

    words = {}
    if selection.tags is not None:
        tags_of_images = [selection.tags.get(image, ()) for image in division.images]
        words[TAGS] = encode_tags(enumerate(tags_of_images))

    dataset = Dataset(
        name=name,
        **vars(division),
        entities=entities,
        detections=detections,
        vectors=vectors,
        photos=photos,
        provenance=_provenance(selection, len(ordered_digests), stages),
        digests=ordered_digests,
        words=words,
        sizes=sizes,
    )
    return with_assignments(dataset, earlier)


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


def _score_blocks(
    concepts: Concepts, cache: FeatureCache, stage: Stage, digests: Sequence[str]
) -> Iterator[Floats]:
    return map(concepts.scores, _read_blocks(cache, stage, digests))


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
