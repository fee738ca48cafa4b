"""A synthetic dataset with every source, for applying models to."""

import dataclasses

import numpy as np

from privtune.dataset.dataset import Tagging, Vectors

from support import small_dataset

TAGS = ["person", "家族", "new york", "=1+1", "lake", "only held out", "only once"]
CONCEPTS = ["a passport", "person", "a tree"]


def with_every_source():
    """The first tag, the first concept and the embedding tell the class, as entity 0 does."""
    dataset, rng = small_dataset(), np.random.default_rng(1)
    labels = dataset.labels
    chances = np.full((len(labels), len(TAGS)), 0.2)
    chances[:, 0] = np.where(labels, 0.7, 0.05)
    chances[dataset.splits == 0, -2:] = 0
    chances[0, -1] = 1

    vectors = dict(dataset.vectors)
    for name, width in {"image": 8, "imagenet": 5, "concepts": len(CONCEPTS)}.items():
        matrix = 3 + rng.normal(size=(len(labels), width))
        matrix[:, 0] += 2 * labels
        vectors[name] = Vectors.of(matrix, CONCEPTS if name == "concepts" else ())
    return dataclasses.replace(
        dataset,
        words={"tags": Tagging.ordered(TAGS, *np.nonzero(rng.random(chances.shape) < chances))},
        vectors=vectors,
        provenance={"image": {"model": "hf:one", "weights": "1"}},
    )


def tags_of(dataset, image):
    tagging = dataset.words["tags"]
    return [tagging.names[tag] for tag in tagging.tag[tagging.image == image]]


def renamed(dataset, source, names):
    """Give a source's words or columns other names."""
    field = "words" if source in dataset.words else "vectors"
    stored = getattr(dataset, field)
    changed = stored | {source: dataclasses.replace(stored[source], names=names)}
    return dataclasses.replace(dataset, **{field: changed})
