"""What each source adds: the best configuration that reads it against the best that does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache

from privtune.dataset.sources import SOURCES
from privtune.results.analysis.configurations import group_by_configuration
from privtune.results.analysis.gains import Gain, gain_of_the_best
from privtune.results.analysis.paired_scores import PairedScores, PairedScoresReader
from privtune.results.report.run_inputs import sources_read
from privtune.results.report.text import between, full_name, is_percentage, signed
from privtune.results.store.folder import SearchFolder
from privtune.results.store.objectives import direction
from privtune.results.store.records import Record

MAX_RIVALS = 30
"""The interval takes in this many of the leading configurations on each side."""


@dataclass(frozen=True)
class SourceGain:
    source: str
    best_with: str
    score_with: float
    best_without: str
    score_without: float
    gain: Gain
    """It is above 0 if the source helps, also where the objective is the loss."""

    @property
    def verdict(self) -> str:
        if math.isnan(self.gain.low):
            return "not tested"
        if self.gain.low > 0:
            return "helps"
        return "harms" if self.gain.high < 0 else "within noise"


def source_gains(folder: SearchFolder, records: Sequence[Record]) -> list[SourceGain]:
    """Return a row for each source that some configurations read and others do not."""
    manifest = folder.manifest()
    configurations = group_by_configuration(records)
    sources = {}
    means = {}
    for name, configuration in configurations.items():
        finished = configuration.finished
        scores = [record.measures().get(manifest.objective) for record in finished]
        seeds = [record.seed for record in finished]
        has_a_whole_seed = any(seeds.count(seed) == manifest.folds for seed in seeds)
        if has_a_whole_seed and None not in scores:
            sources[name] = sources_read(finished[0], manifest.dataset)
            means[name] = sum(filter(None, scores)) / len(scores)
    sign = direction(manifest.objective)
    ranked = sorted(filter(sources.get, means), key=lambda name: (-sign * means[name], name))
    if len({frozenset(sources[name]) for name in ranked}) < 2:
        return []

    reader = PairedScoresReader(folder, resamples_one_seed=True)

    @cache
    def paired(name: str) -> PairedScores:
        return reader.read(configurations[name].family, configurations[name].finished)

    def leader(names: list[str]) -> tuple[str, float]:
        name = max(names, key=lambda name: paired(name).scores.mean())
        return name, float(sign * paired(name).scores.mean())

    gains = []
    for source in SOURCES:
        reading = [name for name in ranked if source in sources[name]][:MAX_RIVALS]
        others = [name for name in ranked if source not in sources[name]][:MAX_RIVALS]
        if reading and others:
            gain = gain_of_the_best([*map(paired, reading)], [*map(paired, others)])
            gains.append(SourceGain(source, *leader(reading), *leader(others), gain))
    return sorted(gains, key=lambda one: -one.gain.difference)


def source_findings(gains: Sequence[SourceGain], objective: str) -> list[str]:
    """Say in one sentence what each source adds, if there is anything to say."""
    if not gains:
        return []

    clauses = []
    for one in gains:
        difference, low, high = one.gain
        interval = "" if math.isnan(low) else f"{between(low, high, objective)}, "
        clauses.append(f"{one.source} {signed(difference, objective)} ({interval}{one.verdict})")
    unit = ", in points" if is_percentage(objective) else ""
    return [
        f"What each source gains in {full_name(objective)} over the best model without "
        f"it{unit}, with a 95% interval: {'; '.join(clauses)}."
    ]
