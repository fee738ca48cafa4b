"""Figures 3 and 4 of the paper, for any dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from privtune.core.errors import InputError
from privtune.core.files import replacing
from privtune.features.dataset import Dataset
from privtune.features.stats import dataset_stats


@dataclass(frozen=True)
class StackedBars:
    title: str
    bars: Mapping[str, Mapping[str, int]]
    """For each bar, the images in each of its parts."""
    colours: tuple[str, ...]


def charts(stats: Mapping[str, Any]) -> list[StackedBars]:
    """Return the figures that the dataset has the data for."""
    both = [
        StackedBars(
            "Classes of the training images, by kinds of entity in them",
            stats["classes_by_kinds"],
            ("#d55e00", "#56b4e9"),
        ),
        StackedBars(
            "Images with no, one or several kinds of entity",
            stats["entity_kinds"],
            ("#bbbbbb", "#e69f00", "#009e73"),
        ),
    ]
    return [chart for chart in both if chart.bars and stats["entities"]]


def draw_stats(data: str | Path | Dataset, to: str | Path) -> None:
    """Save the paper's Figures 3 and 4 for a dataset as a .png, .svg or .pdf file."""
    import matplotlib as mpl
    from matplotlib.figure import Figure

    to, stats = Path(to), dataset_stats(data)
    if (kind := to.suffix.lower()[1:]) not in ("png", "svg", "pdf"):
        raise InputError(f"{to}: a figure's name must end in .png, .svg or .pdf.")
    if not to.parent.is_dir():
        raise InputError(f"{to.parent}: no such folder.")
    if not (shown := charts(stats)):
        raise InputError(f"{stats['name']}: has no entities to draw.")
    with mpl.rc_context({"text.parse_math": False}):
        figure = Figure((6 * len(shown), 4), layout="constrained")
        figure.suptitle(stats["name"] + " (synthetic data)" * stats["synthetic"])
        for axes, chart in zip(
            figure.subplots(1, len(shown), squeeze=False)[0], shown, strict=True
        ):
            counts = np.array([list(parts.values()) for parts in chart.bars.values()])
            totals = counts.sum(axis=1)
            shares = 100 * counts / totals[:, None]
            names = [f"{name}\n{total:,}" for name, total in zip(chart.bars, totals, strict=True)]
            for at, part in enumerate(next(iter(chart.bars.values()))):
                below = shares[:, :at].sum(axis=1)
                axes.bar(names, shares[:, at], bottom=below, color=chart.colours[at], label=part)
            axes.set(title=chart.title, ylabel="% of the images", ylim=(0, 100))
            axes.set_xlabel("with the number of images below", color="#666666")
            axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        with replacing(to) as scratch:
            figure.savefig(scratch, format=kind, dpi=150)
