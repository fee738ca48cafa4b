"""The result of a spec's `ablate`: a table of each key's values, and what it comes to in words."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from privtune.core.words import counted
from privtune.dataset.measures import measure_of
from privtune.dataset.paired import LEVEL, margin_for
from privtune.results.analysis.ablation import KeyComparison, compare_values, holm, matched_settings
from privtune.results.analysis.configurations import Configuration, group_by_configuration
from privtune.results.analysis.paired_scores import PairedScoresReader
from privtune.results.report import text
from privtune.results.report.contents.settings import Settings, choices
from privtune.results.store.folder import SearchFolder
from privtune.results.store.objectives import direction
from privtune.results.store.records import Record


@dataclass(frozen=True, eq=False)
class Ablation:
    table: pd.DataFrame
    """A row for each value of each key, as in ablation.csv."""
    findings: list[str]
    """A sentence or two for each key."""

    @classmethod
    def read(cls, folder: SearchFolder, settings: Settings, records: Sequence[Record]) -> Self:
        manifest = folder.manifest()
        configurations = group_by_configuration(records)
        reader = PairedScoresReader(folder, resamples_one_seed=True)
        paired = {
            name: reader.read(configuration.family, configuration.finished)
            for name, configuration in configurations.items()
        }

        comparisons = []
        without_result = []
        for key in settings.ablate:
            lists = (choices(block.get(key)) for block in settings.blocks)
            values = next(values for values in lists if len(values) > 1)
            others = [other for other in manifest.keys if other != key]
            matched = matched_settings(key, values, others, configurations)
            if comparison := compare_values(key, values, matched, paired, reader.images):
                comparisons.append(comparison)
            else:
                without_result.append(f"{key}: no setting has a result for every value.")

        p_values = _corrected_p_values(comparisons)
        objective = manifest.objective
        rows = [
            row
            for comparison in comparisons
            for row in _rows(comparison, p_values, configurations, objective)
        ]
        findings = [_finding(comparison, p_values, objective) for comparison in comparisons]
        table = pd.DataFrame(rows)
        table["synthetic"] = manifest.dataset["synthetic"]
        return cls(table, findings + without_result)

    def by_key(self) -> dict[str, pd.DataFrame]:
        """Return the rows of each key, the first value first."""
        if self.table.empty:
            return {}
        return {str(key): rows for key, rows in self.table.groupby("key", sort=False)}


_PValues = Mapping[tuple[str, int, int], float]
"""By a key and the positions of two of its values, the earlier one first."""


def _corrected_p_values(comparisons: Sequence[KeyComparison]) -> _PValues:
    """Test every pair of each key's values, and correct for all of these tests together."""
    raw = {
        (comparison.key, first, second): comparison.difference(second, first).p_value
        for comparison in comparisons
        for first, second in itertools.combinations(range(len(comparison.values)), 2)
    }
    return dict(zip(raw, holm(list(raw.values())).tolist(), strict=True))


def _rows(
    comparison: KeyComparison,
    p_values: _PValues,
    configurations: Mapping[str, Configuration],
    objective: str,
) -> list[dict[str, Any]]:
    sign = direction(objective)
    on_test = text.on_test(objective)
    test_means = np.mean(
        [
            [configurations[name].results.mean([on_test])[0] for name in setting]
            for setting in comparison.names
        ],
        axis=0,
    )

    rows = []
    for at, value in enumerate(comparison.values):
        difference = comparison.difference(at)
        ends = sorted(sign * end for end in difference.bounds()) if at else [np.nan] * 2
        shares = enumerate(comparison.rank_shares[at], 1)
        rows.append(
            {
                "key": comparison.key,
                "value": _written(value),
                "settings": len(comparison.names),
                f"{objective}_mean": sign * comparison.scores[:, at].mean(),
                f"{on_test}_mean": test_means[at],
                "difference": sign * difference.mean if at else 0.0,
                "difference_low": ends[0],
                "difference_high": ends[1],
                "p_value": p_values.get((comparison.key, 0, at), np.nan),
                "collapsed": sum(
                    configurations[setting[at]].results.counts()["collapsed"] > 0
                    for setting in comparison.names
                ),
                "mean_rank": comparison.mean_ranks[at],
                **{f"rank_{rank}": share for rank, share in shares},
            }
        )
    return rows


def _finding(comparison: KeyComparison, p_values: _PValues, objective: str) -> str:
    """Say which values the one with the best mean is clearly ahead of."""
    key = comparison.key
    settings = len(comparison.names)
    if settings < 2:
        return f"{key}: one setting cannot show what helps in general."

    best = int(comparison.scores.mean(axis=0).argmax())
    margin = margin_for(measure_of(objective), comparison.scores[:, best].mean())
    leads, level, undecided = [], [], []
    for at, value in enumerate(comparison.values):
        if at == best:
            continue
        gap = comparison.difference(best, at)
        low, high = gap.bounds()
        if p_values[key, min(at, best), max(at, best)] < LEVEL:
            unit = " points" if text.is_percentage(objective) else ""
            lead = f"{text.formatted(gap.mean, objective)}{unit}"
            leads.append(f"{_written(value)} by {lead} ({text.between(low, high, objective)})")
        else:
            (level if high < margin else undecided).append(_written(value))

    leader = _written(comparison.values[best])
    outcome = f"is better than {text.listed(leads)}" if leads else "has the best mean"
    sentences = [f"{key}: over {counted(settings, 'setting')}, {leader} {outcome}."]
    if level:
        sentences.append(f"It is level with {text.listed(level)}.")
    if undecided:
        sentences.append(f"Against {text.listed(undecided)}, it is undecided.")
    return " ".join(sentences)


def _written(value: object) -> str:
    """Return a value as a configuration's name has it."""
    return value if isinstance(value, str) else str(value).lower()
