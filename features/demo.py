"""Seeded synthetic data with the shape of the published data sets. No photo is behind it."""

import numpy as np

from privtune.core.errors import InputError, suggest
from privtune.features.dataset import SCENES, SPLITS, Dataset, Detections, Vectors
from privtune.features.published import COCO_CLASSES, SPLIT_SIZES

_SEED = 789
_SCENES = 365
_SETTINGS = 12
"""Each image has a hidden setting, which colours its label, its objects and its scene logits."""
_PERSON_SHARE = (0.48, 0.94)
"""Of public and of private images: what the person rule scores on PrivacyAlert (Table 5)."""
_SPARSITY = {"privacyalert": (0.68, 7), "ipd": (0.38, 8)}
"""The mean number of kinds besides people, and the most kinds in one image. The means leave
70% and 80% of the images with at most one kind, as section 6.8 of the paper reports."""


def demo_dataset(size: str = "privacyalert") -> Dataset:
    """Return synthetic data with the split sizes of `privacyalert` or `ipd`."""
    size = size.casefold()
    if size not in SPLIT_SIZES:
        raise InputError(f"--size {size}: unknown. {suggest(size, SPLIT_SIZES)}")
    rng = np.random.default_rng(_SEED)
    sizes = np.array([SPLIT_SIZES[size][split] for split in SPLITS]).ravel()
    splits, labels = np.divmod(rng.permutation(np.repeat(np.arange(6), sizes)), 2)

    lean = np.linspace(-1, 1, _SETTINGS)
    affinity = np.outer(2 * labels - 1, lean) + rng.gumbel(size=(len(labels), _SETTINGS))
    settings = affinity.argmax(axis=1)

    return Dataset(
        name=f"demo-{size}",
        images=[f"synthetic-{number:05}" for number in range(len(labels))],
        classes=("public", "private"),
        labels=labels.astype(np.int8),
        splits=splits.astype(np.int8),
        entities=COCO_CLASSES,
        detections=_objects(rng, labels, settings, *_SPARSITY[size]),
        scenes=[f"synthetic-scene-{number:03}" for number in range(_SCENES)],
        vectors={SCENES: _scene_logits(rng, labels, settings)},
        synthetic=True,
        provenance={"source": "demo", "size": size, "seed": _SEED},
    )


def _objects(
    rng: np.random.Generator,
    labels: np.ndarray,
    settings: np.ndarray,
    mean_kinds: float,
    most_kinds: int,
) -> Detections:
    images, others = len(labels), len(COCO_CLASSES) - 1
    popularity = -np.log(2 + rng.permutation(others))
    by_setting = popularity + rng.normal(size=(_SETTINGS, others))
    # Ranking Gumbel-perturbed scores draws kinds without replacement.
    rank = np.argsort(-by_setting[settings] - rng.gumbel(size=(images, others))).argsort()
    kinds = np.minimum(rng.geometric(1 / (1 + mean_kinds), images) - 1, most_kinds - 1)

    counts = np.zeros((images, 1 + others), np.int64)
    counts[:, 1:] = (rank < kinds[:, None]) * rng.geometric(0.75, (images, others))
    has_person = rng.random(images) < np.take(_PERSON_SHARE, labels)
    counts[:, 0] = has_person * rng.geometric(np.take((0.45, 0.7), labels))

    image, entity = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    close_up = (entity == 0) & (labels[image] == 1)
    confidence = 0.6 + 0.38 * rng.beta(2 + 2 * close_up, 1.5)
    return Detections.ordered(image, entity, confidence.round(3))


def _scene_logits(rng: np.random.Generator, labels: np.ndarray, settings: np.ndarray) -> Vectors:
    by_setting = 1.5 * rng.normal(size=(_SETTINGS, _SCENES))
    # The label blurs along its own direction, which no amount of training can undo.
    blurred_label = labels + 0.8 * rng.normal(size=len(labels))
    logits = by_setting[settings] + np.outer(blurred_label, 0.5 * rng.normal(size=_SCENES))
    return Vectors.of((logits + rng.normal(size=logits.shape)).round(3))
