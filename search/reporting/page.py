"""Filling the report's template."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd

from privtune.core.files import write_text
from privtune.search.reporting.figures import comparison, depth_curves, heat_maps, leaders, pareto
from privtune.search.reporting.findings import noise_findings, variance_shares
from privtune.search.reporting.layout import lay_out, references
from privtune.search.reporting.text import interval, percent, shown_metrics, with_spread
from privtune.search.store.folder import Manifest, SearchFolder
from privtune.search.store.records import Record

MAX_ROWS = 500
MAX_GRIDS = 6


def write_report(
    folder: SearchFolder,
    records: Sequence[Record],
    runs: pd.DataFrame,
    summary: pd.DataFrame,
    best_run: Record | None,
) -> None:
    manifest = folder.manifest()
    shown = summary.head(MAX_ROWS)
    by_name = runs[runs["configuration"].isin(shown["configuration"])].groupby("configuration")
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    layout = lay_out(manifest, records, runs, summary)
    extras = layout.table.extras if layout else []
    note = "Synthetic data" if manifest.dataset["synthetic"] else ""
    grids = [] if layout else list(_grids(manifest, summary, note))
    pictures = []
    if layout and "figures" in extras and any(line.n for line in layout.lines):
        caption = "Figures 5 and 6. Bars are one standard deviation over seeds."
        pictures.append((comparison(layout, manifest.dataset["positive"], note), caption))
    elif not layout and not grids and summary["n"].any():
        caption = "The leading configurations. Bars are one standard deviation over seeds."
        pictures.append((leaders(summary, manifest.objective, note), caption))
    front = summary[summary["pareto"]] if manifest.objectives[1:] else summary[:0]
    page = templates.get_template("report.html.j2").render(
        search=manifest,
        dataset=manifest.dataset,
        spec=folder.spec_file.read_text(encoding="utf-8"),
        statuses=Counter(record.status for record in records),
        configurations=len(summary),
        ranking=shown.to_dict("records"),
        runs={name: group.to_dict("records") for name, group in by_name},
        metrics=shown_metrics(manifest.objective),
        findings=noise_findings(summary, manifest.objective),
        shares=variance_shares(summary) if summary["n"].gt(0).sum() > 1 else {},
        best_run=best_run,
        front=front.head(MAX_ROWS).to_dict("index"),
        front_picture=None if front.empty else pareto(summary, manifest.objectives, note),
        interval=interval,
        grids=grids,
        layout=layout,
        pictures=pictures,
        references=references("table-8") if "table-8" in extras else None,
        negative=list(manifest.dataset["splits"]["train"])[1],
        problems=Counter((r.name, r.status, r.error) for r in records if r.error),
        environments=sorted({tuple(r.environment.items()) for r in records if r.environment}),
        last_finished=runs["finished_at"].max() if records else None,
        percent=percent,
        with_spread=with_spread,
    )
    write_text(folder.report_file, page)


def _grids(manifest: Manifest, summary: pd.DataFrame, note: str) -> Iterator[dict[str, Any]]:
    """Yield the figures for each setting of the other keys at which depth or width varies."""
    if manifest.sampler != "grid" or not {"depth", "width"} <= set(manifest.keys):
        return
    scored = summary[summary["n"] > 0].dropna(subset=["depth", "width"])
    others = [key for key in manifest.keys if key not in ("depth", "width")]
    varying = [key for key in others if scored[key].nunique(dropna=False) > 1]
    grids = [grid for _, grid in scored.groupby(others, dropna=False, sort=False) if len(grid) > 1]
    if 2 * sum(map(len, grids)) <= len(scored):  # depth and width are a side issue in this search
        return
    for grid in grids[:MAX_GRIDS]:
        yield {
            "setting": ", ".join(f"{key} = {grid[key].iloc[0]}" for key in varying),
            "of": len(grids),
            "curves": depth_curves(grid, manifest.dataset["positive"], note),
            "heat_maps": heat_maps(grid, manifest.objective, note),
        }
