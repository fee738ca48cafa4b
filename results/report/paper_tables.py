"""A search's results laid out as one of the papers' tables, beside the published figures."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pandas as pd

from privtune.dataset.target import TwoClasses
from privtune.results.report.paper import REFERENCE_TABLE, PaperTable, Row, notes, paper_table
from privtune.results.report.run_inputs import sources_read
from privtune.results.store.folder import Manifest
from privtune.results.store.records import Record

_DEVIATIONS = 2
"""A published figure is within our spread if it is at most this many deviations from our mean."""
_PUBLISHED_ROUNDING = 0.005
"""The papers give percentages to two decimals."""
_OTHER_INPUTS = {"s2p": ("scenes",), "pcnh": ("pixels",)}
"""What the models of a table with `sources` read without the key `input` naming it."""


@dataclass(frozen=True)
class Cell:
    """One measure of one row, in percent. What is not known is NaN."""

    mean: float = math.nan
    std: float = math.nan
    published: float = math.nan
    is_comparable: bool = True
    """Whether the published figure is from the same data."""

    @property
    def within(self) -> bool | None:
        """Whether the published figure is within our spread, or None if that cannot be told."""
        if math.isnan(self.published) or math.isnan(self.std) or not self.is_comparable:
            return None
        return abs(self.published - self.mean) <= _DEVIATIONS * self.std + _PUBLISHED_ROUNDING


@dataclass(frozen=True)
class FilledRow:
    design: list[str]
    """The texts that say which model the row is."""
    cells: list[Cell]
    n: int | None = None
    """How many runs finished, or None for a row of published figures alone."""
    parameters: int | None = None
    collapsed: int = 0
    problem: str | None = None
    """Why the row has no result."""
    note: int | None = None
    """The number of the row's footnote, counted from 1."""
    paper_name: str | None = None
    """What the paper calls the model, where that is not the name of its configuration."""


@dataclass(frozen=True)
class FilledTable:
    table: PaperTable
    rows: list[FilledRow]
    notes: list[str] = field(default_factory=list)
    published_elsewhere: bool = False
    """Whether the published figures are PrivacyAlert's, although the search ran on other data."""

    @property
    def has_figures(self) -> bool:
        """Whether the paper draws this table too, and there is a result to draw."""
        return "figures" in self.table.extras and any(row.n for row in self.rows)


def fill_paper_table(
    manifest: Manifest, records: Sequence[Record], runs: pd.DataFrame, summary: pd.DataFrame
) -> FilledTable | None:
    """Return the table that the spec asks for, if any, with the search's test results.

    A row that fits several configurations shows the one that is best on validation. The papers'
    tables are for two classes, so a search on any other target gets none.
    """
    if manifest.table is None or not records or not isinstance(manifest.target, TwoClasses):
        return None
    table = paper_table(manifest.table)
    published_dataset = manifest.dataset["provenance"].get("published")
    overall_precision = (runs["test_precision"] + runs["test_precision_negative"]) / 2
    runs = runs.assign(test_precision_overall=overall_precision)
    ranked_names = summary["configuration"].tolist()

    if "runs" in table.extras:
        best_runs = runs[runs["configuration"] == ranked_names[0]]
        return FilledTable(table, _rows_run_by_run(table, best_runs, published_dataset))

    is_elsewhere = "published" in table.extras and published_dataset != "privacyalert"
    if is_elsewhere:
        published_dataset = "privacyalert"

    configs = {record.name: record.config for record in records}
    finished = {record.name: record for record in records if record.status == "finished"}
    filled_rows = []
    note_names: list[str] = []
    for row in table.rows:
        wanted = {**table.common, **(row.where or {})}
        fitting = (name for name in ranked_names if wanted.items() <= configs[name].items())
        best_name = None if row.not_built else next(fitting, None)
        published = _published_figures(row, published_dataset)

        design = row.cells
        paper_name = None
        if best_name and table.design == ["method"]:
            design = [best_name]
            if row.cells[0].lower().replace(" ", "-") != best_name:
                paper_name = row.cells[0]
        if "sources" in table.extras:
            record = finished.get(best_name or "")
            design = [*design, _inputs_of(record, manifest) if record else "–"]
        if row.not_built:
            cells = [Cell(published=figure) for figure in published or ()]
            filled_rows.append(FilledRow(design, cells, 0, problem=f"not built: {row.not_built}"))
        if best_name is None:
            continue

        # A note is a caveat on the published figures, so it is shown only where they are.
        note_number = None
        if published_dataset and row.note:
            if row.note not in note_names:
                note_names.append(row.note)
            note_number = note_names.index(row.note) + 1

        its_runs = runs[(runs["configuration"] == best_name) & (runs["repeat"] == 0)]
        filled = _fill_row(design, table, its_runs, published, note_number)
        cells = [replace(cell, is_comparable=not is_elsewhere) for cell in filled.cells]
        filled_rows.append(replace(filled, cells=cells, paper_name=paper_name))

    if "sources" in table.extras:
        table = replace(table, design=[*table.design, "reads"])
    return FilledTable(table, filled_rows, [notes()[name] for name in note_names], is_elsewhere)


