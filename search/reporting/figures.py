"""The report's figures."""

import base64
import io
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from privtune.search.reporting.layout import Layout
from privtune.search.spec.objectives import PARAMETERS

_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#000000", "#888888")
_LEADERS = 30
_STYLE: Any = {
    "text.parse_math": False,  # a class may be called $x$
    "svg.fonttype": "none",
    "svg.hashsalt": "privtune",
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}


@dataclass
class Picture:
    """A figure as a data URI."""

    uri: str = ""


def depth_curves(grid: pd.DataFrame, positive: str, note: str) -> str:
    """Figure 9 of the paper: three test measures against depth, with a line per width."""
    titles = {
        "test_recall": f"Recall on {positive}",
        "test_balanced_accuracy": "Balanced accuracy",
        "test_accuracy": "Accuracy",
    }
    depths = sorted(grid["depth"].unique())
    with _drawing(11, 3.8, note) as (figure, picture):
        for axes, (metric, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
            for number, (width, line) in enumerate(grid.sort_values("depth").groupby("width")):
                colour = _COLOURS[number % len(_COLOURS)]
                depth = line["depth"].to_numpy(float)
                mean, std = (100 * line[f"{metric}_{part}"].to_numpy() for part in ("mean", "std"))
                axes.plot(depth, mean, "o-", color=colour, markersize=4, label=f"width {width}")
                low, high = np.clip([mean - std, mean + std], 0, 100)
                axes.fill_between(depth, low, high, color=colour, alpha=0.15, linewidth=0)
                collapsed = line["collapsed"].to_numpy() > 0
                axes.plot(depth[collapsed], mean[collapsed], "kx", markersize=9)
            axes.set(title=f"{title} (test, %)", xlabel="hidden layers", xticks=depths)
            axes.grid(alpha=0.25)
        figure.legend(*axes.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return picture.uri


def heat_maps(grid: pd.DataFrame, objective: str, note: str) -> str:
    """The objective and its counterpart on the test split, for each depth and width."""
    measure = objective.removeprefix("val_")

    def cells(column: str) -> pd.DataFrame:
        return grid.pivot(index="depth", columns="width", values=column).astype(float)

    collapsed = cells("collapsed").to_numpy()
    rows, columns = collapsed.shape
    with _drawing(11, 1.3 + 0.5 * rows, note) as (figure, picture):
        for axes, split in zip(figure.subplots(1, 2), ("val", "test"), strict=True):
            table = 100 * cells(f"{split}_{measure}_mean")
            mean, std = table.to_numpy(), 100 * cells(f"{split}_{measure}_std").to_numpy()
            # Collapsed cells would take up the whole scale and leave the others one colour.
            sound = mean[collapsed == 0] if np.any(collapsed == 0) else mean[~np.isnan(mean)]
            low, high = sound.min(), max(sound.max(), sound.min() + 0.1)
            axes.pcolormesh(mean, cmap="YlGnBu", vmin=low, vmax=high, edgecolors="white")
            for row, column in np.argwhere(~np.isnan(mean)) if columns <= 12 else ():
                value, spread = mean[row, column], std[row, column]
                text = f"{value:.1f}" + " ×" * bool(collapsed[row, column])
                text += "" if np.isnan(spread) else f"\n± {spread:.1f}"
                colour = "white" if value > low + 0.55 * (high - low) else "black"
                axes.text(
                    column + 0.5, row + 0.5, text, ha="center", va="center", color=colour, size=9
                )
            name = {"val": "validation", "test": "test"}[split]
            title = f"{measure.replace('_', ' ').capitalize()} ({name}, %)"
            axes.set(title=title, xlabel="width", ylabel="hidden layers", frame_on=False)
            axes.set_xticks(np.arange(columns) + 0.5, map(str, table.columns))
            axes.set_yticks(np.arange(rows) + 0.5, map(str, table.index))
            axes.invert_yaxis()
    return picture.uri


def leaders(summary: pd.DataFrame, objective: str, note: str) -> str:
    """The objective and its counterpart on the test split, for the best configurations."""
    best = summary[summary["n"] > 0].head(_LEADERS)
    with _drawing(11, 1.2 + 0.26 * len(best), note) as (figure, picture):
        axes, rows = figure.subplots(), np.arange(len(best))
        splits = {"validation": objective, "test": objective.replace("val_", "test_", 1)}
        for at, (split, metric) in enumerate(splits.items()):
            mean, std = (100 * best[f"{metric}_{part}"] for part in ("mean", "std"))
            axes.errorbar(
                mean,
                rows + 0.3 * at - 0.15,
                xerr=std,
                fmt="o",
                ms=4,
                color=_COLOURS[at],
                label=split,
            )
        axes.set_yticks(rows, best["configuration"], size=8)
        axes.set(xlabel=f"{objective[4:].replace('_', ' ')} (%)", ylim=(len(best) - 0.5, -0.5))
        axes.grid(axis="x", alpha=0.25)
        figure.legend(loc="outside upper right", ncols=2, frameon=False)
    return picture.uri


def comparison(layout: Layout, positive: str, note: str) -> str:
    """Figures 5 and 6 of the paper: balanced accuracy against recall, and against parameters."""
    recall_at, balanced_at = map(layout.table.measures.index, ("recall", "balanced_accuracy"))
    with _drawing(11, 4.2, note) as (figure, picture):
        by_recall, by_size = figure.subplots(1, 2, sharey=True)
        by_recall.plot([0, 100], [0, 100], ":", color="#bbbbbb", scaley=False)
        for at, line in enumerate(line for line in reversed(layout.lines) if line.n):
            recall, balanced = line.cells[recall_at], line.cells[balanced_at]
            marker = "o" if line.parameters else "^sDvP"[at % 5]
            style = {"fmt": marker, "color": _COLOURS[at % len(_COLOURS)], "yerr": balanced.std}
            by_recall.errorbar(
                recall.mean, balanced.mean, xerr=recall.std, label=line.design[0], **style
            )
            if line.parameters:
                by_size.errorbar(line.parameters, balanced.mean, **style)
        by_recall.set(
            xlabel=f"recall on {positive} (test, %)", ylabel="balanced accuracy (test, %)"
        )
        by_recall.set_xlim(-3, 103)
        scores = [line.cells[balanced_at].mean for line in layout.lines if line.n]
        by_recall.set_ylim(min(scores) - 5, max(scores) + 5)
        by_size.set(xlabel="optimised parameters", xscale="log", xlim=(1e2, 1e9))
        by_size.xaxis.set_major_formatter(EngFormatter(sep=""))
        figure.legend(loc="outside right center", frameon=False)
    return picture.uri


def pareto(summary: pd.DataFrame, objectives: Sequence[str], note: str) -> str:
    """The first objective against each of the others, with the Pareto front marked and numbered."""
    scored, first = summary[summary["n"] > 0], objectives[0]
    with _drawing(11, 4.2, note) as (figure, picture):
        panels = figure.subplots(1, len(objectives) - 1, sharey=True, squeeze=False)[0]
        for axes, other in zip(panels, objectives[1:], strict=True):
            sized = other == PARAMETERS
            x = scored[other].astype(float) if sized else 100 * scored[f"{other}_mean"]
            y, std = (100 * scored[f"{first}_{part}"] for part in ("mean", "std"))
            front = x[scored["pareto"]].sort_values().index
            axes.plot(x.drop(front), y.drop(front), "o", color="#bbbbbb", ms=4)
            line = "o-" if len(objectives) == 2 else "o"
            axes.errorbar(x[front], y[front], std[front], fmt=line, color=_COLOURS[0], ms=5)
            for rank in front[:_LEADERS]:
                shift = {"xytext": (4, 4), "textcoords": "offset points"}
                axes.annotate(f"#{rank + 1}", (x[rank], y[rank]), size=8, **shift)
            axes.set_xlabel(other.replace("_", " ") + " (%)" * (not sized))
            axes.set_xscale(("log" if x.min() > 0 else "symlog") if sized else "linear")
            axes.grid(alpha=0.25)
        panels[0].set_ylabel(f"{first.replace('_', ' ')} (%)")
    return picture.uri


def draw_attributions(
    table: pd.DataFrame, title: str, positive: str, note: str, file: Path
) -> None:
    """Write a bar for each of the entities with the largest attributions."""
    shown = table.loc[table["attribution"].abs().nlargest(_LEADERS).index].sort_values(
        "attribution"
    )
    with _drawing(8, 1.6 + 0.24 * len(shown), note) as (figure, _):
        axes, values = figure.subplots(), shown["attribution"]
        axes.barh(range(len(shown)), values, color=np.where(values > 0, _COLOURS[5], _COLOURS[0]))
        axes.set_yticks(range(len(shown)), shown["entity"].str[:40])
        axes.axvline(0, color="black", linewidth=0.8)
        axes.set(title=title, xlabel=f"push towards {positive} (logit)")
        figure.savefig(file, dpi=120)


@contextmanager
def _drawing(width: float, height: float, note: str) -> Iterator[tuple[Figure, Picture]]:
    """Yield an empty figure, and the picture that it becomes at the end of the block."""
    with mpl.rc_context(_STYLE):
        figure, picture = Figure((width, height), layout="constrained"), Picture()
        if note:
            figure.suptitle(note, x=0.005, ha="left", size=10, color="#9a3412")
        yield figure, picture
        svg = io.BytesIO()
        figure.savefig(svg, format="svg", metadata={"Date": None})
    picture.uri = "data:image/svg+xml;base64," + base64.b64encode(svg.getvalue()).decode()
