"""The page's figures. Each is returned as a data URI, so that the page needs no other file."""

import base64
import io
import textwrap
import warnings
from collections.abc import Mapping, Sequence

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from privtune.core.glyphs import MISSING_GLYPH
from privtune.results.report.contents.model_run import ImageScores
from privtune.results.report.figures import ablation, curves, grid, ranking
from privtune.results.report.figures.style import MAX_LABELS, STYLE, axis_label, new_figure
from privtune.results.report.paper_tables import FilledTable
from privtune.results.report.text import on_test
from privtune.results.store.records import Record

_WIDTH = 11
_MAX_LABELLED_COLUMNS = 10
_LABEL_CHARACTERS = 75
_LABEL_LINES = 3


@mpl.rc_context(STYLE)
def depth_curves(rows: pd.DataFrame, positive: str, note: str) -> str:
    """Draw Figure 9 of the paper: three test measures against depth, with a line per width."""
    titles = {
        "test_recall": f"Recall on {positive}",
        "test_balanced_accuracy": "Balanced accuracy",
        "test_accuracy": "Accuracy",
    }
    figure = new_figure(_WIDTH, 3.8, note)
    for axes, (measure, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        grid.draw_depth_curves(axes, rows, measure)
        axes.set_title(f"{title} (test, %)")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return _data_uri(figure)


@mpl.rc_context(STYLE)
def heat_maps(rows: pd.DataFrame, objective: str, note: str) -> str:
    """Draw the objective's measure for each depth and width, on validation and on test."""
    figure = new_figure(_WIDTH, 1.3 + 0.5 * rows["depth"].nunique(), note)
    for axes, measure in zip(figure.subplots(1, 2), (objective, on_test(objective)), strict=True):
        grid.draw_heat_map(axes, rows, measure, _MAX_LABELLED_COLUMNS)
        label = axis_label(measure)
        axes.set_title(label[0].upper() + label[1:])
    return _data_uri(figure)


@mpl.rc_context(STYLE)
def leading_configurations(summary: pd.DataFrame, objective: str, note: str) -> str:
    rows = summary[summary["n"] > 0].head(MAX_LABELS)
    names = [
        textwrap.wrap(
            name,
            _LABEL_CHARACTERS,
            max_lines=_LABEL_LINES,
            placeholder=" …",
            break_on_hyphens=False,
        )
        for name in rows["configuration"]
    ]
    row_height = 0.1 + 0.16 * max(map(len, names))
    figure = new_figure(_WIDTH, 1.2 + row_height * len(rows), note)
    ranking.draw_leaders(figure.subplots(), rows, list(map("\n".join, names)), objective)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return _data_uri(figure)


@mpl.rc_context(STYLE)
def ablated_keys(by_key: Mapping[str, pd.DataFrame], objective: str, note: str) -> str:
    """Draw a row for each key: the ranks of its values, and their differences."""
    heights = [len(rows) for rows in by_key.values()]
    figure = new_figure(_WIDTH, 0.8 + 0.5 * len(heights) + 0.28 * sum(heights), note)
    panels = figure.subplots(len(heights), 2, sharex="col", squeeze=False, height_ratios=heights)
    for (ranks, differences), rows in zip(panels, by_key.values(), strict=True):
        ablation.draw_ranks(ranks, rows)
        ablation.draw_differences(differences, rows, objective)
    for axes in panels[:-1].flat:
        axes.set_xlabel("")
    return _data_uri(figure)


@mpl.rc_context(STYLE)
def model_comparison(filled_table: FilledTable, positive: str, note: str) -> str:
    figure = new_figure(_WIDTH, 4.2, note)
    by_recall, by_size = figure.subplots(1, 2, sharey=True)
    ranking.draw_models_by_recall(by_recall, filled_table)
    ranking.draw_models_by_size(by_size, filled_table)
    by_recall.set_xlabel(f"test recall on {positive} (%)")
    by_size.label_outer()
    figure.legend(loc="outside right center", frameon=False)
    return _data_uri(figure)


@mpl.rc_context(STYLE)
def pareto_front(summary: pd.DataFrame, objectives: Sequence[str], note: str) -> str:
    """Draw the first objective against each of the others."""
    others = objectives[1:]
    figure = new_figure(_WIDTH, 4.2, note)
    panels = figure.subplots(1, len(others), sharey=True, squeeze=False)[0]
    for axes, other in zip(panels, others, strict=True):
        ranking.draw_front(axes, summary, objectives, other)
        axes.label_outer()
    return _data_uri(figure)


@mpl.rc_context(STYLE)
def model_curves(scores: ImageScores, record: Record, note: str) -> str:
    figure = new_figure(_WIDTH, 3.8, note)
    # These labels are always the same, and fixed margins take half the time of measuring them.
    figure.set_layout_engine("none")
    margins = {"left": 0.06, "right": 0.99, "bottom": 0.13, "top": 0.85, "wspace": 0.25}
    roc, precision_recall, calibration = figure.subplots(1, 3, gridspec_kw=margins)
    curves.draw_roc(roc, scores, record)
    curves.draw_precision_recall(precision_recall, scores, record)
    curves.draw_calibration(calibration, scores, record)
    return _data_uri(figure)


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    with warnings.catch_warnings():
        # The browser draws the text, so it does not matter which scripts Matplotlib's font has.
        warnings.filterwarnings("ignore", MISSING_GLYPH)
        figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
