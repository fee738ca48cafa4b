"""Filling the report's template."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jinja2

from privtune.core.files import write_text
from privtune.core.words import counted
from privtune.results.report import text
from privtune.results.report.contents import model_run
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.contents.source_gains import source_findings
from privtune.results.report.contents.verdict import (
    doubts,
    earlier_work,
    scores_of_the_best,
    what_matters,
)
from privtune.results.report.figures.grid import grids_of
from privtune.results.report.figures.style import note_for
from privtune.results.report.findings import noise_findings, variance_shares
from privtune.results.report.page import pictures
from privtune.results.report.page.model_names import meanings_of
from privtune.results.report.paper import REFERENCE_TABLE
from privtune.results.report.paper_tables import measure_headings, reference_table
from privtune.results.store.folder import SearchFolder

MAX_ROWS = 500
MAX_GRIDS = 6
MAX_MISTAKES = 10
MAX_NAMED_RIVALS = 4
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


def write_report(folder: SearchFolder, contents: Contents) -> None:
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
        positive=contents.target.positive,
        negative=contents.target.negative,
        spec=folder.spec_file.read_text(encoding="utf-8") if contents.settings else None,
        statuses=Counter(record.status for record in records),
        best=best,
        scores=scores_of_the_best(best, manifest.objective) if best else [],
        findings=noise_findings(contents.summary, manifest.objective, MAX_NAMED_RIVALS),
        what_matters=what_matters(contents),
        source_gains=contents.source_gains,
        source_findings=source_findings(contents.source_gains, manifest.objective),
        doubts=doubts(contents),
        earlier_work=earlier_work(contents),
        **overview,
        model_names=meanings_of([*contents.summary["configuration"].head(MAX_ROWS), *methods]),
        **_ablation(contents),
        **_model(contents),
        **_statistics(contents),
        **_ranking(contents),
        pruned=[record for record in records if record.status == "pruned"],
        dropped=contents.dropped,
        is_unfinished=bool(contents.missing),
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


def _overview(contents: Contents) -> dict[str, Any]:
    """Return one of the papers' tables, or else grids of depth and width, or else the leaders."""
    filled_table = contents.filled_table
    # An ablation draws depth and width at random, so they form no grid.
    grids = [] if filled_table or contents.ablation else _grid_figures(contents)
    shows_references = filled_table and REFERENCE_TABLE in filled_table.table.extras
    return {
        "filled_table": filled_table,
        "measure_headings": measure_headings,
        "references": reference_table() if shows_references else None,
        "grids": grids,
        "pictures": [] if grids else _captioned_figures(contents),
    }


def _captioned_figures(contents: Contents) -> list[tuple[str, str]]:
    """Return the figures of a report that has no grids, each as a data URI and a caption."""
    manifest = contents.manifest
    note = note_for(manifest)
    if filled_table := contents.filled_table:
        if filled_table.has_figures:
            uri = pictures.model_comparison(filled_table, manifest.target.positive, note)
            caption = (
                "Balanced accuracy against recall and against size, as in the paper's Figures 5 "
                "and 6. Bars are one standard deviation over seeds. On the dotted line, both "
                "classes have the same recall."
            )
            return [(uri, caption)]
    elif contents.best:
        uri = pictures.leading_configurations(contents.summary, manifest.objective, note)
        return [(uri, "The leading configurations. Bars are one standard deviation over seeds.")]
    return []


def _grid_figures(contents: Contents) -> list[_GridFigures]:
    manifest = contents.manifest
    note = note_for(manifest)
    grids = grids_of(manifest, contents.summary)
    return [
        _GridFigures(
            setting=grid.setting,
            setting_count=len(grids),
            curves=pictures.depth_curves(grid.rows, manifest.target.positive, note),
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
        "curves": None,
    }
    if scores:
        model["curves"] = pictures.model_curves(scores, record, note_for(contents.manifest))
        model["missed"] = scores.worst_mistakes(1, MAX_MISTAKES)
        model["false_alarms"] = scores.worst_mistakes(0, MAX_MISTAKES)
    return {"model": model}


def _statistics(contents: Contents) -> dict[str, Any]:
    summary = contents.summary
    objectives = contents.manifest.objectives

    front = {}
    front_picture = None
    if contents.has_front:
        front = summary[summary["pareto"]].head(MAX_ROWS).to_dict("index")
        front_picture = pictures.pareto_front(summary, objectives, note_for(contents.manifest))
    return {
        "shares": variance_shares(summary) if contents.has_rivals else {},
        "tests_image_noise": contents.tests_image_noise,
        "front": front,
        "front_picture": front_picture,
    }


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
        "measures": text.shown_measures(contents.manifest.objective),
    }
