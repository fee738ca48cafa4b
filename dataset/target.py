"""What a model predicts: the classes, the loss, and the way from logits to a decision.

A *column* is a class or a label that is scored against the rest. With two classes there is one, the
positive class, and its axis is left out: labels, margins and decisions are then `[images]`. An
image's *margin* in a column is the log of its odds there.

| kind | labels and decisions | margins | logit threshold |
|---|---|---|---|
| `TwoClasses` | `[images]`, 1 if positive | `[images]` | a number |
| `ManyClasses` | `[images]`, positions in `classes` | `[images, classes]` | one for each class |
| `ManyLabels` | `[images, labels]`, 0 or 1 | `[images, labels]` | one for each label |
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from privtune.dataset.confusion import ClassConfusion, Confusion, Counts, LabelConfusions

if TYPE_CHECKING:  # Datasets are made and read without torch, which is slow to import.
    from torch import Tensor

Labels = NDArray[np.int8]
Floats = NDArray[np.float64]
Threshold = float | tuple[float, ...]
"""A logit threshold for each column. A single number serves them all."""
Loss = Callable[["Tensor", "Tensor"], "Tensor"]

MAX_CLASSES = 100
MAX_LABELS = 500
LABEL_SEPARATOR = ";"


class LossTable(NamedTuple):
    """The loss of any target, in the form that the fast backends compute.

    An image with row r adds `negative[r] * softplus(margins) + positive[r] * softplus(-margins)`,
    summed over the columns. A batch's sum is divided by that of its images' `weights[r]`.
    """

    negative: Floats
    """`[rows, *shape]`, as is `positive`."""
    positive: Floats
    weights: Floats


@dataclass(frozen=True)
class Target(ABC):
    """The kind of answer that a dataset's labels ask for. Get one from `Target.of`."""

    classes: tuple[str, ...]
    """The names of the classes or labels. Of two classes, the negative one is first."""

    is_exclusive: ClassVar[bool] = True
    """Whether each image has exactly one class. If not, each label has a logit of its own."""
    noun: ClassVar[str] = "class"
    ranking_measure: ClassVar[str] = "auc"
    """How well a model orders the images, in the field's usual measure for this kind."""

    @staticmethod
    def of(classes: Sequence[str], multi_label: bool = False) -> "Target":
        if multi_label:
            return ManyLabels(tuple(classes))
        return TwoClasses(tuple(classes)) if len(classes) == 2 else ManyClasses(tuple(classes))

    @staticmethod
    def unnamed(labels: Labels, margins: Floats) -> "Target":
        """Return the target that arrays of these shapes belong to, with numbers for names."""
        count = margins.shape[1] if margins.ndim > 1 else 2
        return Target.of([str(number) for number in range(count)], multi_label=labels.ndim > 1)

    @property
    def columns(self) -> tuple[str, ...]:
        return self.classes

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one image's margins."""
        return (len(self.classes),)

    @property
    def outputs(self) -> int:
        """How many logits a model gives."""
        return len(self.classes)

    @property
    def probability_columns(self) -> list[str]:
        """What a table of predictions calls the probability of each column."""
        return [f"probability_{name}" for name in self.columns]

    @property
    def summary(self) -> str:
        """Such as `3 classes`."""
        return f"{len(self.classes):,} classes"

    @property
    def chance(self) -> float:
        """The balanced accuracy of guessing."""
        return 1 / len(self.classes) if self.is_exclusive else 0.5

    # Labels.

    @abstractmethod
    def indicators(self, labels: ArrayLike) -> Labels:
        """Return `[images, columns]`: 1 where an image has, or is given, that class or label."""

    def members(self, labels: Labels) -> NDArray[np.bool_]:
        """Return `[images, classes]`. Unlike `indicators`, it has the negative class of two."""
        return np.asarray(labels[:, None] == np.arange(len(self.classes)))

    def names_of(self, labels: ArrayLike) -> NDArray[np.str_]:
        """Return each image's label or decision as text."""
        return np.asarray(np.take(self.classes, np.asarray(labels, np.intp)))

    def sizes(self, labels: Labels) -> dict[str, int]:
        """Return how many images have each of `classes`."""
        counts = np.bincount(labels, minlength=len(self.classes))
        return dict(zip(self.classes, counts.tolist(), strict=True))

    def translated(self, labels: NDArray[Any], names: Sequence[str]) -> NDArray[Any]:
        """Return labels or decisions whose classes are `names` in this target's order.

        Raises:
            KeyError: with a name that has no counterpart.
        """
        position_of = {name: position for position, name in enumerate(self.classes)}
        positions = np.array([position_of[name] for name in names])
        return np.where(labels < 0, -1, positions[labels]).astype(np.int8)

    @staticmethod
    def present_sizes(labels: Labels) -> NDArray[np.integer]:
        """Return the numbers of images of the classes or labels that have any."""
        sizes = np.bincount(labels) if labels.ndim == 1 else labels.sum(axis=0)
        return np.asarray(sizes[sizes > 0])

    @staticmethod
    def strata(labels: NDArray[np.integer]) -> Labels:
        """Return a number for each image, whose shares resamples and inner folds keep.

        Many labels have one stratum. Those of `split_strata` are too small to vary in a resample.
        """
        return labels.astype(np.int8) if labels.ndim == 1 else np.zeros(len(labels), np.int8)

    @staticmethod
    def split_strata(labels: NDArray[np.integer]) -> NDArray[np.integer]:
        """Return a number for each image, from 0 and without gaps, for splits and folds.

        With many labels it stands for an image's rarest, which is the hardest to divide evenly.
        """
        if labels.ndim == 1:
            return labels.astype(np.int8)
        by_rarity = labels[:, np.argsort(labels.sum(axis=0), kind="stable")]
        rarest = np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), labels.shape[1])
        return np.unique(rarest, return_inverse=True)[1]

    @staticmethod
    def in_two(labels: Labels) -> Labels:
        """Return 0 for an image of the first class, or with no label, and 1 for any other."""
        return np.asarray((labels.reshape(len(labels), -1) > 0).any(axis=1), np.int8)

    # From logits to decisions.

    @abstractmethod
    def margins(self, logits: "Tensor") -> "Tensor":
        """Return the margins for logits whose second axis has the `outputs`."""

    @abstractmethod
    def logits(self, scores: "Tensor") -> "Tensor":
        """Return `[images, outputs]` from `[images, columns]`, each column's own log odds."""

    @staticmethod
    def probabilities(margins: ArrayLike) -> Floats:
        return np.asarray(np.exp(-np.logaddexp(0, np.negative(margins))))

    def decide(self, margins: ArrayLike, logit_threshold: Threshold = 0) -> NDArray[Any]:
        """Return the decisions, in the form of labels."""
        return np.asarray(np.greater(margins, logit_threshold))

    @abstractmethod
    def threshold(self, logit_threshold: Threshold) -> Threshold | None:
        """Return the probability above which an image gets each column, if that is the rule."""

    def guesses(
        self, labels: Labels, margins: Floats, quantiles: Floats
    ) -> tuple[Labels, Floats, NDArray[Any]]:
        """Return the labels, margins and decisions of imagined images on which a model guesses.

        Each class gets one at each quantile of the real margins, and is decided for above the
        median. A column that no real image has gets none either.
        """
        is_positive = np.repeat([False, True], len(quantiles))
        quantiles = np.tile(quantiles, 2)
        return (
            np.logical_and.outer(is_positive, labels.any(axis=0)).astype(np.int8),
            np.quantile(margins, quantiles, axis=0),
            np.logical_and.outer(quantiles > 0.5, np.ones(self.shape, bool)),
        )

    @abstractmethod
    def best_logit_threshold(self, labels: Labels, margins: Floats) -> Threshold:
        """Return the threshold with the best balanced accuracy on these images."""

    @abstractmethod
    def count(self, labels: Labels, predicted: NDArray[Any]) -> Counts:
        """Count the images by their labels and their decisions."""

    # The loss.

    def image_losses(self, labels: Labels, margins: Floats) -> Floats:
        """Return each image's loss, without class weights and label smoothing."""
        negative, positive, weights = self.loss_table(labels, labels, False, 0)
        losses = negative * np.logaddexp(0, margins) + positive * np.logaddexp(0, -margins)
        return np.asarray(losses.reshape(len(labels), -1).sum(axis=1) / weights)

    @abstractmethod
    def loss_table(
        self, labels: Labels, training: Labels, weighted: bool, smoothing: float
    ) -> LossTable:
        """Return a row for each of `labels`. If `weighted`, rare classes in `training` weigh up."""

    def loss(self, training: Labels, weighted: bool, smoothing: float, like: "Tensor") -> Loss:
        """Return the training loss as torch has it, which takes a batch's logits and labels."""
        from torch.nn.functional import cross_entropy

        weights = like.new_tensor(self._class_weights(training, weighted))
        return partial(cross_entropy, weight=weights, label_smoothing=smoothing)

    def _class_weights(self, training: Labels, weighted: bool) -> Floats:
        sizes = np.bincount(training, minlength=self.outputs).clip(min=1)
        return np.asarray(sizes.mean() / sizes) if weighted else np.ones(self.outputs)

    def _smoothed(self, weights: Floats, smoothing: float) -> Floats:
        """Return `[label, class]`: how much each class counts for an image, as in torch."""
        shares = (1 - smoothing) * np.eye(self.outputs) + smoothing / self.outputs
        return np.asarray(shares * weights)


