"""A model's answers for one split of a labelled dataset, which need not be its own."""

import logging

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError, suggest
from privtune.dataset.assignments import SPLITS
from privtune.dataset.measures import Answers
from privtune.dataset.resampling import count_groups
from privtune.dataset.spelling import SPLIT_SPELLINGS, class_key
from privtune.features import Dataset
from privtune.inference.card import ModelCard
from privtune.inference.model import FittedModel
from privtune.models.inputs.examples import Indices

ALL = "all"

_TRUTH_VALUES = ("true", "false", "yes", "no")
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


def labels_for(card: ModelCard, dataset: Dataset, positive: str | None) -> NDArray[np.int8]:
    """Return a dataset's labels with 1 for the model's positive class, and -1 where there is none.

    Args:
        positive: the dataset's class that the user says is the model's positive one.

    Raises:
        InputError: neither the user nor the names say which class is which.
    """
    if dataset.classes is None:
        raise InputError(f"{dataset.name}: has no labels. `privtune predict` works without them.")
    names = [class_key(name) for name in dataset.classes]
    listed = f"{dataset.name}: its classes are {dataset.classes[0]!r} and {dataset.classes[1]!r}"

    if positive is not None:
        if class_key(positive) not in names:
            raise InputError(f"{listed}, and --positive {positive!r} is neither.")
        positive_label = names.index(class_key(positive))
    else:
        known = [class_key(name) for name in card.classes]
        is_same = names[0] == known[0] or names[1] == known[1]
        is_reversed = names[0] == known[1] or names[1] == known[0]
        # One dataset writes private as 1 and the next as 0, so such a name alone settles nothing.
        if not (is_same or is_reversed) or (is_reversed and _is_code(card.target.positive)):
            raise InputError(
                f"{listed}, of which the second is positive. The model's positive class is "
                f"{card.target.positive!r}. Say with --positive which of the two means the same."
            )
        positive_label = int(is_same)
    return np.where(dataset.labels < 0, -1, dataset.labels == positive_label).astype(np.int8)


def _is_code(name: str) -> bool:
    return class_key(name).lstrip("-").isdecimal() or class_key(name) in _TRUTH_VALUES


def seen_among(model: FittedModel, dataset: Dataset, labels: NDArray[np.int8]) -> NDArray[np.bool_]:
    """Return whether each image of a dataset has trained or validated a model."""
    if model.seen:
        return model.seen.among(dataset, labels)
    _log.warning(
        "%s: is too old to list the images that it has seen, and its dataset, %s, is not found. "
        "So no image is left out. `privtune export` with --data adds the list.",
        *(model.origin, model.card.dataset),
    )
    return np.zeros(len(labels), bool)


def unseen_images(dataset: Dataset, split: str, is_seen: NDArray[np.bool_]) -> tuple[Indices, int]:
    """Return the images of a split that can be measured on, and how many seen ones are left out."""
    assert dataset.classes
    in_split = dataset.labels >= 0 if split == ALL else dataset.splits == SPLITS.index(split)
    images = np.flatnonzero(in_split & ~is_seen)
    left_out = int(np.sum(in_split & is_seen))

    for label, name in enumerate(dataset.classes):
        if label in dataset.labels[images]:
            continue
        cause = f"{dataset.name}: --split {split} has no {name!r} image"
        if left_out:
            example = dataset.images[np.flatnonzero(in_split & is_seen)[0]]
            cause += (
                f" that is new: {left_out:,} of its {in_split.sum():,} images, such as "
                f"{example!r}, have trained or validated the model. Measure it on its own test "
                "split, or on other images"
            )
        raise InputError(f"{cause}.")
    if dataset.groups is not None and count_groups(len(images), dataset.groups[images]) == 1:
        _log.warning("%s: these images are all one group, so there is no interval.", dataset.name)
    return images, left_out


def answers_of(
    model: FittedModel, dataset: Dataset, labels: NDArray[np.int8], images: Indices
) -> Answers:
    """Apply a model to some images of a dataset, whose `labels` are from `labels_for`."""
    margins = finite_margins(model, dataset)[images]
    groups = None if dataset.groups is None else dataset.groups[images]
    return Answers.at(model.card.cut, labels[images], margins, groups)


def finite_margins(model: FittedModel, dataset: Dataset) -> NDArray[np.float64]:
    """Return a margin for each image, as long as the model knows some of the entities."""
    margins = model.margins(dataset, max_unknown_share=1)
    # An image far outside the training data can overflow. The search treats it in the same way.
    return np.nan_to_num(margins, posinf=_HUGE, neginf=-_HUGE)
