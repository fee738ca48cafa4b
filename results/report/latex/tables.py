"""What the tables for a paper hold."""

import math
from collections.abc import Mapping
from typing import Any

import pandas as pd

from privtune.dataset.measures import MEASURES
from privtune.results.report import text
from privtune.results.report.contents.breakdown import ConfusionMatrix, label_scores
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.contents.model_run import gives_probabilities, run_name
from privtune.results.report.findings import margin_of, variance_shares
from privtune.results.report.latex.floats import Table, cell_lines
from privtune.results.report.paper_tables import Cell, FilledRow, FilledTable, measure_headings
from privtune.results.report.target_text import measures_note, recall_note, shown_measures
from privtune.results.store.objectives import PARAMETERS
from privtune.results.store.records import Record

MAX_LINES = 40
"""A table with more lines of configurations would not fit on a page."""

_COLLAPSE_LEGEND = " × marks a row with a run that gave every validation image the same answer."

_Row = Mapping[Any, Any]


def tables_of(contents: Contents, best: _Row) -> dict[str, Table]:
    """Return each table that the search has something for, by the name of its file."""
    scored = contents.summary[contents.summary["n"] > 0]
    tables = {"ranking": _ranking(contents, scored, "The configurations")}
    if contents.has_front:
        tables["front"] = _ranking(contents, scored[scored["pareto"]], "The Pareto front")
    if contents.filled_table and contents.filled_table.rows:
        tables["comparison"] = _comparison(contents, contents.filled_table)
    if contents.ablation and not contents.ablation.table.empty:
        tables["ablation"] = _ablation(contents.ablation.table, contents.manifest.objective)
    if contents.source_gains:
        tables["sources"] = _sources(contents)
    tables["best"] = _measures_of_the_best(contents, best)
    if record := contents.model_run:
        if matrix := ConfusionMatrix.of(contents.target, record):
            tables["confusion"] = _confusion(contents, record, matrix)
        else:
            tables["labels"] = _labels(contents, record)
    if variance_shares(contents.summary):
        tables["importance"] = _importance(contents)
    return tables


def leading_rows(rows: pd.DataFrame, max_lines: int) -> pd.DataFrame:
    """Return the first rows of a summary whose names fit in so many lines, and at least one."""
    candidates = rows.head(max_lines)
    lines = candidates["configuration"].map(lambda name: len(cell_lines(name))).cumsum()
    return candidates.head(max(1, int((lines <= max_lines).sum())))


def _ranking(contents: Contents, rows: pd.DataFrame, subject: str) -> Table:
    manifest = contents.manifest
    leading = leading_rows(rows, MAX_LINES)
    shown = rows[rows.index.isin(leading.index) | rows["smallest_within_noise"]]
    objectives = [name for name in manifest.objectives if name != PARAMETERS]
    usual = shown_measures(manifest.objective, contents.target)
    measures = list(dict.fromkeys([*objectives, *usual]))

    caption = f"{subject}, by their {text.full_name(manifest.objective)}"
    if shown["n"].nunique() > 1:
        caption += " among those with equally many runs"
    if len(shown) < len(rows):
        caption += f": {len(shown)} of {len(rows):,}"
    caption += f". {_units(contents, measures)} {recall_note(contents.target)}"
    caption += " n counts the runs."
    if contents.best and contents.has_rivals:
        caption += (
            " The verdict is from the test against the best: level means a gap that is shown to "
            f"be under {margin_of(contents.best, manifest.objective)}."
        )
    if shown["collapsed"].any():
        caption += _COLLAPSE_LEGEND

    headings = ["#", "configuration", "n", PARAMETERS, *map(_heading, measures), "verdict"]
    ranked_rows = zip(shown.index + 1, shown.to_dict("records"), strict=True)
    cells = [_ranking_row(rank, row, measures) for rank, row in ranked_rows]
    return Table(caption, headings, cells, text_columns=2)


