"""Drawing other sets of images like a given one, as a bootstrap does."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

_MAX_BLOCK_WEIGHTS = 4_000_000


def image_weights(
    labels: NDArray[np.int8], groups: NDArray[np.integer] | None, resamples: int
) -> Iterator[NDArray[np.float32]]:
    """Yield blocks of `[resamples, images]`: how much each image counts in each resample.

    A group of images is drawn as a whole. The two classes are drawn separately, so that each
    resample has both, unless some group mixes them. The draws are the same in each call.
    """
    group_of = _group_numbers(len(labels), groups)
    sizes = np.bincount(group_of)
    positives = np.bincount(group_of, labels)
    is_mixed = (positives > 0) & (positives < sizes)
    strata = np.zeros(len(sizes), bool) if is_mixed.any() else positives > 0

    generator = np.random.default_rng(0)
    block_size = max(1, _MAX_BLOCK_WEIGHTS // len(labels))
    for start in range(0, resamples, block_size):
        rows = min(block_size, resamples - start)
        by_group = np.empty((rows, len(sizes)), np.float32)
        for stratum in np.unique(strata):
            members = np.flatnonzero(strata == stratum)
            by_group[:, members] = _draw(len(members), rows, generator)
        yield np.take(by_group, group_of, axis=1)


def count_groups(images: int, groups: NDArray[np.integer] | None) -> int:
    """Return how many independent draws a set of images amounts to."""
    return images if groups is None else len(np.unique(groups))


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
