"""Synthetic datasets with several sources, of which some tell the class and some do not."""

import dataclasses

import numpy as np

from privtune.dataset.dataset import Tagging, Vectors

from support import small_dataset


def with_tags(dataset, telling=True, kinds=30, seed=1):
    """Give each image a few random tags. If they are `telling`, private ones get `tag-0` more."""
    rng = np.random.default_rng(seed)
    chances = np.full((len(dataset.images), kinds), 3 / kinds)
    if telling:
        chances[:, 0] = np.where(dataset.labels, 0.75, 0.08)
    image, tag = np.nonzero(rng.random(chances.shape) < chances)
    names = [f"tag-{number}" for number in range(kinds)]
    return dataclasses.replace(dataset, words={"tags": Tagging.ordered(names, image, tag)})


def with_vectors(dataset, **matrices):
    added = {name: Vectors.of(matrix) for name, matrix in matrices.items()}
    return dataclasses.replace(dataset, vectors={**dataset.vectors, **added})


def entities_only(**options):
    return dataclasses.replace(small_dataset(**options), vectors={})
