"""A model's answers for one split of a labelled dataset, which need not be its own."""

import logging
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError, suggest
from privtune.dataset.assignments import SPLITS
from privtune.dataset.measures import Answers
from privtune.dataset.resampling import count_groups
from privtune.dataset.spelling import SPLIT_SPELLINGS, class_key
from privtune.dataset.target import Labels, Target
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


def labels_for(card: ModelCard, dataset: Dataset, positive: str | None) -> Labels:
    """Return a dataset's labels with the classes in the model's order, and -1 where there is none.

    Args:
        positive: the dataset's class that the user says is the model's positive one.

    Raises:
        InputError: neither the user nor the names say which class is which.
    """
    target, given = card.target, dataset.target
    if given is None:
        raise InputError(f"{dataset.name}: has no labels. `privtune predict` works without them.")
    if given.is_exclusive != target.is_exclusive or (given.shape and not target.shape):
        raise InputError(f"{dataset.name}: has {given.summary}, and the model {target.summary}.")
    if card.positive is not None:
        return _positive_or_not(card, dataset, positive)

    if positive is not None:
        raise InputError(
            f"--positive: the model has {target.summary}, which are matched by name. Leave it out."
        )
    try:
        return target.translated(dataset.labels, _spelled_as(target, given.classes))
    except KeyError as error:
        raise InputError(
            f"{dataset.name}: only one of the dataset and the model has the {target.noun} {error}. "
            f"They are matched by name, and the model has {', '.join(target.classes)}."
        ) from None


def _spelled_as(target: Target, names: Sequence[str]) -> list[str]:
    spelling = {class_key(name): name for name in target.classes}
    return [spelling.get(class_key(name), name) for name in names]


def _positive_or_not(card: ModelCard, dataset: Dataset, positive: str | None) -> Labels:
    """Match two classes, for which one shared name is enough."""
    assert dataset.classes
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
        if not (is_same or is_reversed) or (is_reversed and _is_code(card.classes[1])):
            raise InputError(
                f"{listed}, of which the second is positive. The model's positive class is "
                f"{card.classes[1]!r}. Say with --positive which of the two means the same."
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


def in_split(dataset: Dataset, split: str) -> NDArray[np.bool_]:
    return np.asarray(
        dataset.splits >= 0 if split == ALL else dataset.splits == SPLITS.index(split)
    )


def unseen_images(
    target: Target,
    dataset: Dataset,
    labels: Labels,
    split: str,
    is_seen: NDArray[np.bool_],
    is_missing: NDArray[np.bool_],
) -> tuple[Indices, int]:
    """Return the images of a split that can be measured on, and how many seen ones are left out.

    Args:
        labels: from `labels_for`, for a model of this `target`.
        is_missing: the images of the split that a table has no prediction for.
    """
    assert dataset.target
    is_in_split = in_split(dataset, split)
    images = np.flatnonzero(is_in_split & ~is_seen & ~is_missing)
    left_out = int(np.sum(is_in_split & is_seen))

    absent = _absent(target, labels[images])
    if len(target.classes) - len(absent) < (2 if target.is_exclusive else 1):
        name = (_absent(dataset.target, dataset.labels[images]) or absent)[0]
        cause = f"{dataset.name}: --split {split} has no {name!r} image"
        if is_missing.any():
            cause += " with a prediction"
        elif left_out:
            example = dataset.images[np.flatnonzero(is_in_split & is_seen)[0]]
            cause += (
                f" that is new: {left_out:,} of its {is_in_split.sum():,} images, such as "
                f"{example!r}, have trained or validated the model. Measure it on its own test "
                "split, or on other images"
            )
        raise InputError(f"{cause}.")
    if absent:
        _log.warning(
            "%s: none of these %s images has %s, so the means leave %s out.",
            *(dataset.name, f"{len(images):,}", " or ".join(map(repr, absent))),
            "it" if len(absent) == 1 else "them",
        )
    if dataset.groups is not None and count_groups(len(images), dataset.groups[images]) == 1:
        _log.warning("%s: these images are all one group, so there is no interval.", dataset.name)
    return images, left_out


def _absent(target: Target, labels: Labels) -> list[str]:
    return [name for name, size in target.sizes(labels).items() if not size]


def check_same_target(first: ModelCard, second: ModelCard) -> None:
    """Refuse two models that do not answer the same question."""
    if first.positive is not None and second.positive is not None:
        return  # Each is matched to the dataset's two classes.
    names = _spelled_as(first.target, second.classes)
    if first.multi_label != second.multi_label or set(names) != set(first.classes):
        has = [f"{one.target.summary} ({', '.join(one.classes)})" for one in (first, second)]
        raise InputError(f"The models cannot be compared: one has {has[0]}, the other {has[1]}.")


def in_order_of(first: Target, labels: Labels, second: Target, answers: Answers) -> Answers:
    """Return the second model's answers with the classes in the order of the first's `labels`."""
    if not first.shape:
        is_opposite = (labels != answers.labels).all()
        return Answers(labels, -answers.margins, ~answers.predicted) if is_opposite else answers
    names = _spelled_as(first, second.classes)
    margins = answers.margins[:, [names.index(name) for name in first.classes]]
    return Answers(labels, margins, first.translated(answers.predicted, names))


def answers_of(
    model: FittedModel, dataset: Dataset, labels: NDArray[np.int8], images: Indices
) -> Answers:
    """Apply a model to some images of a dataset, whose `labels` are from `labels_for`."""
    margins = finite_margins(model, dataset)[images]
    groups = None if dataset.groups is None else dataset.groups[images]
    return Answers.at(model.card.cut, labels[images], margins, groups)


def finite_margins(model: FittedModel, dataset: Dataset) -> NDArray[np.float64]:
    """Return each image's margins, as long as the model knows some of the entities."""
    margins = model.margins(dataset, max_unknown_share=1)
    # An image far outside the training data can overflow. The search treats it in the same way.
    return np.nan_to_num(margins, posinf=_HUGE, neginf=-_HUGE)
