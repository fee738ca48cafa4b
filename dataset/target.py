"""What a model predicts: the classes, the loss, and the way from logits to a decision."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from torch import Tensor, nn

Labels = NDArray[np.int8]
"""Positions in `Target.classes`."""


@dataclass(frozen=True)
class Target:
    """One of two classes for each image.

    A model gives a logit for each class. An image's *margin* is its positive logit minus its
    negative one, and the image is called positive if that is above the model's logit threshold.
    The static methods serve code that has no names for the classes.
    """

    classes: tuple[str, str]
    """The negative class, then the positive one."""

    @property
    def negative(self) -> str:
        return self.classes[0]

    @property
    def positive(self) -> str:
        return self.classes[1]

    def names_of(self, labels: ArrayLike) -> NDArray[np.str_]:
        """Return the class of each label or decision."""
        return np.asarray(np.take(self.classes, np.asarray(labels, np.intp)))

    @staticmethod
    def strata(labels: NDArray[np.integer]) -> Labels:
        """Return a number for each image. Splits, folds and resamples keep each number's share."""
        return labels.astype(np.int8)

    @staticmethod
    def margins(logits: "Tensor") -> "Tensor":
        """Return `[images]` for logits of `[images, classes]`."""
        return logits[:, 1] - logits[:, 0]

    @staticmethod
    def probabilities(margins: ArrayLike) -> NDArray[np.float64]:
        """Return the softmax's share for the positive class."""
        return np.asarray(np.exp(-np.logaddexp(0, np.negative(margins))))

    @staticmethod
    def decide(margins: ArrayLike, logit_threshold: float = 0) -> NDArray[np.bool_]:
        """Return whether each image is called positive."""
        return np.asarray(np.greater(margins, logit_threshold))

    @staticmethod
    def best_logit_threshold(labels: Labels, margins: NDArray[np.float64]) -> float:
        """Return the threshold with the best balanced accuracy: 0, or midway between two margins.

        Of several that are equally good, it is the one nearest to 0.
        """
        # scikit-learn's roc_curve lacks these candidates, and its rates are floats, in which
        # equally good thresholds round apart. Counting in integers keeps those of stored runs.
        distinct = np.unique(margins)
        candidates = np.append(0, (distinct[1:] + distinct[:-1]) / 2)
        negative = np.sort(margins[labels == 0])
        positive = np.sort(margins[labels == 1])
        true_negatives = np.searchsorted(negative, candidates, "right")
        false_negatives = np.searchsorted(positive, candidates, "right")

        # This is Youden's J times the sizes of both classes, which ranks as balanced accuracy does.
        scores = true_negatives * len(positive) - false_negatives * len(negative)
        best = candidates[scores == scores.max()]
        return float(best[np.abs(best).argmin()])

    @staticmethod
    def class_weights(labels: Labels, weighted: bool) -> tuple[float, float]:
        """Return each class's weight in the loss. If `weighted`, it is 1 minus its share."""
        share = float(labels.mean())
        return (share, 1 - share) if weighted else (1.0, 1.0)

    @staticmethod
    def loss(class_weights: "Tensor", label_smoothing: float) -> "nn.Module":
        """Return the training loss, which takes a batch's logits and its labels."""
        from torch import nn  # Datasets are made and read without torch, which is slow to import.

        return nn.CrossEntropyLoss(class_weights, label_smoothing=label_smoothing)

    @staticmethod
    def image_losses(labels: Labels, margins: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return each image's loss, without class weights and label smoothing."""
        return np.asarray(np.logaddexp(0, np.where(labels == 1, -margins, margins)))
