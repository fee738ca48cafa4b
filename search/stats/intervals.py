"""Two 95% intervals, for two sources of chance: the seeds, and the choice of test images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import stdtrit

BOOTSTRAP_COLUMNS = [
    f"{metric}_boot_{end}"
    for metric in ("test_balanced_accuracy", "test_recall", "test_accuracy")
    for end in ("low", "high")
]
_LOW_QUANTILE = 0.025
_HIGH_QUANTILE = 0.975
_RESAMPLES = 2000


def interval_over_seeds(by_seed: pd.DataFrame) -> pd.DataFrame:
    """Return Student's interval for each configuration's mean of each metric.

    Args:
        by_seed: a column for each metric and a row for each seed. The first level of the index
            names the configuration.
    """
    groups = by_seed.groupby(level=0)
    t_quantile = stdtrit(groups.size() - 1, _HIGH_QUANTILE)
    half_width = groups.sem().mul(t_quantile, axis=0)

    mean = groups.mean()
    low = (mean - half_width).clip(0, 1)
    high = (mean + half_width).clip(0, 1)
    return pd.concat([low.add_suffix("_ci_low"), high.add_suffix("_ci_high")], axis=1)


def interval_over_images(correct: NDArray[np.float64], positives: int) -> dict[str, float]:
    """Resample the test images within each class, and return `BOOTSTRAP_COLUMNS`.

    Args:
        correct: `[images]`, the share of the runs that classified each image correctly.
        positives: how many of the images are positive. They come first.
    """
    generator = np.random.default_rng(0)
    recall = _resampled_means(correct[:positives], generator)
    recall_negative = _resampled_means(correct[positives:], generator)

    positive_share = positives / len(correct)
    balanced_accuracy = (recall + recall_negative) / 2
    accuracy = positive_share * recall + (1 - positive_share) * recall_negative

    resampled = np.stack([balanced_accuracy, recall, accuracy])  # [metrics, resamples]
    ends = np.quantile(resampled, [_LOW_QUANTILE, _HIGH_QUANTILE], axis=1)  # [2, metrics]
    return dict(zip(BOOTSTRAP_COLUMNS, ends.T.ravel().tolist(), strict=True))


def _resampled_means(
    values: NDArray[np.float64], generator: np.random.Generator
) -> NDArray[np.float64]:
    """Return `[resamples]`: the means of samples that are drawn from `values` with replacement."""
    # There are few distinct values, so drawing how often each comes up is much faster than drawing
    # the images as `scipy.stats.bootstrap` does. The distribution is the same.
    distinct, counts = np.unique(values, return_counts=True)
    drawn_counts = generator.multinomial(len(values), counts / len(values), _RESAMPLES)
    return np.asarray((drawn_counts * distinct).sum(axis=1) / len(values))