def _inputs_of(record: Record, manifest: Manifest) -> str:
    """Return what a finished run read, such as "entities, tags"."""
    names = [
        *sources_read(record, manifest.dataset),
        *_OTHER_INPUTS.get(record.config["model"], ()),
    ]
    return ", ".join(names) or "–"


def measure_headings(positive: str, negative: str) -> dict[str, str]:
    """Return the short heading that the papers give to each measure's column."""
    headings = {"precision_overall": "overall P", "balanced_accuracy": "BA", "accuracy": "ACC"}
    for measure, letters in {"precision": "P", "recall": "R", "f1": "F1"}.items():
        headings[measure] = f"{positive} {letters}"
        headings[f"{measure}_negative"] = f"{negative} {letters}"
    return headings


def reference_table() -> FilledTable:
    """Return the figures of the multimodal models, as the paper quotes them."""
    table = paper_table(REFERENCE_TABLE)
    rows = [
        FilledRow(row.cells, [Cell(figure) for figure in row.privacyalert or ()])
        for row in table.rows
        if row.quoted
    ]
    return FilledTable(replace(table, title=f"{table.title}, as published"), rows)


def _published_figures(row: Row, dataset: str | None) -> list[float] | None:
    if dataset == "privacyalert":
        return row.privacyalert
    if dataset == "ipd":
        return row.ipd
    return None


def _fill_row(
    design: list[str],
    table: PaperTable,
    runs: pd.DataFrame,
    published: list[float] | None = None,
    note: int | None = None,
) -> FilledRow:
    # A row can hold the repeats of one seed, or the overall precision. The summary has neither, so
    # the means are taken from the runs.
    percentages = 100 * runs[[f"test_{measure}" for measure in table.measures]]
    published = published or [math.nan] * len(table.measures)
    figures = zip(percentages.mean(), percentages.std(), published, strict=True)

    finished = int((runs["status"] == "finished").sum())
    first_run = runs.iloc[0]
    return FilledRow(
        design=design,
        cells=[Cell(mean, std, figure) for mean, std, figure in figures],
        n=finished,
        parameters=None if pd.isna(first_run["parameters"]) else int(first_run["parameters"]),
        collapsed=int(runs["collapsed"].sum()),
        problem=None if finished else f"{first_run['status']}: {first_run['error']}",
        note=note,
    )


def _rows_run_by_run(
    table: PaperTable, runs: pd.DataFrame, published_dataset: str | None
) -> list[FilledRow]:
    """Lay out Table 12: the repeats of one seed, then the seeds, then the published runs."""
    published_runs = pd.DataFrame()
    if published_dataset:
        figures_by_run = [_published_figures(row, published_dataset) for row in table.rows]
        published_runs = pd.DataFrame(figures_by_run)
    published_means = published_runs.mean().tolist()

    repeated_seed = runs.sort_values("repeat")["seed"].iloc[-1]
    sections = {"repeats": runs[runs["seed"] == repeated_seed], "seeds": runs[runs["repeat"] == 0]}
    rows = []
    for section, section_runs in sections.items():
        for (seed, repeat), folds in section_runs.groupby(["seed", "repeat"]):
            name = f"seed {seed}, repeat {repeat}" if section == "repeats" else f"seed {seed}"
            rows.append(_fill_row([name], table, folds))
        if not section_runs.empty:
            rows.append(_fill_row([f"over the {section}"], table, section_runs, published_means))

    if published_dataset:
        for row, figures in zip(table.rows, published_runs.to_numpy(), strict=True):
            cells = [Cell(figure) for figure in figures]
            rows.append(FilledRow([f"published {row.cells[0]}"], cells))
        moments = zip(published_means, published_runs.std(), strict=True)
        cells = [Cell(mean, std) for mean, std in moments]
        rows.append(FilledRow(["over the published runs"], cells))
    return rows
