"""Panels for the values of an ablated key. Each takes that key's rows of the ablation's table."""

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from privtune.results.report.figures.style import BLUE, GREY, scale
from privtune.results.report.text import unit

_NARROWEST_LABELLED_SHARE = 7


def draw_ranks(axes: Axes, rows: pd.DataFrame) -> None:
    """Draw a bar for each value, divided by how often the value took each rank."""
    positions = np.arange(len(rows))
    left = np.zeros(len(rows))
    for rank, darkness in enumerate(np.linspace(0.9, 0.15, len(rows)), 1):
        shares = 100 * rows[f"rank_{rank}"].to_numpy()
        colour = mpl.colormaps["Blues"](darkness)
        bars = axes.barh(positions, shares, left=left, color=colour, edgecolor="white")
        labels = [str(rank) if share >= _NARROWEST_LABELLED_SHARE else "" for share in shares]
        ink = "white" if darkness > 0.55 else "black"
        axes.bar_label(bars, labels, label_type="center", color=ink, size="small")
        left += shares
    _label_values(axes, rows)
    axes.set(xlim=(0, 100), xlabel="settings at each rank (%)")


def draw_differences(axes: Axes, rows: pd.DataFrame, objective: str) -> None:
    """Draw each value's mean difference from the first value, with its interval."""
    positions = np.arange(len(rows))
    factor = scale(objective)
    axes.axvline(0, color=GREY)
    low, high = (factor * rows[f"difference_{end}"] for end in ("low", "high"))
    axes.hlines(positions, low, high, color=BLUE)
    axes.plot(factor * rows["difference"], positions, "o", color=BLUE, ms=5)
    _label_values(axes, rows)
    axes.xaxis.set_major_locator(MaxNLocator(5))
    axes.set_xlabel(f"difference from the first ({unit(objective, 'points')})")


def _label_values(axes: Axes, rows: pd.DataFrame) -> None:
    axes.set_yticks(np.arange(len(rows)), rows["value"].tolist())
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.set_title(rows["key"].iloc[0], loc="left")
