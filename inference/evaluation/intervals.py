"""How a model's measures, and the gap between two models, would vary over other sets of images.

Both come from a bootstrap that draws groups of images whole. The classes are not drawn separately,
because the share of positive images varies too, and the precision with it.

A plain bootstrap never draws an error that the sample does not have, so 10 correct answers of 10
would give a recall of exactly 1. Each resample therefore gets a few imagined images, the *prior*.
On average they add half an image to each cell of the confusion matrix, as Jeffreys' prior does.
Many classes or labels share one such prior, or it would pull their mean towards guessing.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.measures import MEASURES, Answers, Floats, ImageWeights, Measure, counts
from privtune.dataset.paired import NO_SEEDS, Gap, paired_gap
from privtune.dataset.resampling import (
    degrees_of_freedom,
    events_at_a_time,
    image_weights,
    percentile_interval,
)
from privtune.dataset.target import Labels, Target

_RESAMPLES = 2000
_MIN_RESAMPLES = 400
_MAX_DRAWS = 50_000_000
"""Many images get fewer resamples. Their intervals are so narrow that no printed digit changes."""

_BIAS_RESAMPLES = 200
_BIAS_FACTOR = 3
"""A few positive images overstate an average precision, and resamples overstate that value again.
Only the second bias can be measured. In simulations the first is about twice as large, so the two
together are three times the second."""

_PRIOR_STEPS = 8
"""The prior has so many images of each class, whose weights sum to 1 on average."""
_PRIOR_QUANTILES = np.linspace(0, 1, _PRIOR_STEPS)
"""Their margins spread evenly over the real ones, so they are what guessing would give."""


class Estimate(NamedTuple):
    """A value with its 95% interval. If all images are one group, the interval is NaN."""

    value: float
    low: float
    high: float


class Answered(NamedTuple):
    """How a model does that may say `unsure`."""

    share: Estimate
    """The share of the images that get another answer."""
    accuracy: Estimate
    """The share of those answers that are right. It is NaN if there are none."""


def estimate_measures(
    answers: Answers, resamples: int | None = None, measures: Mapping[str, Measure] = MEASURES
) -> dict[str, Estimate]:
    """Return every measure with its interval."""
    return estimate_means([answers], resamples, measures)


def estimate_means(
    runs: Sequence[Answers], resamples: int | None, measures: Mapping[str, Measure]
) -> dict[str, Estimate]:
    """Return each measure's mean over some runs on the same images, with its interval."""
    first = runs[0]
    values = {
        name: float(np.mean([measure.value(run) for run in runs]))
        for name, measure in measures.items()
    }
    freedom = degrees_of_freedom(len(first.labels), first.groups)
    if freedom == 0:
        return {name: Estimate(value, math.nan, math.nan) for name, value in values.items()}

    smoothed = [_with_prior(run, _PRIOR_QUANTILES) for run in runs]
    blocks = [
        {name: _resampled_mean(measure, smoothed, weights) for name, measure in measures.items()}
        for weights in _resample(first, smoothed[0], ~first.correct, resamples)
    ]

    estimates = {}
    for name, value in values.items():
        measure = measures[name]
        resampled = np.concatenate([block[name] for block in blocks])
        low, high = percentile_interval(value, resampled, freedom)
        # Averaging over classes or labels narrows the interval, but leaves their bias as it is.
        if len(first.target.columns) > 1 and not measure.count_function:
            bias = _bias_to_allow(measure, runs, value)
            widened = min(low, low - bias), max(high, high - bias)
            low, high = np.clip(widened, *measure.bounds).tolist()
        estimates[name] = Estimate(value, low, high)
    return estimates


def _resampled_mean(measure: Measure, runs: Sequence[Answers], weights: ImageWeights) -> Floats:
    return np.asarray(np.mean([measure.resampled(run, weights) for run in runs], axis=0))


def _bias_to_allow(measure: Measure, runs: Sequence[Answers], value: float) -> float:
    """Return how far above the truth the resamples of a measure may lie, on average."""
    indicators = runs[0].target.indicators(runs[0].labels).astype(np.float32)
    one_stratum = np.zeros(len(indicators), np.int8)
    blocks = []
    # The prior is left out, because its pull towards guessing would hide the bias.
    for weights in image_weights(one_stratum, runs[0].groups, _BIAS_RESAMPLES):
        # A resample that lacks a rare class or label would average over the others alone. That
        # shift is no bias, so the images of a missing one are put back.
        is_missing = weights @ indicators == 0
        weights[is_missing @ indicators.T > 0] = 1
        blocks.append(_resampled_mean(measure, runs, weights))
    return _BIAS_FACTOR * (float(np.concatenate(blocks).mean()) - value)