def _ranking_row(rank: int, row: _Row, measures: list[str]) -> list[str]:
    return [
        str(rank),
        row["configuration"] + (" ×" if row["collapsed"] else ""),
        str(row["n"]),
        text.parameters(row[PARAMETERS]),
        *(text.with_spread(row, measure) for measure in measures),
        text.verdict(row),
    ]


def _ablation(table: pd.DataFrame, objective: str) -> Table:
    rows = []
    is_first_value = ~table["key"].duplicated()
    for is_first, row in zip(is_first_value, table.to_dict("records"), strict=True):
        rows.append(
            [
                row["key"] if is_first else "",
                row["value"],
                str(row["settings"]),
                f"{row['mean_rank']:.2f}",
                text.formatted(row[f"{objective}_mean"], objective),
                "–" if is_first else text.formatted(row["difference"], objective),
                text.between(row["difference_low"], row["difference_high"], objective),
                text.p_value(row["p_value"]),
            ]
        )

    unit = text.unit(objective, "in %")
    caption = (
        "Controlled random search: each value of a key on the same random settings of the other "
        f"keys. The score is the mean {text.full_name(objective)} ({unit}). The difference is "
        "from the key's first value, with a 95% interval over settings, seeds and images. p has "
        "Holm's correction for all pairs of values."
    )
    headings = ["key", "value", "settings", "mean\nrank", "score", "difference", "interval", "p"]
    return Table(caption, headings, rows, text_columns=2)


def _sources(contents: Contents) -> Table:
    objective = contents.manifest.objective
    rows = [
        [
            one.source,
            text.formatted(one.score_with, objective),
            text.formatted(one.score_without, objective),
            text.signed(one.gain.difference, objective),
            text.between(one.gain.low, one.gain.high, objective),
            one.verdict,
        ]
        for one in contents.source_gains
    ]
    unit = text.unit(objective, "in %")
    caption = (
        f"What each source adds: the mean {text.full_name(objective)} ({unit}) of the best "
        "configuration with it and of the best without it. The 95% interval of the gain allows for "
        "having picked the best on each side."
    )
    return Table(caption, ["source", "with", "without", "gain", "interval", "verdict"], rows)


def _measures_of_the_best(contents: Contents, best: _Row) -> Table:
    known = [*MEASURES, *contents.manifest.measures]
    measures = [name for name in known if not math.isnan(best[f"test_{name}_mean"])]
    rows = []
    for name in measures:
        scores = [text.with_spread(best, f"{split}_{name}") for split in ("val", "test")]
        intervals = [text.interval(best, f"test_{name}", kind) for kind in ("ci", "boot")]
        rows.append([text.measure_name(name), *scores, *intervals])

    caption = (
        f"The best configuration, {best['configuration']}. "
        f"{_units(contents, measures)} The intervals are 95% intervals of the "
        f"test score. {measures_note(contents.target)}"
    )
    headings = ["measure", "validation", "test", "interval over\nseeds", "interval over\nimages"]
    return Table(caption, headings, rows)


def _confusion(contents: Contents, record: Record, matrix: ConfusionMatrix) -> Table:
    name = run_name(record, contents.manifest.folds)
    caption = f"The test images by their true and their predicted class, for one run: {name}"
    if gives_probabilities(record) and len(matrix.classes) == 2:
        caption += f", at a probability of {record.threshold:.3g}"
    called = ["\n".join(["called", *cell_lines(one)]) for one in matrix.classes]
    rows = [
        [one, *(f"{count:,}" for count in row)]
        for one, row in zip(matrix.classes, matrix.rows, strict=True)
    ]
    return Table(caption + ".", ["true class", *called], rows)


