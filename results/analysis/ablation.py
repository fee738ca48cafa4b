"""What a controlled random search says of a key's values. docs/statistics.md has the method."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.paired import Gap, paired_gap
from privtune.results.analysis.configurations import Configuration
from privtune.results.analysis.paired_scores import Images, PairedScores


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
    images: Images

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

    def difference(self, value: int, other: int = 0) -> Gap:
        """Return by how much the value at one position beats that at another, over the settings."""
        gaps = self.scores[:, value] - self.scores[:, other]
        shifts = self.shifts[:, value] - self.shifts[:, other]
        return paired_gap(gaps, shifts, self.images.freedom, None, self.images.least_error)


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
    key: str,
    values: Sequence[Any],
    settings: list[list[str]],
    paired: Mapping[str, PairedScores],
    images: Images,
) -> KeyComparison | None:
    """Return None if no setting has a seed that finished with every value."""
    names, scores, shifts = [], [], []
    for setting in settings:
        rows = [paired[name] for name in setting]
        if seeds := sorted(set.intersection(*(set(row.seeds) for row in rows))):
            names.append(setting)
            scores.append([row.at(seeds)[0].mean() for row in rows])
            shifts.append([row.at(seeds)[1].mean(axis=0) for row in rows])
    if not names:
        return None
    return KeyComparison(key, values, names, np.array(scores), np.array(shifts), images)


def holm(p_values: Sequence[float]) -> NDArray[np.float64]:
    """Correct p-values for being many. Those that are NaN stay so, and do not count."""
    raw = np.array(p_values, float)
    order = np.argsort(raw)[: np.isfinite(raw).sum()]
    scaled = raw[order] * np.arange(len(order), 0, -1)
    corrected = raw.copy()
    corrected[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return corrected
