"""Filling the report's template."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2
import pandas as pd

from privtune.core.files import write_text
from privtune.search.reporting import figures
from privtune.search.reporting.findings import importance_findings, noise_findings, variance_shares
from privtune.search.reporting.paper_tables import FilledTable, fill_paper_table, reference_table
from privtune.search.reporting.text import interval, percent, shown_metrics, with_spread
from privtune.search.spec.paper import REFERENCE_TABLE
from privtune.search.store.folder import Manifest, SearchFolder
from privtune.search.store.records import Record

MAX_ROWS = 500
MAX_GRIDS = 6


@dataclass(frozen=True)
class _GridFigures:
    """The figures of depth against width, at one setting of the other keys."""

    setting: str
    setting_count: int
    """How many such settings the search has. Only the best `MAX_GRIDS` are drawn."""
    curves: str
    heat_maps: str


def write_report(
    folder: SearchFolder,
    records: Sequence[Record],
    runs: pd.DataFrame,
    summary: pd.DataFrame,
    best_run: Record | None,
) -> None:
    """Write report.html."""
    manifest = folder.manifest()
    ranking = summary.head(MAX_ROWS)
    ranked_runs = runs[runs["configuration"].isin(ranking["configuration"])]
    runs_by_name = {
        name: group.to_dict("records") for name, group in ranked_runs.groupby("configuration")
    }

    # A report leads with a table of the paper, or else with grids of depth against width, or else
    # with the leading configurations.
    filled_table = fill_paper_table(manifest, records, runs, summary)
    grids = [] if filled_table else _grid_figures(manifest, summary)
    pictures = [] if grids else _captioned_figures(manifest, summary, filled_table)
    shows_references = filled_table and REFERENCE_TABLE in filled_table.table.extras

    front = {}
    front_picture = None
    if len(manifest.objectives) > 1 and summary["pareto"].any():
        front = summary[summary["pareto"]].head(MAX_ROWS).to_dict("index")
        front_picture = figures.pareto_front(summary, manifest.objectives, _figure_note(manifest))

    scored_count = summary["n"].gt(0).sum()
    problems = [(record.name, record.status, record.error) for record in records if record.error]
    environments = {tuple(record.environment.items()) for record in records if record.environment}
    page = _template().render(
        search=manifest,
        dataset=manifest.dataset,
        # Each split lists the positive class first.
        negative=list(manifest.dataset["splits"]["train"])[1],
        spec=folder.spec_file.read_text(encoding="utf-8"),
        statuses=Counter(record.status for record in records),
        configurations=len(summary),
        ranking=ranking.to_dict("records"),
        runs=runs_by_name,
        metrics=shown_metrics(manifest.objective),
        findings=noise_findings(summary, manifest.objective),
        shares=variance_shares(summary) if scored_count > 1 else {},
        share_findings=importance_findings(summary) if scored_count > 1 else [],
        best_run=best_run,
        filled_table=filled_table,
        references=reference_table() if shows_references else None,
        grids=grids,
        pictures=pictures,
        front=front,
        front_picture=front_picture,
        problems=Counter(problems),
        environments=sorted(environments),
        last_finished=runs["finished_at"].max() if records else None,
        interval=interval,
        percent=percent,
        with_spread=with_spread,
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


def _figure_note(manifest: Manifest) -> str:
    return figures.SYNTHETIC_NOTE if manifest.dataset["synthetic"] else ""


def _captioned_figures(
    manifest: Manifest, summary: pd.DataFrame, filled_table: FilledTable | None
) -> list[tuple[str, str]]:
    """Return the figures of a report that has no grids, each as a data URI and a caption."""
    note = _figure_note(manifest)
    if filled_table:
        has_results = any(row.n for row in filled_table.rows)
        if has_results and "figures" in filled_table.table.extras:
            uri = figures.model_comparison(filled_table, manifest.dataset["positive"], note)
            return [(uri, "Figures 5 and 6. Bars are one standard deviation over seeds.")]
    elif summary["n"].any():
        uri = figures.leading_configurations(summary, manifest.objective, note)
        return [(uri, "The leading configurations. Bars are one standard deviation over seeds.")]
    return []


def _grid_figures(manifest: Manifest, summary: pd.DataFrame) -> list[_GridFigures]:
    """Draw each setting of the other keys at which depth or width varies."""
    if manifest.sampler != "grid" or not {"depth", "width"} <= set(manifest.keys):
        return []
    scored = summary[summary["n"] > 0].dropna(subset=["depth", "width"])
    other_keys = [key for key in manifest.keys if key not in ("depth", "width")]
    settings = scored.groupby(other_keys, dropna=False, sort=False)
    grids = [grid for _, grid in settings if len(grid) > 1]

    # Unless the grids hold most of the configurations, the search is about other keys.
    if sum(len(grid) for grid in grids) <= len(scored) / 2:
        return []

    note = _figure_note(manifest)
    varying_keys = [key for key in other_keys if scored[key].nunique(dropna=False) > 1]
    return [
        _GridFigures(
            setting=", ".join(f"{key} = {grid[key].iloc[0]}" for key in varying_keys),
            setting_count=len(grids),
            curves=figures.depth_curves(grid, manifest.dataset["positive"], note),
            heat_maps=figures.heat_maps(grid, manifest.objective, note),
        )
        for grid in grids[:MAX_GRIDS]
    ]
