"""The run that is a search's model, image by image on the test split."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.measures import Answers, Floats
from privtune.dataset.measures.scores import weights_by_margin
from privtune.dataset.target import Target, Threshold
from privtune.models.catalog import families
from privtune.models.config import DirectConfig
from privtune.models.families.logistic import CalibratedConfig
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, answers_on_test
from privtune.results.store.records import Record

CALIBRATION_BINS = 10


class Mistake(NamedTuple):
    image: str
    margin: float
    probability: float


class Mixup(NamedTuple):
    """A mistake among many classes, which are given by their positions."""

    image: str
    label: int
    called: int
    margin: float
    probability: float
    """That of the class that it was called, as is `margin`."""


@dataclass(frozen=True, eq=False)
class ImageScores:
    """One run's margin for each test image.

    The curves are for two classes. scikit-learn has them, but importing it would take longer than
    the whole report does. Tests hold them to its values.
    """

    names: list[str]
    answers: Answers
    logit_threshold: Threshold

    @classmethod
    def read(cls, folder: SearchFolder, record: Record) -> Self | None:
        """Return None if the folder does not have the run's scores, or the images' names."""
        images = HeldOutImages.read(folder, "test")
        if images is None or (answers := answers_on_test(folder, record, images)) is None:
            return None
        return cls(images.names, answers, record.logit_threshold or 0)

    def roc(self) -> tuple[Floats, Floats]:
        """Return the false positive rate and the recall, as the threshold falls."""
        positives, negatives = self._counts_above_each_threshold()
        return np.append(0, negatives / negatives[-1]), np.append(0, positives / positives[-1])

    def precision_recall(self) -> tuple[Floats, Floats]:
        """Return the recall and the precision, as the threshold falls."""
        positives, negatives = self._counts_above_each_threshold()
        return positives / positives[-1], positives / (positives + negatives)

    def calibration(self) -> tuple[Floats, Floats, NDArray[np.intp]]:
        """Return each bin's mean probability, share of positive images and number of images.

        The bins are equally wide, and the empty ones are left out.
        """
        probabilities = Target.probabilities(self.answers.margins)
        inner_edges = np.linspace(0, 1, CALIBRATION_BINS + 1)[1:-1]
        _, bins, sizes = np.unique(
            np.searchsorted(inner_edges, probabilities), return_inverse=True, return_counts=True
        )
        means = np.bincount(bins, probabilities) / sizes
        return means, np.bincount(bins, self.answers.labels) / sizes, sizes

    def worst_mistakes(self, label: int, count: int) -> list[Mistake]:
        """Return the images of a true class that the run got wrong, the surest mistake first."""
        margins = self.answers.margins
        wrong = np.flatnonzero(~self.answers.correct & (self.answers.labels == label))
        distances = np.abs(margins[wrong] - self.logit_threshold)
        worst = wrong[np.argsort(-distances, kind="stable")[:count]]
        return [
            Mistake(self.names[at], float(margins[at]), float(Target.probabilities(margins[at])))
            for at in worst
        ]

    def worst_mixups(self, count: int) -> list[Mixup]:
        """Return the images that got a wrong one of many classes, the surest mistake first."""
        labels, called = self.answers.labels, self.answers.predicted
        margins = self.answers.margins[np.arange(len(labels)), called]
        probabilities = Target.probabilities(margins)
        wrong = np.flatnonzero(~self.answers.correct)
        worst = wrong[np.argsort(-margins[wrong], kind="stable")[:count]]
        return [
            Mixup(self.names[at], int(labels[at]), int(called[at]), margins[at], probabilities[at])
            for at in worst
        ]

    def _counts_above_each_threshold(self) -> tuple[Floats, Floats]:
        """Return the positive and the negative images at each distinct margin or above."""
        once = np.ones((1, len(self.answers.labels)))
        positives, negatives = weights_by_margin(self.answers.labels, self.answers.margins, once)
        return positives[0], negatives[0]


def gives_probabilities(record: Record) -> bool:
    """Say whether a run was trained on the cross-entropy, unlike an SVM or a rule."""
    # A user's own model is not in the catalogue, and is always trained so.
    family = families().get(record.config["model"])
    return family is None or not issubclass(family, DirectConfig) or is_calibrated(record)


def is_calibrated(record: Record) -> bool:
    """Say whether a run's family calibrates its probabilities on held-out training images."""
    family = families().get(record.config["model"])
    return family is not None and issubclass(family, CalibratedConfig)


def calibration_caveat(record: Record) -> str:
    """Return why a run's scores need not be calibrated, or nothing."""
    if not gives_probabilities(record):
        return (
            "This model's scores are not probabilities: an SVM gives a distance from its boundary, "
            "and a rule one of two values. The calibration curve and the loss use the logistic "
            "function of the score, which was never fitted to be a probability."
        )
    if record.chosen.get("inner_folds") == 1:
        return (
            "All training images of one class lie in one group, or there is only one. So none "
            "could be held out, and the probabilities are not calibrated."
        )
    if record.config.get("weighted_loss") and not is_calibrated(record):
        return "The loss weighted the classes, which shifts probabilities towards the rarer one."
    return ""


def run_name(record: Record, folds: int) -> str:
    """Return a name such as "mlp depth=2 with seed 789"."""
    fold = f" on fold {record.fold}" if folds > 1 else ""
    return f"{record.name} with seed {record.seed}{fold}"
