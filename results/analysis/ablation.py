"""What a controlled random search says of a key's values. docs/results.md has the method."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import stdtr, stdtrit

from privtune.results.analysis.configurations import Configuration
from privtune.results.analysis.paired_scores import PairedScores


class Difference(NamedTuple):
    """A mean difference with its 95% interval. One setting has no interval and no p-value."""

    mean: float
    low: float
    high: float
    p_value: float


@dataclass(frozen=True, eq=False)
class KeyComparison:
    """The values of one key on the settings that have a result for all of them."""

    key: str
    values: Sequence[Any]
    names: list[list[str]]
    """For each setting, the name of its configuration with each value."""
    scores: NDArray[np.float64]
    """`[settings, values]`: the mean over the seeds that a setting's configurations all have,
    with the sign that makes more better."""
    shifts: NDArray[np.float32]
    """`[settings, values, resamples]`, as in `PairedScores`."""
    collapsed: NDArray[np.bool_]
    """`[settings, values]`: whether any of those seeds collapsed."""

    @property
    def rank_shares(self) -> NDArray[np.float64]:
        """`[values, ranks]`: the share of the settings in which a value takes each rank.

        Values that tie share their ranks equally.
        """
        own, others = self.scores[:, :, None], self.scores[:, None, :]
        ahead = (others > own).sum(axis=2, keepdims=True)
        tied = (others == own).sum(axis=2, keepdims=True)
        ranks = np.arange(len(self.values))
        takes = (ahead <= ranks) & (ranks < ahead + tied)
        return np.asarray((takes / tied).mean(axis=0))

    @property
    def mean_ranks(self) -> NDArray[np.float64]:
        return self.rank_shares @ np.arange(1, len(self.values) + 1)

    def difference(self, value: int, other: int = 0) -> Difference:
        """Return by how much the value at one position beats that at another, over the settings."""
        differences = self.scores[:, value] - self.scores[:, other]
        count = len(differences)
        mean = float(differences.mean())
        if count < 2:
            return Difference(mean, np.nan, np.nan, np.nan)

        among_settings = differences.var(ddof=1) / count
        shifts = self.shifts[:, value] - self.shifts[:, other]  # [settings, resamples]
        # Settings that err on different images have added to `among_settings` already.
        counted_already = shifts.var(axis=0, ddof=1).mean() / count
        of_images = max(0.0, float(shifts.mean(axis=0).var(ddof=1) - counted_already))
        variance = among_settings + of_images
        if not variance:
            return Difference(mean, mean, mean, float(mean == 0))

        # Satterthwaite's degrees of freedom, with the images' variance taken as known.
        freedom = (count - 1) * (variance / among_settings) ** 2 if among_settings else np.inf
        error = float(np.sqrt(variance))
        half_width = float(stdtrit(freedom, 0.975)) * error
        p_value = 2 * float(stdtr(freedom, -abs(mean) / error))
        return Difference(mean, mean - half_width, mean + half_width, p_value)


def matched_settings(
    key: str,
    values: Sequence[Any],
    other_keys: Sequence[str],
    configurations: Mapping[str, Configuration],
) -> list[list[str]]:
    """Return each group of configurations that differ in `key` alone and cover its `values`."""
    groups: dict[tuple[Any, ...], dict[Any, str]] = defaultdict(dict)
    for name, configuration in sorted(configurations.items()):
        if configuration.finished and key in (config := configuration.finished[0].config):
            setting = tuple(config.get(other) for other in other_keys)
            groups[setting][config[key]] = name
    complete = (group for group in groups.values() if group.keys() >= set(values))
    return [[group[value] for value in values] for group in complete]


def compare_values(
    key: str, values: Sequence[Any], settings: list[list[str]], paired: Mapping[str, PairedScores]
) -> KeyComparison | None:
    """Return None if no setting has a seed that finished with every value."""
    names, scores, shifts, collapsed = [], [], [], []
    for setting in settings:
        rows = [paired[name] for name in setting]
        seeds = list(set.intersection(*(set(row.seeds) for row in rows)))
        if not seeds:
            continue
        shared = [(row, np.isin(row.seeds, seeds)) for row in rows]
        names.append(setting)
        scores.append([row.scores[at].mean() for row, at in shared])
        collapsed.append([row.collapsed[at].any() for row, at in shared])
        shifts.append([row.shifts[at].mean(axis=0) for row, at in shared])
    if not names:
        return None
    return KeyComparison(key, values, names, *map(np.array, (scores, shifts, collapsed)))


def holm(p_values: Sequence[float]) -> NDArray[np.float64]:
    """Correct p-values for being many. Those that are NaN stay so, and do not count."""
    raw = np.array(p_values, float)
    order = np.argsort(raw)[: np.isfinite(raw).sum()]
    scaled = raw[order] * np.arange(len(order), 0, -1)
    corrected = raw.copy()
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected
