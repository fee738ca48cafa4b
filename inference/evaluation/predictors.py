"""What `evaluate` and `compare` measure: a model, or a table of predictions."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.measures import Answers
from privtune.dataset.target import Labels, Target, Threshold
from privtune.features import Dataset
from privtune.inference.evaluation.labelled import (
    answers_of,
    in_split,
    labels_for,
    seen_among,
    unseen_images,
)
from privtune.inference.model import FittedModel
from privtune.inference.unsure import unsure_among
from privtune.models.inputs.examples import Indices

_NAMED_IMAGES = 5

_log = logging.getLogger("privtune")


class Predictor(ABC):
    """Something that answers for the images of one labelled dataset."""

    origin: str
    """What a message calls it."""
    configuration: str
    seed: int | None = None
    threshold: Threshold | None = None
    has_scores: bool = True
    """If it has none, its margins only repeat its decisions, and no measure may read them."""
    may_be_unsure: bool = False
    """If so, `answers` still has a decision for each image: the one that it would be forced to."""
    target: Target
    labels: Labels
    """The dataset's, with the classes in the order of `target`."""
    is_seen: NDArray[np.bool_]
    """Whether each image has trained or validated it, as far as that is known."""
    is_missing: NDArray[np.bool_]
    """Whether it lacks an answer for each image."""
    unmatched: Sequence[str] = ()
    """The images that it answers for, and that the dataset lacks."""

    @abstractmethod
    def answers(self, images: Indices) -> Answers:
        """Return its answers for some images, of which none is missing."""

    @abstractmethod
    def unsure_among(self, images: Indices, answers: Answers) -> NDArray[np.bool_]:
        """Return whether it says `unsure` for each of some images, which have these `answers`."""


class ModelPredictor(Predictor):
    def __init__(self, model: FittedModel, dataset: Dataset, positive: str | None) -> None:
        self._model = model
        self._dataset = dataset
        self.origin = model.origin
        self.configuration = model.card.configuration
        self.seed = model.card.seed
        self.threshold = model.card.threshold
        self.may_be_unsure = model.card.unsure_range is not None
        self.target = model.card.target
        self.labels = labels_for(model.card, dataset, positive)
        self.is_seen = seen_among(model, dataset, self.labels)
        self.is_missing = np.zeros(len(dataset.images), bool)

    def answers(self, images: Indices) -> Answers:
        return answers_of(self._model, self._dataset, self.labels, images)

    def unsure_among(self, images: Indices, answers: Answers) -> NDArray[np.bool_]:
        return unsure_among(answers.margins, self._model.card.unsure_range)


class SharedImages(NamedTuple):
    """The images that are measured on. `Evaluation` describes those that are left out."""

    images: Indices
    seen: int
    missing: tuple[str, ...]
    unmatched: tuple[str, ...]


def shared_images(predictors: Sequence[Predictor], dataset: Dataset, split: str) -> SharedImages:
    """Return the images of a split that all the predictors answer for, and that none has seen."""
    is_seen = np.any([one.is_seen for one in predictors], axis=0)
    is_wanted = in_split(dataset, split) & ~is_seen
    for one in predictors:
        if one.unmatched:
            _log.warning(
                "%s: left out %s that %s lacks: %s.",
                *(one.origin, counted(len(one.unmatched), "image"), dataset.name),
                _first_few(one.unmatched),
            )
        if lacking := _names(dataset, is_wanted & one.is_missing):
            if len(lacking) == is_wanted.sum():
                raise InputError(
                    f"{one.origin}: has none of the images of {dataset.name} in --split {split}, "
                    f"such as {lacking[0]!r}."
                )
            _log.warning(
                "%s: left out %s of %s that it lacks: %s.",
                *(one.origin, counted(len(lacking), "image"), dataset.name, _first_few(lacking)),
            )

    first = predictors[0]
    is_missing = is_wanted & np.any([one.is_missing for one in predictors], axis=0)
    images, seen = unseen_images(first.target, dataset, first.labels, split, is_seen, is_missing)
    unmatched = dict.fromkeys(name for one in predictors for name in one.unmatched)
    return SharedImages(images, seen, _names(dataset, is_missing), tuple(unmatched))


def _names(dataset: Dataset, is_chosen: NDArray[np.bool_]) -> tuple[str, ...]:
    return tuple(dataset.images[image] for image in np.flatnonzero(is_chosen).tolist())


def _first_few(names: Sequence[str]) -> str:
    listed = ", ".join(map(repr, names[:_NAMED_IMAGES]))
    more = len(names) - _NAMED_IMAGES
    return f"{listed} and {more:,} more" if more > 0 else listed
