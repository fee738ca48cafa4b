"""Panels of depth against width."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from privtune.dataset.measures import measure_of
from privtune.results.report.figures.style import colour, scale
from privtune.results.report.text import formatted
from privtune.results.store.folder import Manifest
from privtune.results.store.objectives import direction


class Grid(NamedTuple):
    setting: str
    """The values of the other keys that vary, such as `lr = 0.01`."""
    rows: pd.DataFrame


def grids_of(manifest: Manifest, summary: pd.DataFrame) -> list[Grid]:
    """Return each setting of the other keys at which depth or width varies, the best first."""
    if manifest.sampler != "grid" or not {"depth", "width"} <= set(manifest.keys):
        return []
    scored = summary[summary["n"] > 0].dropna(subset=["depth", "width"])
    other_keys = [key for key in manifest.keys if key not in ("depth", "width")]
    settings = scored.groupby(other_keys, dropna=False, sort=False)
    grids = [rows for _, rows in settings if len(rows) > 1]

    # Unless the grids hold most of the configurations, the search is about other keys.
    if sum(len(rows) for rows in grids) <= len(scored) / 2:
        return []

    varying_keys = [key for key in other_keys if scored[key].nunique(dropna=False) > 1]
    return [
        Grid(", ".join(f"{key} = {rows[key].iloc[0]}" for key in varying_keys), rows)
        for rows in grids
    ]


def draw_depth_curves(axes: Axes, grid: pd.DataFrame, measure: str) -> None:
    """Draw a panel of the paper's Figure 9: a measure against depth, with a line per width."""
    bounds = scale(measure) * np.array(measure_of(measure).bounds)
    for number, (width, rows) in enumerate(grid.sort_values("depth").groupby("width")):
        depth = rows["depth"].to_numpy(float)
        mean = scale(measure) * rows[f"{measure}_mean"].to_numpy()
        std = scale(measure) * rows[f"{measure}_std"].to_numpy()
        axes.plot(depth, mean, "o-", color=colour(number), markersize=4, label=f"width {width}")

        low, high = np.clip([mean - std, mean + std], *bounds)
        axes.fill_between(depth, low, high, color=colour(number), alpha=0.15, linewidth=0)

        collapsed = rows["collapsed"].to_numpy() > 0
        axes.plot(depth[collapsed], mean[collapsed], "kx", markersize=9)
    axes.set(xlabel="hidden layers", xticks=sorted(grid["depth"].unique()))
    axes.grid(alpha=0.25)


def draw_heat_map(axes: Axes, grid: pd.DataFrame, measure: str, max_labelled_columns: int) -> None:
    """Draw a measure for each depth and width. Darker is better, whatever the direction.

    Args:
        max_labelled_columns: with more, the cells have no room for numbers, and get a colour bar.
    """

    def by_depth_and_width(column: str) -> pd.DataFrame:
        return grid.pivot(index="depth", columns="width", values=column).astype(float)

    table = by_depth_and_width(f"{measure}_mean")
    mean = table.to_numpy()
    std = by_depth_and_width(f"{measure}_std").to_numpy()
    collapsed = by_depth_and_width("collapsed").to_numpy()
    depth_count, width_count = mean.shape

    # Cells with a collapsed run would take up the whole scale and leave the others one colour.
    on_scale = mean[collapsed == 0] if np.any(collapsed == 0) else mean[~np.isnan(mean)]
    low = on_scale.min()
    high = max(on_scale.max(), low + 0.001)
    more_is_better = direction(measure) > 0
    mesh = axes.pcolormesh(
        scale(measure) * mean,
        cmap="YlGnBu" if more_is_better else "YlGnBu_r",
        vmin=scale(measure) * low,
        vmax=scale(measure) * high,
        edgecolors="white",
    )

    if width_count > max_labelled_columns:
        axes.figure.colorbar(mesh, ax=axes)
    else:
        darkness = (mean - low if more_is_better else high - mean) / (high - low)
        for row, column in np.argwhere(~np.isnan(mean)):
            text = formatted(mean[row, column], measure)
            if collapsed[row, column]:
                text += " ×"
            if not np.isnan(std[row, column]):
                text += f"\n± {formatted(std[row, column], measure)}"
            ink = "white" if darkness[row, column] > 0.55 else "black"
            centre = (column + 0.5, row + 0.5)
            axes.text(*centre, text, ha="center", va="center", color=ink, size="small")

    axes.set(xlabel="width", ylabel="hidden layers", frame_on=False)
    axes.set_xticks(np.arange(width_count) + 0.5, map(str, table.columns))
    axes.set_yticks(np.arange(depth_count) + 0.5, map(str, table.index))
    axes.invert_yaxis()