class TwoClasses(Target):
    """An image is positive if its positive logit minus its negative one is above the threshold."""

    @property
    def negative(self) -> str:
        return self.classes[0]

    @property
    def positive(self) -> str:
        return self.classes[1]

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.positive,)

    @property
    def shape(self) -> tuple[int, ...]:
        return ()

    @property
    def probability_columns(self) -> list[str]:
        return ["probability"]

    def indicators(self, labels: ArrayLike) -> Labels:
        return np.asarray(labels, np.int8)[:, None]

    def margins(self, logits: "Tensor") -> "Tensor":
        return logits[:, 1] - logits[:, 0]

    def logits(self, scores: "Tensor") -> "Tensor":
        from torch.nn.functional import pad

        return pad(scores, (1, 0))

    def threshold(self, logit_threshold: Threshold) -> float:
        return float(self.probabilities(logit_threshold))

    def best_logit_threshold(self, labels: Labels, margins: Floats) -> float:
        return _best_cut(labels, margins)

    def count(self, labels: Labels, predicted: NDArray[Any]) -> Confusion:
        return Confusion.of(labels, predicted)

    def loss_table(
        self, labels: Labels, training: Labels, weighted: bool, smoothing: float
    ) -> LossTable:
        weights = self._class_weights(training, weighted)
        negative, positive = self._smoothed(weights, smoothing).T
        return LossTable(negative[labels], positive[labels], weights[labels])

    def _class_weights(self, training: Labels, weighted: bool) -> Floats:
        share = float(training.mean()) if weighted else 0
        return np.array([share, 1 - share]) if weighted else np.ones(2)


