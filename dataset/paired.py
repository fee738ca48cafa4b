"""The one method by which two models are compared: paired by seed and by image.

The ranking, the race, the gain of a source, ablations and `compare` all make a `Gap` here.
docs/statistics.md explains it.
"""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import chdtri, stdtr, stdtrit

from privtune.dataset.measures import Floats, Measure

LEVEL = 0.05
"""The chance that a difference is declared where there is none."""
MARGIN = 0.02
"""Two models are level if their gap is shown to be smaller than this: see `margin_for`."""

Verdict = Literal["best", "level", "behind", "undecided"]

_NO_VARIANCE = 1e-24
_LIKELY = 0.9


class Variance(NamedTuple):
    """An estimate of a variance, with its degrees of freedom."""

    value: float
    freedom: float


@dataclass(frozen=True)
class Gap:
    """By how much one model leads another, and how sure that is."""

    mean: float
    error: float
    """The standard error over other seeds and other images."""
    freedom: float
    """For Student's t. It is NaN if the gap cannot be tested."""
    image_error: float = 0
    """The part of `error` that more seeds would leave."""

    @property
    def p_value(self) -> float:
        """The chance of so large a gap, either way, between models that are equally good."""
        return 2 * float(stdtr(self.freedom, -abs(self.mean) / self.error))

    def bounds(self, level: float = LEVEL) -> tuple[float, float]:
        """Return the interval that misses the true gap with a chance of `level`."""
        half_width = -float(stdtrit(self.freedom, level / 2)) * self.error
        return self.mean - half_width, self.mean + half_width


def paired_gap(
    gaps: Floats,
    shifts: NDArray[np.floating[Any]] | None = None,
    image_freedom: float = math.inf,
    seeds: Variance | None = None,
    least_image_error: float = 0,
) -> Gap:
    """Estimate a gap from its value for each seed, and for each resample of the images.

    Args:
        gaps: `[seeds]`. In an ablation, the settings take the place of the seeds.
        shifts: `[seeds, resamples]`: how each gap moves with the images, if they are to count.
        seeds: what else is known of the variance among the `gaps`. It replaces theirs if it is
            larger. A single gap cannot be tested without it.
        least_image_error: what so few images cannot rule out, even if the models agree on all.
    """
    count, mean = len(gaps), float(gaps.mean())
    if seeds is None and count < 2:
        return Gap(mean, math.nan, math.nan)
    own = float(gaps.var(ddof=1)) if count > 1 else 0.0
    seed_variance, seed_freedom = _larger(Variance(own, count - 1), seeds)

    image_variance, in_both = least_image_error**2, 0.0
    if shifts is not None:
        image_variance += float(shifts.mean(axis=0).var(ddof=1))
        # Seeds differ partly by erring on different images, which both variances hold.
        in_both = float(shifts.var(axis=0, ddof=1).mean()) if count > 1 else 0.0
    variance = max(image_variance + max(0, seed_variance - in_both) / count, _NO_VARIANCE)

    # Few seeds may agree by luck. So that they do not then pass for unimportant, their variance
    # weighs in the degrees of freedom with the most that it is likely to be.
    of_seeds = seed_variance / count
    if math.isfinite(seed_freedom):
        of_seeds *= seed_freedom / chdtri(seed_freedom, _LIKELY)
    freedom = _freedom_of_sum(
        Variance(of_seeds, seed_freedom), Variance(image_variance, image_freedom)
    )
    lasting = max(least_image_error**2, image_variance - in_both / count)
    return Gap(mean, math.sqrt(variance), freedom, math.sqrt(lasting))


def _larger(own: Variance, known: Variance | None) -> Variance:
    """Return the larger. What a pair has beyond the `known` rests on its own few seeds."""
    if known is None:
        return own
    if own.value <= known.value or math.isinf(known.freedom):
        return Variance(max(own.value, known.value), known.freedom)
    excess = Variance(own.value - known.value, own.freedom)
    return Variance(own.value, min(known.freedom, _freedom_of_sum(known, excess)))


def _freedom_of_sum(*parts: Variance) -> float:
    """Return Satterthwaite's degrees of freedom."""
    uncertainty = sum(value**2 / freedom for value, freedom in parts)
    if not uncertainty:
        return min(freedom for _, freedom in parts)
    return sum(value for value, _ in parts) ** 2 / uncertainty


NO_SEEDS = Variance(0, math.inf)
"""For models in which the seed plays no part, or which are judged as they are."""


def margin_for(measure: Measure, best: float) -> float:
    """Return the largest gap that counts as small: 2 points, or else 2% of the best score."""
    return MARGIN if measure.is_share else MARGIN * abs(best)


def verdict_of(low: float, high: float, margin: float) -> Verdict:
    """Judge a model by the interval of its gap to a better one."""
    if low > 0:
        return "behind"
    return "level" if high < margin else "undecided"
