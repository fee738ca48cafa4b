"""The parts of a bootstrap: drawing other sets of images like a given one, and the interval."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtr, stdtrit

_MAX_BLOCK_WEIGHTS = 4_000_000
_UPPER_QUANTILE = 0.975


def image_weights(
    strata: NDArray[np.int8], groups: NDArray[np.integer] | None, resamples: int
) -> Iterator[NDArray[np.float32]]:
    """Yield blocks of `[resamples, images]`: how much each image counts in each resample.

    A group of images is drawn as a whole. The strata are drawn separately, so that each resample
    has them all, unless some group mixes them. The draws are the same in each call.
    """
    group_of = _group_numbers(len(strata), groups)
    stratum_of_group = np.zeros(group_of.max() + 1, strata.dtype)
    stratum_of_group[group_of] = strata
    if (stratum_of_group[group_of] != strata).any():
        stratum_of_group[:] = 0

    generator = np.random.default_rng(0)
    block_size = max(1, _MAX_BLOCK_WEIGHTS // len(strata))
    for start in range(0, resamples, block_size):
        rows = min(block_size, resamples - start)
        by_group = np.empty((rows, len(stratum_of_group)), np.float32)
        for stratum in np.unique(stratum_of_group):
            members = np.flatnonzero(stratum_of_group == stratum)
            by_group[:, members] = _draw(len(members), rows, generator)
        yield np.take(by_group, group_of, axis=1)


def pooled_image_weights(
    strata: NDArray[np.int8], values: NDArray[np.float64], resamples: int
) -> tuple[NDArray[np.intp], NDArray[np.float64]]:
    """Resample images that have no groups, and of which only a value matters.

    The first image with each value in each stratum takes the weight of them all. With few distinct
    values, that is much faster than `image_weights`.

    Returns:
        The positions of those images, and their weights, `[resamples, those images]`.
    """
    generator = np.random.default_rng(0)
    images, weights = [], []
    for stratum in np.unique(strata)[::-1]:
        members = np.flatnonzero(strata == stratum)
        _, first, sizes = np.unique(values[members], return_index=True, return_counts=True)
        images.append(members[first])
        weights.append(generator.multinomial(len(members), sizes / len(members), resamples))
    return np.concatenate(images), np.hstack(weights, dtype=float)


def count_groups(images: int, groups: NDArray[np.integer] | None) -> int:
    """Return how many independent draws a set of images amounts to."""
    return images if groups is None else len(np.unique(groups))


def degrees_of_freedom(images: int, groups: NDArray[np.integer] | None) -> float:
    """Return one less than the number of groups, where unequal groups count as fewer (Kish)."""
    if groups is None or count_groups(images, groups) == 1:
        return count_groups(images, groups) - 1
    _, sizes = np.unique(groups, return_counts=True)
    return max(1, float(sizes.sum() ** 2 / np.square(sizes).sum()) - 1)


def events_at_a_time(is_event: NDArray[np.bool_], groups: NDArray[np.integer] | None) -> float:
    """Return how many real images one imagined image of a prior stands for.

    If a model errs on ten copies of a photo at once, an unseen error counts ten times too. Where
    there is no error to go by, a whole group is assumed.

    Args:
        is_event: `[images, ...]`: the decisions of the kind that the prior stands in for.
    """
    if groups is None:
        return 1
    has_event = is_event.reshape(len(groups), -1).any(axis=1)
    _, counts = np.unique(groups[has_event] if has_event.any() else groups, return_counts=True)
    return float(np.square(counts).sum() / counts.sum())


def percentile_interval(
    value: float, resampled: NDArray[np.float64], freedom: float
) -> tuple[float, float]:
    """Return the 95% interval of a value, from what it is in each resample."""
    # Few groups say little about the spread itself. The quantiles move out as far as Student's t
    # lies beyond the normal distribution, which is Hesterberg's expanded percentile interval.
    upper = ndtr(stdtrit(freedom, _UPPER_QUANTILE))
    low, high = np.quantile(resampled, [1 - upper, upper]).tolist()
    # A prior keeps every resample off 0 and 1, where the value itself may be.
    return min(low, value), max(high, value)


def _group_numbers(images: int, groups: NDArray[np.integer] | None) -> NDArray[np.intp]:
    return np.arange(images) if groups is None else np.unique(groups, return_inverse=True)[1]


def _draw(groups: int, resamples: int, generator: np.random.Generator) -> NDArray[np.float64]:
    """Return `[resamples, groups]`: how often each group is drawn, scaled to a mean of 1."""
    if groups == 1:
        return np.ones((resamples, 1))

    # Drawing as many groups as there are understates the variance, which matters if they are few.
    # One draw fewer makes up for that (Rao and Wu, 1988).
    draws = groups - 1
    drawn = generator.integers(groups, size=(resamples, draws))
    cells = drawn + groups * np.arange(resamples)[:, None]
    counts = np.bincount(cells.ravel(), minlength=resamples * groups).reshape(resamples, groups)
    return np.asarray(counts * (groups / draws), float)