def estimate_answered(answers: Answers, is_unsure: NDArray[np.bool_]) -> Answered:
    """Return the share of the images that are answered and the accuracy on them, with intervals."""
    is_answered = ~is_unsure
    groups_answered = None if answers.groups is None else answers.groups[is_answered]
    return Answered(
        _estimate_share(is_answered, answers.groups),
        _estimate_share(answers.correct[is_answered], groups_answered),
    )


def _estimate_share(is_hit: NDArray[np.bool_], groups: NDArray[np.integer] | None) -> Estimate:
    if not len(is_hit):
        return Estimate(math.nan, math.nan, math.nan)
    # Any share is the accuracy of decisions about images that are all positive.
    answers = Answers(np.ones(len(is_hit), np.int8), np.zeros(len(is_hit)), is_hit, groups)
    return estimate_measures(answers, measures={"accuracy": MEASURES["accuracy"]})["accuracy"]


def estimate_difference(
    measure: Measure, first: Answers, second: Answers, resamples: int | None = None
) -> tuple[Estimate, float]:
    """Return the first model's measure minus the second's, and the p-value of no difference.

    Both are measured on the same resamples, so only the images on which they differ add noise.
    """
    difference = measure.value(first) - measure.value(second)
    freedom = degrees_of_freedom(len(first.labels), first.groups)
    if freedom == 0:
        return Estimate(difference, math.nan, math.nan), math.nan

    # The two models disagree on each of the prior's images, as in Agresti and Min (2005).
    smoothed_first = _with_prior(first, _PRIOR_QUANTILES)
    smoothed_second = _with_prior(second, 1 - _PRIOR_QUANTILES)

    def estimate(uses_prior: bool) -> Gap:
        gaps = []
        disagree = first.predicted != second.predicted
        for weights in _resample(first, smoothed_first, disagree, resamples):
            if not uses_prior:
                weights[:, len(first.labels) :] = 0
            of_first = measure.resampled(smoothed_first, weights)
            of_second = measure.resampled(smoothed_second, weights)
            gaps.append(of_first - of_second)
        return paired_gap(np.array([difference]), np.concatenate(gaps)[None], freedom, NO_SEEDS)

    # Answers differ on few images, or on none. Scores differ a little on all of them, and the
    # prior's gross errors would drown that, so they get it only if they show no spread at all.
    gap = estimate(uses_prior=measure.count_function is not None)
    if not gap.image_error:
        gap = estimate(uses_prior=True)

    lowest, highest = measure.bounds
    low, high = np.clip(gap.bounds(), lowest - highest, highest - lowest).tolist()
    return Estimate(difference, low, high), gap.p_value


def prior_counts(target: Target, labels: Labels, resamples: int) -> Floats:
    """Return what the prior adds to the table of `counts.weighted`, for images without groups."""
    margins = np.zeros((len(labels), *target.shape))
    imagined, _, predicted = target.guesses(labels, margins, _PRIOR_QUANTILES)
    indicators = target.indicators(imagined)
    weights = _prior_weights(target, (resamples, len(imagined)), np.random.default_rng(1))
    return counts.weighted(indicators, target.indicators(predicted) == indicators, weights)


def _prior_weights(
    target: Target, shape: tuple[int, int], generator: np.random.Generator
) -> Floats:
    return generator.gamma(1 / (_PRIOR_STEPS * len(target.columns)), size=shape)


def _with_prior(answers: Answers, quantiles: Floats) -> Answers:
    labels, margins, predicted = answers.target.guesses(answers.labels, answers.margins, quantiles)
    return Answers(
        np.concatenate([answers.labels, labels]),
        np.concatenate([answers.margins, margins]),
        np.concatenate([answers.predicted, predicted]),
    )


def _resample(
    answers: Answers, smoothed: Answers, is_event: NDArray[np.bool_], resamples: int | None
) -> Iterator[ImageWeights]:
    """Yield blocks of `[resamples, images + prior]`.

    Args:
        smoothed: the answers with their prior.
        is_event: the decisions of the kind that the prior stands in for, such as the errors.
    """
    images, columns = len(answers.labels), len(answers.target.columns)
    imagined = len(smoothed.labels) - images
    resamples = resamples or max(_MIN_RESAMPLES, min(_RESAMPLES, _MAX_DRAWS // (images * columns)))
    scale = events_at_a_time(is_event, answers.groups)

    generator = np.random.default_rng(1)
    one_stratum = np.zeros(images, np.int8)
    for weights in image_weights(one_stratum, answers.groups, resamples):
        prior = scale * _prior_weights(answers.target, (len(weights), imagined), generator)
        yield np.hstack([weights, prior.astype(weights.dtype)])
