"""The page's figures. Each is returned as a data URI, so that the page needs no other file."""

import base64
import io
import itertools
import textwrap
import warnings
from collections.abc import Mapping, Sequence

import matplotlib as mpl
import pandas as pd
from matplotlib.figure import Figure

from privtune.core.glyphs import MISSING_GLYPH
from privtune.dataset.target import Target
from privtune.results.report.contents.model_run import ImageScores
from privtune.results.report.figures import ablation, curves, grid, ranking
from privtune.results.report.figures.style import BLUE, STYLE, axis_label, new_figure
from privtune.results.report.paper_tables import FilledTable
from privtune.results.report.target_text import recall_title
from privtune.results.report.text import on_test
from privtune.results.store.records import Record

_WIDTH = 11
_MAX_LABELLED_COLUMNS = 10
_LEADERS = 6
_LABEL_CHARACTERS = 46
_LABEL_LINES = 3


@mpl.rc_context(STYLE)
def depth_curves(rows: pd.DataFrame, target: Target, note: str) -> str:
    """Draw Figure 9 of the paper: three test measures against depth, with a line per width."""
    recall = recall_title(target)
    titles = {
        "test_recall": recall[0].upper() + recall[1:],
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
def answer(
    summary: pd.DataFrame, objective: str, shares: Mapping[str, float], note: str
) -> tuple[str, str]:
    """Draw the leaders on validation and on test, and what mattered. Return its caption too."""
    rows = summary[summary["n"] > 0].head(_LEADERS)
    shares = dict(itertools.islice(shares.items(), _LEADERS))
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
    row_count = max(len(rows), len(shares))
    row_height = max(0.38, 0.04 + 0.15 * max(map(len, names)))
    figure = new_figure(_WIDTH, (0.9 if note else 0.65) + row_height * row_count, note)
    figure.get_layout_engine().set(wspace=0.06)  # type: ignore[union-attr, call-arg]
    panels = figure.subplots(1, 3 if shares else 2, sharey=True)

    ranking.draw_verdicts(panels[0], rows, objective)
    ranking.draw_test_scores(panels[1], rows, on_test(objective))
    if shares:
        ranking.draw_shares(panels[2], shares)
    panels[0].set_yticks(range(len(rows)), list(map("\n".join, names)), size=9)
    panels[0].get_yticklabels()[0].set_color(BLUE)
    panels[0].set_ylim(row_count - 0.5, -0.7)
    for axes in panels[:2]:
        axes.spines[:].set_visible(False)
        axes.tick_params(length=0)
        axes.locator_params("x", nbins=4)
        axes.grid(alpha=0.25)
    # Most measures are too slow to resample for every row.
    whose = "the" if rows[f"{on_test(objective)}_boot_low"].notna().all() else "the best one's"
    caption = (
        "The leading configurations. Bars are one standard deviation over seeds on validation, "
        f"and {whose} 95% interval over images on test."
    )
    return _data_uri(figure), caption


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
def model_comparison(filled_table: FilledTable, target: Target, note: str) -> str:
    figure = new_figure(_WIDTH, 4.2, note)
    by_recall, by_size = figure.subplots(1, 2, sharey=True)
    ranking.draw_models_by_recall(by_recall, filled_table)
    ranking.draw_models_by_size(by_size, filled_table)
    by_recall.set_xlabel(f"test {recall_title(target)} (%)")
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
