"""Whether edges help: the best graph with edges against the best model without them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import pandas as pd

from privtune.dataset.measures import measure_of
from privtune.dataset.paired import Gap, margin_for
from privtune.results.analysis.paired_scores import PairedScoresReader
from privtune.results.analysis.verdicts import gaps_to_first
from privtune.results.report import text
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record


@dataclass(frozen=True)
class EdgeGain:
    """Both sides are chosen on validation and compared on test, where picking cannot flatter."""

    with_edges: str
    without_edges: str
    measure: str
    gap: Gap
    """It is above 0 if edges help, also where the objective is the loss."""
    margin: float

    @classmethod
    def read(
        cls, folder: SearchFolder, records: Sequence[Record], summary: pd.DataFrame
    ) -> Self | None:
        runs: dict[str, list[Record]] = {name: [] for name in summary["configuration"]}
        for record in records:
            if record.status == "finished":
                runs[record.name].append(record)
        ranked = [its_runs for its_runs in runs.values() if its_runs]
        kinds = [_kind_of_edges(its_runs[0]) for its_runs in ranked]
        has_edges = [kind not in (None, "none", "no graph") for kind in kinds]
        if "none" not in kinds or not any(has_edges):
            return None

        # An MLP counts as having no edges, so that a weak network without them cannot make a gain.
        control = next(at for at, kind in enumerate(kinds) if kind in ("none", "no graph"))
        sides = ranked[has_edges.index(True)], ranked[control]
        reader = PairedScoresReader(folder, split="test")
        scores = [reader.read(side[0].config["model"], side) for side in sides]
        (gap,) = gaps_to_first(scores, reader.images)
        if math.isnan(gap.mean):
            return None
        measure = text.on_test(folder.manifest().objective)
        margin = margin_for(measure_of(measure), float(scores[0].scores.mean()))
        return cls(sides[0][0].name, sides[1][0].name, measure, gap, margin)

    @property
    def verdict(self) -> str:
        low, high = self.gap.bounds()
        if low > 0:
            return "Edges help"
        if high < 0:
            return "Edges do harm"
        if high < self.margin:
            return "Edges add little or nothing"
        return "Whether edges help is undecided"

    def sentence(self) -> str:
        low, high = self.gap.bounds()
        interval = "it takes more seeds to give an interval"
        if not math.isnan(low):
            interval = f"95% interval of the gain: {text.between(low, high, self.measure)}"
        return (
            f"{self.verdict}: in {text.full_name(self.measure)}, the best network with edges "
            f"({self.with_edges}) is {text.points(abs(self.gap.mean), self.measure)} "
            f"{'ahead of' if self.gap.mean >= 0 else 'behind'} the best model without "
            f"({self.without_edges}; {interval})."
        )


def _kind_of_edges(run: Record) -> str | None:
    if run.config.get("nodes") == "instances":
        return str(run.config["edges"])
    return "no graph" if run.config["model"] == "mlp" else None