def _labels(contents: Contents, record: Record) -> Table:
    scores = label_scores(contents.target, record, contents.image_scores)
    rows = [
        [
            one.label,
            f"{one.images:,}",
            *map(text.percent, (one.average_precision, one.chance, one.recall, one.precision)),
        ]
        for one in scores[:MAX_LINES]
    ]
    shown = f"{len(rows)} of the {len(scores)}" if len(rows) < len(scores) else "The"
    order = ", the worst first" if contents.image_scores else ""
    caption = (
        f"{shown} labels that some test image has{order}, for one run: "
        f"{run_name(record, contents.manifest.folds)}. Scores are in %. Chance is the label's "
        "share of the images, which is about the average precision of guessing."
    )
    headings = ["label", "images", "average\nprecision", "chance", "recall", "precision"]
    return Table(caption, headings, rows)


def _importance(contents: Contents) -> Table:
    objective = text.full_name(contents.manifest.objective)
    caption = f"The share of the variance of the {objective} that each source explains by itself."
    shares = variance_shares(contents.summary)
    rows = [[name, text.percent(share)] for name, share in shares.items()]
    return Table(caption, ["source", "share (%)"], rows)


def _comparison(contents: Contents, filled_table: FilledTable) -> Table:
    """Lay out one of the papers' tables, with the published figures only if it always has them."""
    table = filled_table.table
    shows_parameters = PARAMETERS in table.extras
    shows_published = "published" in table.extras
    rows = []
    notes = []
    for row in filled_table.rows:
        if row.n is None:
            continue
        size = text.parameters(row.parameters)
        runs = f"{row.n}{' ×' if row.collapsed else ''}"
        figures = map(_figure, row.cells)
        first, *others = row.design
        name = f"{first} ({row.paper_name})" if row.paper_name else first
        rows.append([name, *others, *figures, *([size] if shows_parameters else []), runs])
        if shows_published:
            rows.append(_published_row(row, len(rows[-1])))
            if row.problem:
                notes.append(f"{row.design[0]}, {row.problem}.")
            elif row.note:
                notes.append(f"{row.design[0]}: {filled_table.notes[row.note - 1]}")

    # The title begins with the table's number in the paper that it comes from.
    subject = table.title.split(": ", 1)[-1]
    caption = (
        f"{subject[0].upper()}{subject[1:]}, on the test split. {_units(contents, [])} P is "
        "precision, R recall, BA balanced accuracy and ACC accuracy. n counts the runs."
    )
    if shows_published:
        caption += " Under each row are the figures published for PrivacyAlert."
    if filled_table.published_elsewhere:
        caption += " That is other data than ours, so the two cannot be compared."
    if any(row.collapsed for row in filled_table.rows):
        caption += _COLLAPSE_LEGEND
    negative, positive = contents.target.classes
    names = measure_headings(positive, negative)
    measures = ["\n".join(cell_lines(names[measure])) for measure in table.measures]
    headings = [*table.design, *measures, *([PARAMETERS] if shows_parameters else []), "n"]
    return Table(caption, headings, rows, len(table.design), notes)


def _published_row(row: FilledRow, columns: int) -> list[str]:
    figures = [f"{cell.published:.2f}" for cell in row.cells]
    cells = [*[""] * (len(row.design) - 1), "published", *figures]
    return cells + [""] * (columns - len(cells))


def _figure(cell: Cell) -> str:
    if math.isnan(cell.mean):
        return "–"
    return f"{cell.mean:.2f}" if math.isnan(cell.std) else f"{cell.mean:.2f} ± {cell.std:.2f}"


def _heading(measure: str) -> str:
    return text.full_name(measure).replace(" ", "\n")


def _units(contents: Contents, measures: list[str]) -> str:
    over = "seeds and folds" if contents.manifest.folds > 1 else "seeds"
    units = f"Scores are the mean ± the standard deviation over {over}, in %"
    if contents.summary["n"].max() == 1:
        units = "Scores are those of one run, in %"
    sentences = [f"{units}{text.except_for(measures)}."]
    if lowest := dict.fromkeys(map(text.measure_name, filter(text.lower_is_better, measures))):
        sentences.append(f"Less is better of the {text.listed(list(lowest))}.")
    return " ".join(sentences)
