"""A search's results laid out as one of the paper's tables."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from privtune.search.spec.paper import PaperTable, Row, notes, paper_table
from privtune.search.store.folder import Manifest
from privtune.search.store.records import Record

_DEVIATIONS = 2
_ROUNDING = 0.005
"""Of a published percentage."""


@dataclass(frozen=True)
class Cell:
    """Percentages. What is not known is NaN."""

    mean: float = math.nan
    std: float = math.nan
    published: float = math.nan

    @property
    def within(self) -> bool | None:
        """Whether the published figure is in our spread, where there are both."""
        if math.isnan(self.published + self.std):
            return None
        return abs(self.published - self.mean) <= _DEVIATIONS * self.std + _ROUNDING


@dataclass(frozen=True)
class Line:
    design: list[str]
    cells: list[Cell]
    n: int | None = None
    parameters: int | None = None
    collapsed: int = 0
    problem: str | None = None
    """Why there is no result."""
    note: int | None = None


@dataclass(frozen=True)
class Layout:
    table: PaperTable
    lines: list[Line]
    notes: list[str] = field(default_factory=list)


def lay_out(
    manifest: Manifest, records: Sequence[Record], runs: pd.DataFrame, summary: pd.DataFrame
) -> Layout | None:
    """A row that fits several configurations shows the best of them on validation."""
    if manifest.table is None or not records:
        return None
    table, published = paper_table(manifest.table), manifest.dataset["provenance"].get("published")
    runs = runs.assign(
        test_precision_overall=(runs["test_precision"] + runs["test_precision_negative"]) / 2
    )
    ranked = summary["configuration"].tolist()
    if "runs" in table.extras:
        return Layout(
            table, _run_by_run(table, runs[runs["configuration"] == ranked[0]], published)
        )

    configs = {record.name: record.config for record in records}
    lines, used_notes = [], list[str]()
    for row in table.rows:
        wanted = {**table.common, **(row.where or {})}
        name = next((name for name in ranked if wanted.items() <= configs[name].items()), None)
        if name is None:
            continue
        if published and row.note and row.note not in used_notes:
            used_notes.append(row.note)
        own = runs[(runs["configuration"] == name) & (runs["repeat"] == 0)]
        note = used_notes.index(row.note) + 1 if row.note in used_notes else None
        lines.append(_line(row.cells, table, own, _published(row, published), note))
    return Layout(table, lines, [notes()[name] for name in used_notes])


def references(name: str) -> Layout:
    """Return a table of published figures that privtune has no models for."""
    table = paper_table(name)
    lines = [Line(row.cells, [Cell(mean) for mean in row.privacyalert or ()]) for row in table.rows]
    return Layout(table, lines)


def _published(row: Row, dataset: str | None) -> list[float] | None:
    by_dataset: Mapping[str | None, Any] = {"privacyalert": row.privacyalert, "ipd": row.ipd}
    return by_dataset.get(dataset)


def _line(
    design: list[str],
    table: PaperTable,
    runs: pd.DataFrame,
    published: list[float] | None = None,
    note: int | None = None,
) -> Line:
    scores = 100 * runs[[f"test_{measure}" for measure in table.measures]]
    figures = zip(
        scores.mean(), scores.std(), published or [math.nan] * scores.shape[1], strict=True
    )
    n, first = int((runs["status"] == "finished").sum()), runs.iloc[0]
    return Line(
        design,
        [Cell(*figure) for figure in figures],
        n,
        None if pd.isna(first["parameters"]) else int(first["parameters"]),
        int(runs["collapsed"].sum()),
        None if n else f"{first['status']}: {first['error']}",
        note,
    )


def _run_by_run(table: PaperTable, runs: pd.DataFrame, published: str | None) -> list[Line]:
    theirs = pd.DataFrame([_published(row, published) for row in table.rows] if published else [])
    their_mean = theirs.mean().tolist() or None
    repeated = runs[runs["seed"] == runs.sort_values("repeat")["seed"].iloc[-1]]
    lines = []
    for kind, group in (("repeats", repeated), ("seeds", runs[runs["repeat"] == 0])):
        for (seed, repeat), run in group.groupby(["seed", "repeat"]):
            name = f"seed {seed}" + f", repeat {repeat}" * (kind == "repeats")
            lines.append(_line([name], table, run))
        if not group.empty:
            lines.append(_line([f"over the {kind}"], table, group, their_mean))
    if published:
        for row, figures in zip(table.rows, theirs.to_numpy(), strict=True):
            lines.append(Line([f"published {row.cells[0]}"], list(map(Cell, figures))))
        lines.append(
            Line(["over the published runs"], list(map(Cell, theirs.mean(), theirs.std())))
        )
    return lines
