"""Seeded synthetic data with the shape of the published data sets. No photo is behind it."""

from dataclasses import replace

import numpy as np

from privtune.core.errors import InputError, suggest
from privtune.dataset.assignments import SPLITS
from privtune.dataset.dataset import SCENES, Dataset, Detections, Vectors
from privtune.features.published import COCO_CLASSES, SPLIT_SIZES

_SEED = 789
_SCENE_COUNT = 365
_TOPIC_COUNT = 12
"""Each image has a hidden topic. It goes with the label, and shapes the objects and the scenes."""
_SHARE_WITH_PERSON = (0.48, 0.94)
"""The share of public and of private images that show a person. With these, the person rule scores
what it does on PrivacyAlert in the paper's Table 5."""
_KINDS_PER_IMAGE = {"privacyalert": (0.68, 7), "ipd": (0.38, 8)}
"""The mean number of kinds of object besides people, and the most kinds in one image. The means
leave 70% and 80% of the images with at most one kind, as section 6.8 of the paper reports."""
_PERSON = COCO_CLASSES.index("person")


def demo_dataset(size: str = "privacyalert") -> Dataset:
    """Return synthetic data.

    Args:
        size: `privacyalert` or `ipd`, the dataset whose split sizes it has.
    """
    size = size.casefold()
    if size not in SPLIT_SIZES:
        raise InputError(f"--size {size}: unknown. {suggest(size, SPLIT_SIZES)}")
    # The order of the draws from this generator decides the data, and so its fingerprint.
    rng = np.random.default_rng(_SEED)

    # A group is one class in one split, and its number is 2 × split + label.
    group_sizes = np.array([SPLIT_SIZES[size][split] for split in SPLITS]).ravel()
    groups = rng.permutation(np.repeat(np.arange(len(group_sizes)), group_sizes))
    splits, labels = np.divmod(groups, 2)

    # The topics run from mostly public to mostly private. Taking the largest score after adding
    # Gumbel noise draws a topic from the softmax of the scores.
    topic_privacy = np.linspace(-1, 1, _TOPIC_COUNT)
    topic_scores = np.outer(2 * labels - 1, topic_privacy)
    topics = (topic_scores + rng.gumbel(size=topic_scores.shape)).argmax(axis=1)

    scenes = [f"synthetic-scene-{number:03}" for number in range(_SCENE_COUNT)]
    return Dataset(
        name=f"demo-{size}",
        images=[f"synthetic-{number:05}" for number in range(len(labels))],
        classes=("public", "private"),
        labels=labels.astype(np.int8),
        splits=splits.astype(np.int8),
        entities=COCO_CLASSES,
        detections=_draw_detections(rng, labels, topics, *_KINDS_PER_IMAGE[size]),
        vectors={SCENES: replace(_draw_scene_logits(rng, labels, topics), names=scenes)},
        synthetic=True,
        provenance={"source": "demo", "size": size, "seed": _SEED},
    )


def _draw_detections(
    rng: np.random.Generator,
    labels: np.ndarray,
    topics: np.ndarray,
    mean_kinds: float,
    max_kinds: int,
) -> Detections:
    """Draw the people by each image's label, and the other objects by its topic."""
    image_count = len(labels)
    other_kinds = len(COCO_CLASSES) - 1
    shape = (image_count, other_kinds)

    # Ranking the scores after adding Gumbel noise draws kinds without replacement.
    popularity = -np.log(2 + rng.permutation(other_kinds))
    scores_by_topic = popularity + rng.normal(size=(_TOPIC_COUNT, other_kinds))
    ranks = np.argsort(-scores_by_topic[topics] - rng.gumbel(size=shape)).argsort()
    kinds = rng.geometric(1 / (1 + mean_kinds), image_count) - 1
    kinds = np.minimum(kinds, max_kinds - 1)
    other_counts = np.where(ranks < kinds[:, None], rng.geometric(0.75, shape), 0)

    has_person = rng.random(image_count) < np.take(_SHARE_WITH_PERSON, labels)
    person_counts = np.where(has_person, rng.geometric(np.take((0.45, 0.7), labels)), 0)

    # People are the first of COCO's classes. Each count becomes that many detections.
    counts = np.column_stack([person_counts, other_counts])
    image, entity = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)

    # People in private images stand closer to the camera, so a detector is surer of them.
    is_close_up = (entity == _PERSON) & (labels[image] == 1)
    confidence = 0.6 + 0.38 * rng.beta(np.where(is_close_up, 4, 2), 1.5)
    return Detections.ordered(image, entity, confidence.round(3))


def _draw_scene_logits(rng: np.random.Generator, labels: np.ndarray, topics: np.ndarray) -> Vectors:
    """Draw `[images, scenes]` as the sum of a topic's logits, a trace of the label, and noise."""
    logits_by_topic = 1.5 * rng.normal(size=(_TOPIC_COUNT, _SCENE_COUNT))
    # This noise lies along the label's own direction, so no amount of training can remove it.
    noisy_labels = labels + 0.8 * rng.normal(size=len(labels))
    label_direction = 0.5 * rng.normal(size=_SCENE_COUNT)
    logits = logits_by_topic[topics] + np.outer(noisy_labels, label_direction)
    return Vectors.of((logits + rng.normal(size=logits.shape)).round(3))
