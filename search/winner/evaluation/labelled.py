"""A model's answers for one split of a labelled dataset, which need not be its own."""

import logging

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError, suggest
from privtune.features import Dataset
from privtune.features.dataset import SPLITS
from privtune.features.importing.labels import SPLIT_SPELLINGS
from privtune.features.spelling import class_key
from privtune.models.inputs.examples import Indices
from privtune.search.stats.resampling import count_groups
from privtune.search.winner.card import ModelCard
from privtune.search.winner.evaluation.intervals import Answers
from privtune.search.winner.model import Model
from privtune.search.winner.prediction import dataset_margins

ALL = "all"

_HUGE = float(np.finfo(np.float32).max)

_log = logging.getLogger("privtune")


def checked_split(split: str) -> str:
    """Return `train`, `val`, `test` or `all` for any usual spelling of one."""
    spelling = split.strip().casefold()
    if spelling == ALL:
        return ALL
    if spelling not in SPLIT_SPELLINGS:
        raise InputError(f"--split {split}: no such split. {suggest(spelling, [*SPLITS, ALL])}")
    return SPLITS[SPLIT_SPELLINGS[spelling]]


def labelled_images(dataset: Dataset, split: str) -> Indices:
    """Return the positions of a split's images, or refuse a dataset that cannot be measured on."""
    if dataset.classes is None:
        raise InputError(f"{dataset.name}: has no labels. `privtune predict` works without them.")
    if split == ALL:
        images = np.flatnonzero(dataset.labels >= 0)
    else:
        images = np.flatnonzero(dataset.splits == SPLITS.index(split))

    for label, name in enumerate(dataset.classes):
        if label not in dataset.labels[images]:
            raise InputError(f"{dataset.name}: --split {split} has no {name!r} image.")
    if dataset.groups is not None and count_groups(len(images), dataset.groups[images]) == 1:
        _log.warning("%s: these images are all one group, so there is no interval.", dataset.name)
    return images


def answers_of(model: Model, dataset: Dataset, images: Indices) -> Answers:
    """Apply a model to some images. The label 1 is the model's positive class."""
    margins = finite_margins(model, dataset)[images]
    labels = dataset.labels[images]
    if is_reversed(model.card, dataset):
        labels = 1 - labels
    groups = None if dataset.groups is None else dataset.groups[images]
    return Answers(labels, margins, margins > model.card.cut, groups)


def finite_margins(model: Model, dataset: Dataset) -> NDArray[np.float64]:
    """Return a margin for each image, however many of the entities are unknown to the model."""
    margins = dataset_margins(model, dataset, max_unknown_share=1)
    # An image far outside the training data can overflow. The search treats it in the same way.
    return np.nan_to_num(margins, posinf=_HUGE, neginf=-_HUGE)


def is_reversed(card: ModelCard, dataset: Dataset) -> bool:
    """Say whether the names show that the dataset's positive class is the model's negative one."""
    negative, positive = _comparable(card.classes)
    its_negative, its_positive = _comparable(dataset.classes)
    return its_negative == positive or its_positive == negative


def warn_of_other_classes(card: ModelCard, dataset: Dataset) -> None:
    """Say how the classes are matched, unless they are the same in the same order."""
    if _comparable(card.classes) == _comparable(dataset.classes):
        return
    assert dataset.classes
    negative, positive = dataset.classes[::-1] if is_reversed(card, dataset) else dataset.classes
    _log.warning(
        "%s: its %r counts as the model's positive class, %r, and its %r as %r.",
        *(dataset.name, positive, card.classes[1], negative, card.classes[0]),
    )


def _comparable(classes: tuple[str, str] | None) -> list[str]:
    assert classes
    return [class_key(name) for name in classes]
