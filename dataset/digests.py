"""Short digests of each image's name and features, which are the same in any dataset."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.dataset import ENTITIES, Dataset

Digests = NDArray[np.uint64]


def digests_of(contents: Iterable[bytes]) -> Digests:
    """Return the first 64 bits of each one's SHA-256. Stored models hold these."""
    joined = b"".join(hashlib.sha256(content).digest()[:8] for content in contents)
    return np.frombuffer(joined, "<u8").copy()


def feature_digests(dataset: Dataset) -> dict[str, Digests]:
    """Return a digest of each image's entities, words and named scores, or 0 where it has none."""
    image_count = len(dataset.images)
    found = dataset.detections
    digests = {ENTITIES: _of_words(image_count, found.image, found.entity, dataset.entities)}
    for source, tagging in dataset.words.items():
        digests[source] = _of_words(image_count, tagging.image, tagging.tag, tagging.names)
    for source, vectors in dataset.vectors.items():
        if vectors.names:
            digests[source] = digests_of(row.tobytes() for rows in vectors.blocks() for row in rows)
    return digests


def only_adds_images(previous: Dataset, dataset: Dataset) -> bool:
    """Say whether a dataset has more images, and the same labels and features for the others."""
    position_of = {image: position for position, image in enumerate(dataset.images)}
    if dataset.classes != previous.classes or not position_of.keys() > set(previous.images):
        return False
    positions = [position_of[image] for image in previous.images]

    if previous.relations and not dataset.relations:
        return False
    before, after = feature_digests(previous), feature_digests(dataset)
    return np.array_equal(previous.labels, dataset.labels[positions]) and all(
        source in after and np.array_equal(before[source], after[source][positions])
        for source in before
    )


def _of_words(
    image_count: int, images: NDArray[np.int32], words: NDArray[np.int32], vocabulary: Sequence[str]
) -> Digests:
    """Add up the digests of each image's words, so that their order plays no part."""
    sums = np.zeros(image_count, np.uint64)
    np.add.at(sums, images, digests_of(word.encode() for word in vocabulary)[words])
    return sums
