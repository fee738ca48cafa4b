"""Two 95% intervals, for two sources of chance: the seeds, and the choice of test images."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import chdtrc, stdtrit

from privtune.dataset.resampling import image_weights

BOOTSTRAP_COLUMNS = [
    f"{metric}_boot_{end}"
    for metric in ("test_balanced_accuracy", "test_recall", "test_accuracy")
    for end in ("low", "high")
]
_LOW_QUANTILE = 0.025
_HIGH_QUANTILE = 0.975
_RESAMPLES = 2000
_MIN_ROWS_THAT_COLLAPSE = 3
_EVEN_SPREAD_LEVEL = 0.01


def interval_over_seeds(
    by_seed: pd.DataFrame, collapsed: "pd.Series[bool]", families: "pd.Series[str]"
) -> pd.DataFrame:
    """Return Student's interval for each configuration's mean of each metric.

    Args:
        by_seed: a column for each metric and a row for each seed. The first level of the index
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

    highest = [np.inf if name.endswith("loss") else 1 for name in by_seed.columns]
    low = (mean - half_width + shift.clip(upper=0)).clip(lower=0)
    high = np.minimum(mean + half_width + shift.clip(lower=0), highest)
    return pd.concat([low.add_suffix("_ci_low"), pd.DataFrame(high).add_suffix("_ci_high")], axis=1)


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


class ImageIntervals:
    """Resamples the test images within each class.

    Args:
        labels: of the test images, with the positive ones first.
        groups: in the same order. A group of images is resampled as a whole.
    """

    def __init__(self, labels: NDArray[np.int8], groups: NDArray[np.int64] | None) -> None:
        self._positives = int(labels.sum())
        self._weights = None
        if groups is not None:
            self._weights = np.concatenate(list(image_weights(labels, groups, _RESAMPLES)))

    def of(self, correct: NDArray[np.float64]) -> dict[str, float]:
        """Return `BOOTSTRAP_COLUMNS`, given the share of the runs that got each image right."""
        generator = np.random.default_rng(0)
        recall, positives = self._resample(correct, slice(self._positives), generator)
        recall_negative, negatives = self._resample(
            correct, slice(self._positives, None), generator
        )

        balanced_accuracy = (recall + recall_negative) / 2
        accuracy = (positives * recall + negatives * recall_negative) / (positives + negatives)
        resampled = np.stack([balanced_accuracy, recall, accuracy])  # [metrics, resamples]
        ends = np.quantile(resampled, [_LOW_QUANTILE, _HIGH_QUANTILE], axis=1)  # [2, metrics]
        return dict(zip(BOOTSTRAP_COLUMNS, ends.T.ravel().tolist(), strict=True))

    def _resample(
        self, correct: NDArray[np.float64], one_class: slice, generator: np.random.Generator
    ) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """Return a class's recall and its number of images, in each resample."""
        values = correct[one_class]
        if self._weights is None:
            return _resampled_means(values, generator), np.full(_RESAMPLES, float(len(values)))
        columns = np.column_stack([values, np.ones(len(values))]).astype(np.float32)
        right, images = (self._weights[:, one_class] @ columns).T.astype(float)
        # A resample can miss a class that few groups have.
        return right / np.maximum(images, 1e-9), images


def _resampled_means(
    values: NDArray[np.float64], generator: np.random.Generator
) -> NDArray[np.float64]:
    """Return `[resamples]`: the means of samples that are drawn from `values` with replacement."""
    # There are few distinct values, so drawing how often each comes up is much faster than drawing
    # the images as `image_weights` does. The distribution is the same.
    distinct, counts = np.unique(values, return_counts=True)
    drawn_counts = generator.multinomial(len(values), counts / len(values), _RESAMPLES)
    return np.asarray((drawn_counts * distinct).sum(axis=1) / len(values))
