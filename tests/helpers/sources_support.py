"""Synthetic examples that have every source of the key `input`."""

import dataclasses

import numpy as np

from privtune.dataset.dataset import Tagging
from privtune.models.inputs.examples import Examples

from support import small_dataset


def words_of(tags_by_image):
    names = sorted({tag for tags in tags_by_image for tag in tags})
    rows = [(at, names.index(tag)) for at, tags in enumerate(tags_by_image) for tag in sorted(tags)]
    return {"tags": Tagging(names, *np.array(rows, np.int32).T)}


def examples_with_every_source(**sizes):
    """`small_dataset`, in which the tag `family` and concept 0 also tell the class."""
    examples = Examples.of(small_dataset(**sizes), ["scenes"])
    generator = np.random.default_rng(1)
    images = len(examples.labels)

    tags = [
        {f"tag-{n}" for n in generator.integers(150, size=generator.integers(9))}
        for _ in range(images)
    ]
    for image in np.flatnonzero(examples.labels & (generator.random(images) < 0.9)):
        tags[image].add("family")

    concepts = 0.1 + 0.001 * generator.normal(size=(images, 3))
    concepts[:, 0] += 0.004 * examples.labels
    vectors = {
        "image": generator.normal(size=(images, 20)),
        "imagenet": 5 * generator.normal(size=(images, 7)),
        "concepts": concepts,
    }
    vectors = {name: matrix.astype(np.float32) for name, matrix in vectors.items()}
    return dataclasses.replace(examples, vectors=examples.vectors | vectors, words=words_of(tags))
