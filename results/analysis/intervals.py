"""Two 95% intervals, for two sources of chance: the seeds, and the choice of test images."""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc, stdtrit

from privtune.dataset.measures import Answers, Measure, counts, measure_of
from privtune.dataset.resampling import (
    degrees_of_freedom,
    events_at_a_time,
    image_weights,
    percentile_interval,
    pooled_image_weights,
)
from privtune.dataset.target import Labels, Target
from privtune.inference.evaluation.intervals import estimate_means, prior_counts

_BOOTSTRAPPED = ("test_balanced_accuracy", "test_recall", "test_accuracy")
BOOTSTRAP_COLUMNS = [f"{name}_boot_{end}" for name in _BOOTSTRAPPED for end in ("low", "high")]
_HIGH_QUANTILE = 0.975
_RESAMPLES = 2000
_RESAMPLES_OF_SCORES = 500
_MIN_ROWS_THAT_COLLAPSE = 3
_EVEN_SPREAD_LEVEL = 0.01


def interval_over_seeds(
    by_seed: pd.DataFrame, collapsed: "pd.Series[bool]", families: "pd.Series[str]"
) -> pd.DataFrame:
    """Return Student's interval for each configuration's mean of each measure.

    Args:
        by_seed: a column for each measure and a row for each seed. The first level of the index
            names the configuration.
        collapsed: whether each of those seeds collapsed.
        families: each configuration's family.
    """
    groups = by_seed.groupby(level=0)
    t_quantile = stdtrit(groups.size() - 1, _HIGH_QUANTILE)
    half_width = groups.sem(skipna=False).mul(t_quantile, axis=0)
    mean = groups.mean(skipna=False)

    shift = pd.DataFrame(0.0, mean.index, mean.columns)
    family_of_seed = families.reindex(by_seed.index.get_level_values(0)).to_numpy()
    for family in families.unique():
        in_family = family_of_seed == family
        shift.update(_cost_of_unseen_collapses(by_seed[in_family], collapsed[in_family]))

    lowest, highest = np.transpose([measure_of(name).bounds for name in by_seed.columns])
    low = np.maximum(mean - half_width + shift.clip(upper=0), lowest)
    high = np.minimum(mean + half_width + shift.clip(lower=0), highest)
    ends = [pd.DataFrame(low).add_suffix("_ci_low"), pd.DataFrame(high).add_suffix("_ci_high")]
    return pd.concat(ends, axis=1)


def _cost_of_unseen_collapses(by_seed: pd.DataFrame, collapsed: "pd.Series[bool]") -> pd.DataFrame:
    """Return how far the means of a family's rows with no collapse would move with more seeds.

    If collapses strike all over a family, a row without one has only been lucky, and its own seeds
    cannot show that. If they keep to some rows, the others are left as they are.
    """
    collapses = collapsed.groupby(level=0).sum()
    seeds = collapsed.groupby(level=0).size()
    is_down_to_the_seed = collapses.between(1, seeds - 1).any()
    if not is_down_to_the_seed or (collapses > 0).sum() < _MIN_ROWS_THAT_COLLAPSE:
        return pd.DataFrame()

    rate = collapsed.mean()
    # A race drops a row at its first collapse. Dividing by that row's own number of seeds would
    # make the collapses look uneven.
    chi_squared = ((collapses - rate * seeds) ** 2).sum() / (seeds.mean() * rate * (1 - rate))
    if chdtrc(len(seeds) - 1, chi_squared) < _EVEN_SPREAD_LEVEL:
        return pd.DataFrame()

    # The rate is itself uncertain, so it gets Agresti and Coull's two extra runs of each kind.
    cautious_rate = (collapsed.sum() + 2) / (len(collapsed) + 4)
    spared_means = by_seed.groupby(level=0).mean()[collapses == 0]
    costs: pd.DataFrame = spared_means.rsub(by_seed[collapsed].mean()) * cautious_rate
    return costs


def interval_over_images(
    measure: Measure, runs: Sequence[Answers], mean: float
) -> tuple[float, float]:
    """Return the interval around the `mean` of some runs on the same images."""
    (estimate,) = estimate_means(runs, _RESAMPLES_OF_SCORES, {measure.name: measure}).values()
    ends = np.array([estimate.low, estimate.high]) + (mean - estimate.value)
    low, high = np.clip(ends, *measure.bounds).tolist()
    return low, high


class ImageIntervals:
    """The method of `evaluate` for measures of counts, fast enough for every row of a search.

    It resamples the test images within each class, and adds the prior to their counts directly.
    """

    def __init__(self, target: Target, labels: Labels, groups: NDArray[np.int64] | None) -> None:
        self._target = target
        self._groups = groups
        self._freedom = degrees_of_freedom(len(labels), groups)
        self._indicators = target.indicators(labels)
        self._strata = Target.strata(labels)
        self._prior = prior_counts(target, labels, _RESAMPLES)
        self._weights = None
        if groups is not None or len(target.columns) > 1:
            self._weights = np.concatenate(list(image_weights(self._strata, groups, _RESAMPLES)))

    def of(self, correct: NDArray[np.float64]) -> dict[str, float]:
        """Return `BOOTSTRAP_COLUMNS`, given each image's share of runs with a correct answer.

        If all images are one group, the intervals are NaN.

        Args:
            correct: in the shape of margins.
        """
        if self._freedom == 0:
            return dict.fromkeys(BOOTSTRAP_COLUMNS, math.nan)

        by_column = correct.reshape(self._indicators.shape)
        if self._weights is None:
            images, weights = pooled_image_weights(self._strata, correct, _RESAMPLES)
            table = counts.weighted(self._indicators[images], by_column[images], weights)
        else:
            table = counts.weighted(self._indicators, by_column, self._weights)
        table += self._prior * events_at_a_time(correct < 1, self._groups)
        observed = counts.weighted(self._indicators, by_column, np.ones((1, len(correct))))

        ends: list[float] = []
        for measure in map(measure_of, _BOOTSTRAPPED):
            value = measure.of_table(observed, self._target).item()
            resampled = measure.of_table(table, self._target)
            ends += percentile_interval(value, resampled, self._freedom)
        return dict(zip(BOOTSTRAP_COLUMNS, ends, strict=True))
