"""The figures of the report and of `privtune explain`.

A figure of the report is returned as a data URI, so that the page needs no other file. Each
function takes a `note`, which is printed on the figure so that a copy of it keeps the warning.
"""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from privtune.search.reporting.paper_tables import FilledTable
from privtune.search.spec.objectives import PARAMETERS

SYNTHETIC_NOTE = "Synthetic data"

_BLUE = "#0072b2"
_RED = "#d55e00"
_GREY = "#bbbbbb"
_COLOURS = (_BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", _RED, "#000000", "#888888")
_MARKERS_WITHOUT_SIZE = "^sDvP"
"""These mark the models with no parameters, which the panel of sizes leaves out."""
_PAGE_WIDTH = 11
_MAX_LABELS = 30
"""The most configurations or entities that a figure names."""
_MAX_LABELLED_COLUMNS = 12
"""A heat map with more columns has no room for numbers in its cells."""
_STYLE: Any = {
    "text.parse_math": False,  # A class may be called $x$.
    "svg.fonttype": "none",
    "svg.hashsalt": "privtune",  # Without a fixed salt, the same figure gives other bytes.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@mpl.rc_context(_STYLE)
def depth_curves(grid: pd.DataFrame, positive: str, note: str) -> str:
    """Draw Figure 9 of the paper: three test measures against depth, with a line per width."""
    titles = {
        "test_recall": f"Recall on {positive}",
        "test_balanced_accuracy": "Balanced accuracy",
        "test_accuracy": "Accuracy",
    }
    all_depths = sorted(grid["depth"].unique())
    by_width = grid.sort_values("depth").groupby("width")

    figure = _new_figure(_PAGE_WIDTH, 3.8, note)
    for axes, (metric, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
        for number, (width, rows) in enumerate(by_width):
            _draw_depth_curve(axes, rows, metric, _colour(number), f"width {width}")
        axes.set(title=f"{title} (test, %)", xlabel="hidden layers", xticks=all_depths)
        axes.grid(alpha=0.25)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return _data_uri(figure)


def _draw_depth_curve(axes: Axes, rows: pd.DataFrame, metric: str, colour: str, label: str) -> None:
    depth = rows["depth"].to_numpy(float)
    mean = 100 * rows[f"{metric}_mean"].to_numpy()
    std = 100 * rows[f"{metric}_std"].to_numpy()
    axes.plot(depth, mean, "o-", color=colour, markersize=4, label=label)

    low, high = np.clip([mean - std, mean + std], 0, 100)
    axes.fill_between(depth, low, high, color=colour, alpha=0.15, linewidth=0)

    collapsed = rows["collapsed"].to_numpy() > 0
    axes.plot(depth[collapsed], mean[collapsed], "kx", markersize=9)


@mpl.rc_context(_STYLE)
def heat_maps(grid: pd.DataFrame, objective: str, note: str) -> str:
    """Draw the objective's measure for each depth and width, on validation and on test."""
    measure = objective.removeprefix("val_")
    splits = {"val": "validation", "test": "test"}

    figure = _new_figure(_PAGE_WIDTH, 1.3 + 0.5 * grid["depth"].nunique(), note)
    for axes, (split, split_name) in zip(figure.subplots(1, 2), splits.items(), strict=True):
        title = f"{measure.replace('_', ' ').capitalize()} ({split_name}, %)"
        _draw_heat_map(axes, grid, f"{split}_{measure}", title)
    return _data_uri(figure)


def _draw_heat_map(axes: Axes, grid: pd.DataFrame, metric: str, title: str) -> None:
    def by_depth_and_width(column: str) -> pd.DataFrame:
        return grid.pivot(index="depth", columns="width", values=column).astype(float)

    table = 100 * by_depth_and_width(f"{metric}_mean")
    mean = table.to_numpy()
    std = 100 * by_depth_and_width(f"{metric}_std").to_numpy()
    collapsed = by_depth_and_width("collapsed").to_numpy()
    depth_count, width_count = mean.shape

    # Cells with a collapsed run would take up the whole scale and leave the others one colour.
    on_scale = mean[collapsed == 0] if np.any(collapsed == 0) else mean[~np.isnan(mean)]
    low = on_scale.min()
    high = max(on_scale.max(), low + 0.1)
    axes.pcolormesh(mean, cmap="YlGnBu", vmin=low, vmax=high, edgecolors="white")

    if width_count <= _MAX_LABELLED_COLUMNS:
        for row, column in np.argwhere(~np.isnan(mean)):
            text = f"{mean[row, column]:.1f}"
            if collapsed[row, column]:
                text += " ×"
            if not np.isnan(std[row, column]):
                text += f"\n± {std[row, column]:.1f}"
            is_dark = mean[row, column] > low + 0.55 * (high - low)
            colour = "white" if is_dark else "black"
            axes.text(column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=9)

    axes.set(title=title, xlabel="width", ylabel="hidden layers", frame_on=False)
    axes.set_xticks(np.arange(width_count) + 0.5, map(str, table.columns))
    axes.set_yticks(np.arange(depth_count) + 0.5, map(str, table.index))
    axes.invert_yaxis()


@mpl.rc_context(_STYLE)
def leading_configurations(summary: pd.DataFrame, objective: str, note: str) -> str:
    """Draw the objective's measure for the best configurations, on validation and on test."""
    measure = objective.removeprefix("val_")
    best = summary[summary["n"] > 0].head(_MAX_LABELS)
    positions = np.arange(len(best))
    metrics = {"validation": objective, "test": f"test_{measure}"}

    figure = _new_figure(_PAGE_WIDTH, 1.2 + 0.26 * len(best), note)
    axes = figure.subplots()
    for number, (split, metric) in enumerate(metrics.items()):
        axes.errorbar(
            100 * best[f"{metric}_mean"],
            positions + 0.3 * number - 0.15,
            xerr=100 * best[f"{metric}_std"],
            fmt="o",
            ms=4,
            color=_colour(number),
            label=split,
        )
    axes.set_yticks(positions, best["configuration"], size=8)
    axes.set(xlabel=f"{measure.replace('_', ' ')} (%)", ylim=(len(best) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)
    figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return _data_uri(figure)


@mpl.rc_context(_STYLE)
def model_comparison(filled_table: FilledTable, positive: str, note: str) -> str:
    """Draw Figures 5 and 6 of the paper: balanced accuracy against recall, and against size."""
    recall_column = filled_table.table.measures.index("recall")
    balanced_column = filled_table.table.measures.index("balanced_accuracy")
    rows = [row for row in reversed(filled_table.rows) if row.n]

    figure = _new_figure(_PAGE_WIDTH, 4.2, note)
    by_recall, by_size = figure.subplots(1, 2, sharey=True)
    by_recall.plot([0, 100], [0, 100], ":", color=_GREY, scaley=False)
    for number, row in enumerate(rows):
        recall = row.cells[recall_column]
        balanced = row.cells[balanced_column]
        other_marker = _MARKERS_WITHOUT_SIZE[number % len(_MARKERS_WITHOUT_SIZE)]
        marker = "o" if row.parameters else other_marker
        style = {"fmt": marker, "color": _colour(number), "yerr": balanced.std}
        by_recall.errorbar(
            recall.mean, balanced.mean, xerr=recall.std, label=row.design[0], **style
        )
        if row.parameters:
            by_size.errorbar(row.parameters, balanced.mean, **style)

    scores = [row.cells[balanced_column].mean for row in rows]
    by_recall.set(xlabel=f"recall on {positive} (test, %)", ylabel="balanced accuracy (test, %)")
    by_recall.set_xlim(-3, 103)
    by_recall.set_ylim(min(scores) - 5, max(scores) + 5)
    by_size.set(xlabel="optimised parameters", xscale="log", xlim=(1e2, 1e9))
    by_size.xaxis.set_major_formatter(EngFormatter(sep=""))
    figure.legend(loc="outside right center", frameon=False)
    return _data_uri(figure)


@mpl.rc_context(_STYLE)
def pareto_front(summary: pd.DataFrame, objectives: Sequence[str], note: str) -> str:
    """Draw the first objective against each of the others, with the front marked and numbered."""
    scored = summary[summary["n"] > 0]
    first, *others = objectives
    y = 100 * scored[f"{first}_mean"]
    y_std = 100 * scored[f"{first}_std"]
    # With more than two objectives, the front is no curve in any one panel.
    front_format = "o-" if len(others) == 1 else "o"

    figure = _new_figure(_PAGE_WIDTH, 4.2, note)
    panels = figure.subplots(1, len(others), sharey=True, squeeze=False)[0]
    for axes, other in zip(panels, others, strict=True):
        if other == PARAMETERS:
            x = scored[PARAMETERS].astype(float)
            label = PARAMETERS
            # An SVM or a rule has 0 parameters, which a logarithmic axis cannot show.
            scale = "log" if x.min() > 0 else "symlog"
        else:
            x = 100 * scored[f"{other}_mean"]
            label = f"{other.replace('_', ' ')} (%)"
            scale = "linear"

        front = x[scored["pareto"]].sort_values().index
        axes.plot(x.drop(front), y.drop(front), "o", color=_GREY, ms=4)
        axes.errorbar(x[front], y[front], y_std[front], fmt=front_format, color=_BLUE, ms=5)
        for rank in front[:_MAX_LABELS]:
            point = (x[rank], y[rank])
            axes.annotate(f"#{rank + 1}", point, size=8, xytext=(4, 4), textcoords="offset points")
        axes.set_xlabel(label)
        axes.set_xscale(scale)
        axes.grid(alpha=0.25)
    panels[0].set_ylabel(f"{first.replace('_', ' ')} (%)")
    return _data_uri(figure)


@mpl.rc_context(_STYLE)
def draw_attributions(
    table: pd.DataFrame, title: str, positive: str, note: str, file: Path
) -> None:
    """Write a bar chart of the entities with the largest attributions, of either sign."""
    largest = table["attribution"].abs().nlargest(_MAX_LABELS).index
    shown = table.loc[largest].sort_values("attribution")
    attributions = shown["attribution"]
    positions = range(len(shown))

    figure = _new_figure(8, 1.6 + 0.24 * len(shown), note)
    axes = figure.subplots()
    axes.barh(positions, attributions, color=np.where(attributions > 0, _RED, _BLUE))
    axes.set_yticks(positions, shown["entity"].str[:40])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(title=title, xlabel=f"push towards {positive} (logit)")
    figure.savefig(file, dpi=120)


def _colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def _new_figure(width: float, height: float, note: str) -> Figure:
    """Return an empty figure of this size in inches."""
    figure = Figure((width, height), layout="constrained")
    if note:
        figure.suptitle(note, x=0.005, ha="left", size=10, color="#9a3412")
    return figure


def _data_uri(figure: Figure) -> str:
    svg = io.BytesIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
