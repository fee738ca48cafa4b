"""What each source adds: the best configuration that reads it against the best that does not."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import pandas as pd

from privtune.dataset.sources import SOURCES
from privtune.results.report.run_inputs import sources_read
from privtune.results.report.text import between, full_name, is_percentage, signed
from privtune.results.store.folder import Manifest
from privtune.results.store.objectives import direction
from privtune.results.store.records import Record


class Gain(NamedTuple):
    """A difference with its interval, whose ends are NaN if it cannot be tested."""

    difference: float
    low: float
    high: float


@dataclass(frozen=True)
class SourceGain:
    source: str
    best_with: str
    score_with: float
    best_without: str
    score_without: float
    gain: Gain
    """It is above 0 if the source helps, also where the objective is the loss."""
    verdict: str
    """`helps`, `harms`, `adds little` or `undecided`."""


def source_gains(
    manifest: Manifest, records: Sequence[Record], summary: pd.DataFrame
) -> list[SourceGain]:
    """Return a row for each source that some configurations read and others do not.

    The best configuration is on one side. So the gain is the ranking's own gap to the leader of the
    other side, and the two can never disagree.
    """
    finished = {record.name: record for record in records if record.status == "finished"}
    rows = summary[summary["gap"].notna()].to_dict("records")
    sources = [sources_read(finished[row["configuration"]], manifest.dataset) for row in rows]
    mean = f"{manifest.objective}_mean"

    gains = []
    for source in SOURCES if rows and sources[0] else ():
        best_reads = source in sources[0]
        other_side = [
            row
            for row, read in zip(rows, sources, strict=True)
            if read and (source in read) != best_reads
        ]
        if other_side:
            rival = max(other_side, key=lambda row: direction(manifest.objective) * row[mean])
            reader, other = (rows[0], rival) if best_reads else (rival, rows[0])
            sides = reader["configuration"], reader[mean], other["configuration"], other[mean]
            gains.append(SourceGain(source, *sides, *_gain_over(rival, best_reads)))
    return sorted(gains, key=lambda one: -one.gain.difference)


def _gain_over(rival: dict[Any, Any], best_reads: bool) -> tuple[Gain, str]:
    gap, low, high = rival["gap"], rival["gap_low"], rival["gap_high"]
    if best_reads:
        words = {"behind": "helps", "level": "adds little"}
        return Gain(gap, low, high), words.get(rival["verdict"], "undecided")
    words = {"behind": "harms", "level": "adds little"}
    return Gain(-gap, -high, -low), words.get(rival["verdict"], "undecided")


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