class ManyClasses(Target):
    """An image gets the class whose log probability is furthest above that class's threshold."""

    def indicators(self, labels: ArrayLike) -> Labels:
        return np.eye(self.outputs, dtype=np.int8)[np.asarray(labels, np.intp)]

    def margins(self, logits: "Tensor") -> "Tensor":
        log_shares = logits - logits.logsumexp(1, keepdim=True)
        # 1 minus the highest share would round to 0, so the other shares are added up for it.
        is_highest = logits == logits.amax(1, keepdim=True)
        is_highest = is_highest & (is_highest.cumsum(1) == 1)
        others = log_shares.masked_fill(is_highest, -np.inf)
        log_rest = others.logsumexp(1, keepdim=True).where(is_highest, (-others.exp()).log1p())
        return log_shares - log_rest

    def logits(self, scores: "Tensor") -> "Tensor":
        from torch.nn.functional import logsigmoid

        return logsigmoid(scores)

    def decide(self, margins: ArrayLike, logit_threshold: Threshold = 0) -> NDArray[Any]:
        log_shares = -np.logaddexp(0, np.negative(margins))
        return np.asarray((log_shares - logit_threshold).argmax(axis=-1), np.int8)

    def threshold(self, logit_threshold: Threshold) -> None:
        return None

    def guesses(
        self, labels: Labels, margins: Floats, quantiles: Floats
    ) -> tuple[Labels, Floats, NDArray[Any]]:
        present = np.unique(labels)
        imagined = np.repeat(present, len(quantiles))
        quantiles = np.tile(quantiles, len(present))
        # They take whole rows of real margins, so that their probabilities sum to 1.
        ranks = np.round(quantiles * (len(margins) - 1)).astype(int)
        rows = margins[np.argsort(margins, axis=0)[ranks, imagined]]
        rivals = np.where(self.indicators(imagined), -np.inf, rows).argmax(axis=1)
        return imagined, rows, np.where(quantiles > 0.5, imagined, rivals).astype(np.int8)

    def best_logit_threshold(self, labels: Labels, margins: Floats) -> Threshold:
        # A threshold for each class would overfit. Dividing the probabilities by the classes' sizes
        # is best for a calibrated model, and leaving them is for a weighted one. So only the power
        # of that divisor is tuned.
        log_sizes = np.log(np.bincount(labels, minlength=self.outputs).clip(min=1))
        candidates = [
            tuple((power * (log_sizes - log_sizes.mean())).tolist())
            for power in np.linspace(0, 1.5, 7)
        ]
        counts = [self.count(labels, self.decide(margins, one)) for one in candidates]
        return candidates[int(np.argmax([one.balanced_accuracy for one in counts]))]

    def count(self, labels: Labels, predicted: NDArray[Any]) -> ClassConfusion:
        return ClassConfusion.of(labels, predicted, self.outputs)

    def loss_table(
        self, labels: Labels, training: Labels, weighted: bool, smoothing: float
    ) -> LossTable:
        weights = self._class_weights(training, weighted)
        positive = self._smoothed(weights, smoothing)[labels]
        return LossTable(np.zeros_like(positive), positive, weights[labels])


