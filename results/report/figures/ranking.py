"""Panels that compare configurations with each other."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import EngFormatter, LogLocator, NullFormatter
from matplotlib.transforms import Bbox

from privtune.results.report.figures.style import (
    BLUE,
    GREY,
    MAX_LABELS,
    axis_label,
    colour,
    scale,
)
from privtune.results.report.paper_tables import Cell, FilledRow, FilledTable
from privtune.results.report.text import formatted, on_test, verdict
from privtune.results.store.objectives import PARAMETERS

_VERDICT_COLOURS = {"best": BLUE, "level": "#067647", "undecided": "#a15c07", "behind": "#667085"}
_MARKERS_WITHOUT_SIZE = "^sDvP"
"""These mark the models with no parameters, which the panel of sizes leaves out."""


def draw_leaders(axes: Axes, rows: pd.DataFrame, labels: Sequence[str], objective: str) -> None:
    """Draw the objective's measure for some rows of the summary, on validation and on test."""
    positions = np.arange(len(rows))
    measures = {"validation": objective, "test": on_test(objective)}
    for number, (split, measure) in enumerate(measures.items()):
        axes.errorbar(
            scale(measure) * rows[f"{measure}_mean"],
            positions + 0.3 * number - 0.15,
            xerr=scale(measure) * rows[f"{measure}_std"],
            fmt="os"[number],
            ms=4,
            color=colour(number),
            label=split,
        )
    axes.set_yticks(positions, labels, size="small")
    axes.set(xlabel=axis_label(objective.removeprefix("val_")), ylim=(len(rows) - 0.5, -0.5))
    axes.grid(axis="x", alpha=0.25)


def draw_verdicts(axes: Axes, rows: pd.DataFrame, objective: str) -> None:
    """Draw some rows' objective with its deviation over seeds, and write each one's verdict."""
    for position, row in enumerate(rows.to_dict("records")):
        mean, std = (scale(objective) * row[f"{objective}_{part}"] for part in ("mean", "std"))
        _draw_score(axes, position, row, mean, (mean - std, mean + std), verdict(row))
    axes.set_title(axis_label(objective), loc="left", size="medium")


def draw_test_scores(axes: Axes, rows: pd.DataFrame, measure: str) -> None:
    """Draw and write some rows' test score, with its interval over the test images."""
    for position, row in enumerate(rows.to_dict("records")):
        mean, low, high = (
            scale(measure) * row[f"{measure}_{part}"] for part in ("mean", "boot_low", "boot_high")
        )
        label = formatted(row[f"{measure}_mean"], measure)
        _draw_score(axes, position, row, mean, (low, high), label)
    axes.set_title(axis_label(measure), loc="left", size="medium")


def _draw_score(
    axes: Axes,
    position: int,
    row: Mapping[Any, Any],
    mean: float,
    ends: tuple[float, float],
    label: str,
) -> None:
    """Draw a dot on a bar in the colour of the row's verdict, with a label beside the panel."""
    ink = _VERDICT_COLOURS.get(verdict(row), GREY)
    axes.plot(ends, [position, position], color=ink, alpha=0.35, linewidth=4)
    axes.plot(mean, position, "o", color=ink)
    axes.text(1.02, position, label, transform=axes.get_yaxis_transform(), va="center", color=ink)


def draw_shares(axes: Axes, shares: Mapping[str, float]) -> None:
    """Draw a bar for each share of the variance, with its name above it."""
    axes.barh(range(len(shares)), list(shares.values()), height=0.25, color=BLUE)
    for position, (name, share) in enumerate(shares.items()):
        axes.text(0, position - 0.25, f"{share:.0%}  {name}", clip_on=True)
    axes.set_title("share of the variance", loc="left", size="medium")
    axes.set_xlim(0, 1)
    axes.set_axis_off()


def draw_models_by_recall(axes: Axes, table: FilledTable) -> None:
    """Draw Figure 5 of the paper: each model's balanced accuracy against its recall."""
    axes.plot([0, 100], [0, 100], ":", color=GREY, scaley=False)
    for row, balanced, style in _compared_models(table):
        recall = row.cells[table.table.measures.index("recall")]
        axes.errorbar(recall.mean, balanced.mean, xerr=recall.std, label=row.design[0], **style)
    axes.set(xlabel=axis_label("test_recall"), xlim=(-3, 103))
    _use_balanced_accuracy_axis(axes, table)


