"""Filling the report's template."""

from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import jinja2

from privtune.core.files import write_text
from privtune.core.words import counted
from privtune.dataset.target import TwoClasses
from privtune.results.report import text
from privtune.results.report.contents import model_run
from privtune.results.report.contents.breakdown import ConfusionMatrix, label_scores
from privtune.results.report.contents.doubts import doubts, earlier_work
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.figures.grid import grids_of
from privtune.results.report.figures.style import note_for
from privtune.results.report.findings import Findings, margin_of, variance_shares
from privtune.results.report.page import pictures
from privtune.results.report.page.model_names import meanings_of
from privtune.results.report.paper import REFERENCE_TABLE
from privtune.results.report.paper_tables import measure_headings, reference_table
from privtune.results.report.target_text import measures_note, shown_measures
from privtune.results.store.folder import SearchFolder

MAX_ROWS = 500
MAX_GRIDS = 6
MAX_MISTAKES = 10
RELOAD_SECONDS = 10
MAX_REASONS = 5000
"""The most pruned runs, and the most dropped configurations, that the page lists."""


@dataclass(frozen=True)
class _GridFigures:
    """The figures of depth against width, at one setting of the other keys."""

    setting: str
    setting_count: int
    """How many such settings the search has. Only the best `MAX_GRIDS` are drawn."""
    curves: str
    heat_maps: str


def write_report(folder: SearchFolder, contents: Contents, findings: Findings) -> None:
    """Write report.html."""
    manifest = contents.manifest
    records = contents.records
    best = contents.best

    problems = [(record.name, record.status, record.error) for record in records if record.error]
    environments = {tuple(record.environment.items()) for record in records if record.environment}
    overview = _overview(contents)
    tables = filter(None, [overview["filled_table"], overview["references"]])
    methods = [cell for table in tables for row in table.rows for cell in row.design]
    page = _template().render(
        text=text,
        counted=counted,
        search=manifest,
        dataset=manifest.dataset,
        target=contents.target,
        has_two_classes=isinstance(contents.target, TwoClasses),
        measures_note=measures_note(contents.target),
        spec=folder.spec_file.read_text(encoding="utf-8") if contents.settings else None,
        statuses=Counter(record.status for record in records),
        best=best,
        findings=findings,
        answer_picture=_answer_picture(contents) if best else None,
        margin=margin_of(best, manifest.objective) if best and contents.has_rivals else None,
        progress=contents.progress,
        now=datetime.now(UTC),
        reload_seconds=RELOAD_SECONDS,
        source_gains=contents.source_gains,
        doubts=doubts(contents),
        earlier_work=earlier_work(contents),
        **overview,
        model_names=meanings_of([*contents.summary["configuration"].head(MAX_ROWS), *methods]),
        **_ablation(contents),
        **_model(contents),
        **_front(contents),
        **_ranking(contents),
        pruned=[record for record in records if record.status == "pruned"],
        dropped=contents.dropped,
        is_unfinished=bool(contents.missing or contents.progress),
        max_reasons=MAX_REASONS,
        problems=Counter(problems),
        environments=sorted(environments),
        last_finished=contents.runs["finished_at"].max() if records else None,
    )
    write_text(folder.report_file, page)


def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("report.html.j2")


def _answer_picture(contents: Contents) -> tuple[str, str]:
    manifest = contents.manifest
    # An ablation has its own account of what mattered.
    shares = {} if contents.ablation else variance_shares(contents.summary)
    return pictures.answer(contents.summary, manifest.objective, shares, note_for(manifest))


def _overview(contents: Contents) -> dict[str, Any]:
    """Return one of the papers' tables, or else grids of depth and width."""
    filled_table = contents.filled_table
    # An ablation draws depth and width at random, so they form no grid.
    grids = [] if filled_table or contents.ablation else _grid_figures(contents)
    shows_references = filled_table and REFERENCE_TABLE in filled_table.table.extras
    comparison = None
    if filled_table and filled_table.has_figures:
        note = note_for(contents.manifest)
        comparison = pictures.model_comparison(filled_table, contents.target, note)
    return {
        "filled_table": filled_table,
        "measure_headings": measure_headings,
        "references": reference_table() if shows_references else None,
        "grids": grids,
        "comparison_picture": comparison,
    }


def _grid_figures(contents: Contents) -> list[_GridFigures]:
    manifest = contents.manifest
    note = note_for(manifest)
    grids = grids_of(manifest, contents.summary)
    return [
        _GridFigures(
            setting=grid.setting,
            setting_count=len(grids),
            curves=pictures.depth_curves(grid.rows, manifest.target, note),
            heat_maps=pictures.heat_maps(grid.rows, manifest.objective, note),
        )
        for grid in grids[:MAX_GRIDS]
    ]


def _ablation(contents: Contents) -> dict[str, Any]:
    manifest = contents.manifest
    picture = None
    if contents.ablation and (by_key := contents.ablation.by_key()):
        picture = pictures.ablated_keys(by_key, manifest.objective, note_for(manifest))
    return {"ablation": contents.ablation, "ablation_picture": picture}


def _model(contents: Contents) -> dict[str, Any]:
    record = contents.model_run
    scores = contents.image_scores
    if record is None:
        return {"model": None}

    model: dict[str, Any] = {
        "record": record,
        "name": model_run.run_name(record, contents.manifest.folds),
        "gives_probabilities": model_run.gives_probabilities(record),
        "caveat": model_run.calibration_caveat(record),
        "has_scores": scores is not None,
        "matrix": ConfusionMatrix.of(contents.target, record),
    }
    if not contents.target.is_exclusive:
        model["labels"] = label_scores(contents.target, record, scores)
    elif scores and isinstance(contents.target, TwoClasses):
        model["curves"] = pictures.model_curves(scores, record, note_for(contents.manifest))
        model["missed"] = scores.worst_mistakes(1, MAX_MISTAKES)
        model["false_alarms"] = scores.worst_mistakes(0, MAX_MISTAKES)
    elif scores:
        model["mixups"] = scores.worst_mixups(2 * MAX_MISTAKES)
    return {"model": model}


def _front(contents: Contents) -> dict[str, Any]:
    summary = contents.summary
    objectives = contents.manifest.objectives

    front = {}
    front_picture = None
    if contents.has_front:
        front = summary[summary["pareto"]].head(MAX_ROWS).to_dict("index")
        front_picture = pictures.pareto_front(summary, objectives, note_for(contents.manifest))
    return {"front": front, "front_picture": front_picture}


def _ranking(contents: Contents) -> dict[str, Any]:
    ranking = contents.summary.head(MAX_ROWS)
    runs = contents.runs[contents.runs["configuration"].isin(ranking["configuration"])]
    runs_by_name: dict[str, list[dict[Any, Any]]] = {name: [] for name in ranking["configuration"]}
    for run in runs.to_dict("records"):
        runs_by_name[run["configuration"]].append(run)
    return {
        "configurations": len(contents.summary),
        "ranking": ranking.to_dict("records"),
        "runs": runs_by_name,
        "measures": shown_measures(contents.manifest.objective, contents.target),
    }