class ManyLabels(Target):
    """An image gets each label whose logit is above that label's threshold."""

    is_exclusive = False
    noun = "label"
    ranking_measure = "average_precision"

    @property
    def summary(self) -> str:
        return f"{len(self.classes):,} labels"

    def indicators(self, labels: ArrayLike) -> Labels:
        return np.asarray(labels, np.int8)

    def members(self, labels: Labels) -> NDArray[np.bool_]:
        return labels.astype(bool)

    def names_of(self, labels: ArrayLike) -> NDArray[np.str_]:
        names = np.array(self.classes)
        return np.array([LABEL_SEPARATOR.join(names[row]) for row in np.asarray(labels, bool)], str)

    def sizes(self, labels: Labels) -> dict[str, int]:
        return dict(zip(self.classes, labels.sum(axis=0).tolist(), strict=True))

    def translated(self, labels: NDArray[Any], names: Sequence[str]) -> NDArray[Any]:
        position_of = {name: position for position, name in enumerate(names)}
        return labels[:, [position_of[name] for name in self.classes]]

    def threshold(self, logit_threshold: Threshold) -> tuple[float, ...]:
        return tuple(np.broadcast_to(self.probabilities(logit_threshold), self.shape).tolist())

    def margins(self, logits: "Tensor") -> "Tensor":
        return logits

    def logits(self, scores: "Tensor") -> "Tensor":
        return scores

    def best_logit_threshold(self, labels: Labels, margins: Floats) -> Threshold:
        return tuple(map(_best_cut, labels.T, margins.T))

    def count(self, labels: Labels, predicted: NDArray[Any]) -> LabelConfusions:
        return LabelConfusions.of(labels, predicted)

    def loss_table(
        self, labels: Labels, training: Labels, weighted: bool, smoothing: float
    ) -> LossTable:
        negative, positive = self._label_weights(training, weighted)
        wanted = (1 - smoothing) * labels + smoothing / 2
        weights = np.full(len(labels), float(self.outputs))
        return LossTable(negative * (1 - wanted), positive * wanted, weights)

    def loss(self, training: Labels, weighted: bool, smoothing: float, like: "Tensor") -> Loss:
        from torch.nn.functional import binary_cross_entropy_with_logits

        negative, positive = like.new_tensor(self._label_weights(training, weighted))

        def mean_over_labels(logits: "Tensor", labels: "Tensor") -> "Tensor":
            wanted = (1 - smoothing) * labels.to(logits) + smoothing / 2
            return binary_cross_entropy_with_logits(
                logits, wanted, negative, pos_weight=positive / negative
            )

        return mean_over_labels

    def _label_weights(self, training: Labels, weighted: bool) -> Floats:
        """Return `[2, labels]`, under which a label's absence and its presence weigh the same."""
        if not weighted:
            return np.ones((2, self.outputs))
        positives = training.sum(axis=0)
        sizes = np.stack([len(training) - positives, positives])
        return np.where(sizes.all(axis=0), len(training) / 2 / sizes.clip(min=1), 1)


def _best_cut(labels: Labels, margins: Floats) -> float:
    """Return one column's best threshold: 0, or midway between two margins.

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
