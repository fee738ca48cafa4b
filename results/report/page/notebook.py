"""A search's result as the output of a notebook's cell: the answer, a figure, the leading rows."""

from pathlib import Path

import jinja2
import pandas as pd

from privtune.core.words import counted
from privtune.results.report import text
from privtune.results.report.figures.grid import grids_of
from privtune.results.report.figures.style import note_for
from privtune.results.report.findings import Findings, variance_shares
from privtune.results.report.page import pictures
from privtune.results.report.target_text import measures_note, shown_measures
from privtune.results.store.folder import Manifest

TOP_ROWS = 10
_TOP_ERRORS = 3


def cell_html(
    manifest: Manifest, runs: pd.DataFrame, summary: pd.DataFrame, findings: Findings, folder: str
) -> str:
    """Return HTML that needs no other file, and takes its fonts and colours from the notebook."""
    scored = summary[summary["n"] > 0]
    source = Path(__file__).with_name("notebook.html.j2").read_text(encoding="utf-8")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    return environment.from_string(source).render(
        text=text,
        counted=counted,
        search=manifest,
        statuses=runs["status"].value_counts().to_dict(),
        ranking=scored.head(TOP_ROWS).to_dict("records"),
        scored=len(scored),
        measures=shown_measures(manifest.objective, manifest.target),
        measures_note=measures_note(manifest.target),
        findings=findings,
        figure=None if scored.empty else _main_figure(manifest, summary),
        errors=runs[["status", "error"]].value_counts().head(_TOP_ERRORS).to_dict(),
        folder=folder,
    )


def _main_figure(manifest: Manifest, summary: pd.DataFrame) -> tuple[str, str]:
    """Return a data URI and a caption: the best grid of depth and width, or else the leaders."""
    note = note_for(manifest)
    if grids := grids_of(manifest, summary):
        best = grids[0]
        setting = f", at {best.setting}" if best.setting else ""
        return (
            pictures.depth_curves(best.rows, manifest.target, note),
            f"Depth and width{setting}. A band is one standard deviation over seeds to each side. "
            "× marks where a run collapsed to one answer.",
        )
    return pictures.answer(summary, manifest.objective, variance_shares(summary), note)
