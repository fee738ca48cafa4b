"""Two 95% intervals, for two sources of chance: the seeds, and the choice of test images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

BOOTSTRAPPED = ("test_balanced_accuracy", "test_recall", "test_accuracy")
_TAILS = (0.025, 0.975)
_RESAMPLES = 2000


def over_seeds(by_seed: pd.DataFrame) -> pd.DataFrame:
    """Return Student's interval for the mean of each column, by the first level of the index."""
    groups = by_seed.groupby(level=0)
    margin = groups.sem().mul(stdtrit(groups.size() - 1, _TAILS[1]), axis=0)
    low, high = (groups.mean() - margin).clip(0, 1), (groups.mean() + margin).clip(0, 1)
    return pd.concat([low.add_suffix("_ci_low"), high.add_suffix("_ci_high")], axis=1)


def over_images(right: NDArray[np.float64], positives: int) -> dict[str, float]:
    """Resample the test images within each class, and return percentile intervals.

    Args:
        right: for each image, the positive ones first, the share of the runs that got it right.
    """
    generator = np.random.default_rng(0)

    def recalls(images: NDArray[np.float64]) -> NDArray[np.float64]:
        # Drawing how often each distinct value comes up is the same as drawing the images.
        values, counts = np.unique(images, return_counts=True)
        drawn = generator.multinomial(len(images), counts / len(images), _RESAMPLES)
        return np.asarray((drawn * values).sum(axis=1) / len(images))

    positive, negative = recalls(right[:positives]), recalls(right[positives:])
    share = positives / len(right)
    measures = (positive + negative) / 2, positive, share * positive + (1 - share) * negative
    return {
        f"{name}_boot_{end}": float(value)
        for name, drawn in zip(BOOTSTRAPPED, measures, strict=True)
        for end, value in zip(("low", "high"), np.quantile(drawn, _TAILS), strict=True)
    }