def draw_models_by_size(axes: Axes, table: FilledTable) -> None:
    """Draw Figure 6 of the paper: each model's balanced accuracy against its size."""
    for row, balanced, style in _compared_models(table):
        if row.parameters:
            axes.errorbar(row.parameters, balanced.mean, **style)
    # The axis has the paper's range, unless a model is too small for it.
    lowest = min([1e2, *(row.parameters / 2 for row in table.rows if row.parameters)])
    axes.set(xlabel="optimised parameters", xscale="log", xlim=(lowest, 1e9))
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    _use_balanced_accuracy_axis(axes, table)


def _compared_models(table: FilledTable) -> Iterator[tuple[FilledRow, Cell, dict[str, Any]]]:
    """Yield each row that has a result, its balanced accuracy, and arguments for `errorbar`."""
    rows = [row for row in reversed(table.rows) if row.n]
    for number, row in enumerate(rows):
        balanced = row.cells[table.table.measures.index("balanced_accuracy")]
        other_marker = _MARKERS_WITHOUT_SIZE[number % len(_MARKERS_WITHOUT_SIZE)]
        marker = "o" if row.parameters else other_marker
        yield row, balanced, {"fmt": marker, "color": colour(number), "yerr": balanced.std}


def _use_balanced_accuracy_axis(axes: Axes, table: FilledTable) -> None:
    scores = [balanced.mean for _, balanced, _ in _compared_models(table)]
    axes.set(ylabel=axis_label("test_balanced_accuracy"), ylim=(min(scores) - 5, max(scores) + 5))


def draw_front(axes: Axes, summary: pd.DataFrame, objectives: Sequence[str], other: str) -> None:
    """Draw the first objective against another, with the Pareto front marked and numbered."""
    scored = summary[summary["n"] > 0]
    first = objectives[0]
    y = scale(first) * scored[f"{first}_mean"]
    y_std = scale(first) * scored[f"{first}_std"]
    if other == PARAMETERS:
        x = scored[PARAMETERS].astype(float)
        _use_size_axis(axes, x)
    else:
        x = scale(other) * scored[f"{other}_mean"]
        axes.set_xlabel(axis_label(other))

    front = x[scored["pareto"]].sort_values().index
    # With more than two objectives, the front is no curve in any one panel.
    front_format = "o-" if len(objectives) == 2 else "o"
    axes.plot(x.drop(front), y.drop(front), "o", color=GREY, ms=4)
    axes.errorbar(x[front], y[front], y_std[front], fmt=front_format, color=BLUE, ms=5)
    axes.set_ylabel(axis_label(first))
    axes.grid(alpha=0.25)
    axes.margins(0.08)
    _label_points(axes, {f"#{rank + 1}": (x[rank], y[rank]) for rank in sorted(front)[:MAX_LABELS]})


def _label_points(axes: Axes, points: Mapping[str, tuple[float, float]]) -> None:
    """Put each label at a corner of its point where it covers no earlier one, or leave it out."""
    axes.autoscale_view()
    # The layout may still shrink the panel, which the spare room around each label allows for.
    points_per_pixel = 72 / axes.figure.dpi
    taken: list[Bbox] = []
    for label, point in points.items():
        x, y = axes.transData.transform(point) * points_per_pixel
        width, height = 6.5 * len(label), 9
        for left, bottom in itertools.product((4, -4 - width), (4, -4 - height)):
            box = Bbox.from_bounds(x + left, y + bottom, width, height).padded(2)
            if not box.count_overlaps(taken):
                axes.annotate(
                    label, point, (left, bottom), textcoords="offset points", size="small"
                )
                taken.append(box)
                break


def _use_size_axis(axes: Axes, sizes: "pd.Series[float]") -> None:
    axes.set_xlabel(PARAMETERS)
    # An SVM or a rule has 0 parameters, which a logarithmic axis cannot show.
    if sizes.min() == 0:
        axes.set_xscale("symlog")
    elif sizes.max() > 10 * sizes.min():
        axes.set_xscale("log")
        if sizes.max() < 100 * sizes.min():
            axes.xaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    # The default labels of these scales are formulas, which the style leaves unparsed.
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.xaxis.set_minor_formatter(NullFormatter())
