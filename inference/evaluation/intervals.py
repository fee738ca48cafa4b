"""How a model's measures, and the gap between two models, would vary over other sets of images.

Both come from a bootstrap that draws groups of images whole. The classes are not drawn separately,
because the share of positive images varies too, and the precision with it.

A plain bootstrap never draws an error that the sample does not have, so 10 right answers of 10
would give a recall of exactly 1. Each resample therefore gets a few imagined images, the *prior*.
On average they add half an image to each cell of the confusion matrix, as Jeffreys' prior does.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtr, stdtrit

from privtune.dataset.resampling import count_groups, image_weights
from privtune.models.training.measures import COUNT_MEASURES, MEASURES, Confusion, count_measures
from privtune.models.training.weighted_measures import (
    Floats,
    ImageWeights,
    weighted_counts,
    weighted_measure,
)

_UPPER_QUANTILE = 0.975
_RESAMPLES = 2000
_MIN_RESAMPLES = 400
_MAX_DRAWS = 50_000_000
"""Many images get fewer resamples. Their intervals are so narrow that no printed digit changes."""

_PRIOR_STEPS = 8
"""The prior has so many images of each class, whose weights sum to 1 on average."""
_PRIOR_LABELS = np.repeat(np.array([0, 1], np.int8), _PRIOR_STEPS)
_PRIOR_QUANTILES = np.tile(np.linspace(0, 1, _PRIOR_STEPS), 2)
"""Their margins spread evenly over the real ones, so they are what guessing would give."""


@dataclass(frozen=True, eq=False)
class Answers:
    """What one model says of some labelled images."""

    labels: NDArray[np.int8]
    margins: Floats
    predicted: NDArray[np.bool_]
    """Whether the model calls each image positive."""
    groups: NDArray[np.integer] | None = None

    @property
    def confusion(self) -> Confusion:
        return Confusion.of(self.labels, self.predicted)

    @property
    def correct(self) -> NDArray[np.bool_]:
        return np.asarray(self.predicted == self.labels)


class Estimate(NamedTuple):
    """A value with its 95% interval. If all images are one group, the interval is NaN."""

    value: float
    low: float
    high: float


def estimate_measures(
    answers: Answers, names: Sequence[str] = MEASURES, resamples: int | None = None
) -> dict[str, Estimate]:
    """Return the named measures with their intervals."""
    values = measure(answers, names)
    freedom = _degrees_of_freedom(answers)
    if freedom == 0:
        return {name: Estimate(value, math.nan, math.nan) for name, value in values.items()}

    smoothed = _with_prior(answers, _PRIOR_QUANTILES)
    resampled_weights = _resample(answers, ~answers.correct, resamples)
    blocks = [_weighted(smoothed, names, weights) for weights in resampled_weights]

    # Few groups say little about the spread itself. The quantiles move out as far as Student's t
    # lies beyond the normal distribution, which is Hesterberg's expanded percentile interval.
    upper = ndtr(stdtrit(freedom, _UPPER_QUANTILE))
    estimates = {}
    for name, value in values.items():
        resampled = np.concatenate([block[name] for block in blocks])
        low, high = np.quantile(resampled, [1 - upper, upper]).tolist()
        # The prior keeps every resample off 0 and 1, where the value itself may be.
        estimates[name] = Estimate(value, min(low, value), max(high, value))
    return estimates


def estimate_difference(
    name: str, first: Answers, second: Answers, resamples: int | None = None
) -> tuple[Estimate, float]:
    """Return the first model's measure minus the second's, and the p-value of no difference.

    Both are measured on the same resamples, so only the images on which they differ add noise.
    """
    difference = measure(first, [name])[name] - measure(second, [name])[name]
    freedom = _degrees_of_freedom(first)
    if freedom == 0:
        return Estimate(difference, math.nan, math.nan), math.nan

    # The two models disagree on each of the prior's images, as in Agresti and Min (2005).
    smoothed_first = _with_prior(first, _PRIOR_QUANTILES)
    smoothed_second = _with_prior(second, 1 - _PRIOR_QUANTILES)

    def standard_error(uses_prior: bool) -> float:
        gaps = []
        for weights in _resample(first, first.predicted != second.predicted, resamples):
            if not uses_prior:
                weights[:, -len(_PRIOR_LABELS) :] = 0
            of_first = _weighted(smoothed_first, [name], weights)[name]
            of_second = _weighted(smoothed_second, [name], weights)[name]
            gaps.append(of_first - of_second)
        return float(np.concatenate(gaps).std(ddof=1))

    # Answers differ on few images, or on none. Scores differ a little on all of them, and the
    # prior's gross errors would drown that, so they get it only if they show no spread at all.
    error = standard_error(uses_prior=name in COUNT_MEASURES) or standard_error(uses_prior=True)
    if error == 0:
        return Estimate(difference, difference, difference), float(difference == 0)

    half_width = stdtrit(freedom, _UPPER_QUANTILE) * error
    limit = math.inf if name == "loss" else 1
    low, high = np.clip([difference - half_width, difference + half_width], -limit, limit).tolist()
    p_value = 2 * stdtr(freedom, -abs(difference) / error)
    return Estimate(difference, low, high), float(p_value)


def measure(answers: Answers, names: Sequence[str] = MEASURES) -> dict[str, float]:
    """Return the named measures on the images as they are."""
    once = np.ones((1, len(answers.labels)))
    return {name: float(value) for name, (value,) in _weighted(answers, names, once).items()}


def _weighted(answers: Answers, names: Sequence[str], weights: ImageWeights) -> dict[str, Floats]:
    """Return `[samples]` for each named measure."""
    counted = count_measures(*weighted_counts(answers.labels, answers.predicted, weights))
    return {
        name: counted[name]
        if name in counted
        else weighted_measure(name, answers.labels, answers.margins, 0, weights)
        for name in names
    }


def _with_prior(answers: Answers, quantiles: Floats) -> Answers:
    return Answers(
        np.append(answers.labels, _PRIOR_LABELS),
        np.append(answers.margins, np.quantile(answers.margins, quantiles)),
        np.append(answers.predicted, quantiles > 0.5),
    )


def _resample(
    answers: Answers, is_event: NDArray[np.bool_], resamples: int | None
) -> Iterator[ImageWeights]:
    """Yield blocks of `[resamples, images + prior]`.

    Args:
        is_event: the images of the kind that the prior stands in for, such as the errors.
    """
    images = len(answers.labels)
    resamples = resamples or max(_MIN_RESAMPLES, min(_RESAMPLES, _MAX_DRAWS // images))
    scale = _events_at_a_time(is_event, answers.groups)

    generator = np.random.default_rng(1)
    one_class = np.zeros(images, np.int8)
    for weights in image_weights(one_class, answers.groups, resamples):
        prior = generator.gamma(1 / _PRIOR_STEPS, scale, (len(weights), len(_PRIOR_LABELS)))
        yield np.hstack([weights, prior.astype(weights.dtype)])


def _events_at_a_time(is_event: NDArray[np.bool_], groups: NDArray[np.integer] | None) -> float:
    """Return how many real images one of the prior's stands for.

    If a model errs on ten copies of a photo at once, an unseen error counts ten times too. Where
    there is no error to go by, a whole group is assumed.
    """
    if groups is None:
        return 1
    _, counts = np.unique(groups[is_event] if is_event.any() else groups, return_counts=True)
    return float(np.square(counts).sum() / counts.sum())


def _degrees_of_freedom(answers: Answers) -> float:
    """Return one less than the number of groups, where unequal groups count as fewer (Kish)."""
    groups = count_groups(len(answers.labels), answers.groups)
    if answers.groups is None or groups == 1:
        return groups - 1
    _, sizes = np.unique(answers.groups, return_counts=True)
    return max(1, float(sizes.sum() ** 2 / np.square(sizes).sum()) - 1)
