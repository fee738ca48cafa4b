"""How far the best of one set of configurations leads the best of another."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri, stdtrit

from privtune.results.analysis.noise import LEVEL
from privtune.results.analysis.paired_scores import RESAMPLES, PairedScores

_NO_NOISE = 1e-12


class Gain(NamedTuple):
    """A difference with its 95% interval, whose ends are NaN if the images' scores are missing."""

    difference: float
    low: float
    high: float


def gain_of_the_best(first: Sequence[PairedScores], second: Sequence[PairedScores]) -> Gain:
    """Return the highest mean of `first` minus the highest mean of `second`.

    The side with more configurations has more chances to be lucky. The interval allows for that,
    in the manner of Hsu's multiple comparisons with the best.
    """
    rows = [*first, *second]
    means = np.array([row.scores.mean() for row in rows])
    gaps = means[: len(first), None] - means[len(first) :]  # [first, second]
    difference = float(means[: len(first)].max() - means[len(first) :].max())
    if not all(row.has_image_scores for row in rows):
        return Gain(difference, math.nan, math.nan)

    errors = _errors(rows)
    gap_errors = errors[: len(first), None] - errors[len(first) :]  # [first, second, resamples]
    low = _lower_bound(gaps, gap_errors)
    high = -_lower_bound(-gaps.T, -gap_errors.transpose(1, 0, 2))
    return Gain(difference, low, high)


def _lower_bound(gaps: NDArray[np.float64], errors: NDArray[np.float64]) -> float:
    """Bound the lead of the rows' best over each column, any of which may truly be the best."""
    deviations = np.maximum(errors.std(axis=2, ddof=1), _NO_NOISE)
    luckiest_row = (errors / deviations[..., None]).max(axis=0)
    critical = np.quantile(luckiest_row, 1 - LEVEL / 2, axis=1)
    return float((gaps - critical * deviations).max(axis=0).min())


def _errors(rows: Sequence[PairedScores]) -> NDArray[np.float64]:
    """Return `[rows, resamples]`: how each mean would move with other images and other seeds."""
    generator = np.random.default_rng(0)
    errors = []
    for row in rows:
        by_seeds = _seed_deviation(row, rows) / math.sqrt(len(row.seeds))
        errors.append(row.shifts.mean(axis=0) + by_seeds * generator.standard_normal(RESAMPLES))
    return np.array(errors)


def _seed_deviation(row: PairedScores, rows: Sequence[PairedScores]) -> float:
    """Return the deviation over seeds: the row's own, but no less than its family's."""
    family = [one for one in rows if one.family == row.family and len(one.seeds) > 1]
    if not family:
        return 0.0

    freedoms = [len(one.seeds) - 1 for one in family]
    pooled = math.sqrt(np.average([one.deviation**2 for one in family], weights=freedoms))
    own = row.deviation if len(row.seeds) > 1 else 0.0
    # A deviation from few seeds is itself unsure, so it is widened as Student's interval is.
    widening = stdtrit(sum(freedoms), 1 - LEVEL / 2) / ndtri(1 - LEVEL / 2)
    return float(max(own, pooled) * widening)
