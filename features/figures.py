"""Figures 3 and 4 of the paper, for any dataset."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from privtune.core.errors import InputError
from privtune.core.files import replacing
from privtune.core.glyphs import missing_glyphs_in_one_warning
from privtune.dataset.dataset import Dataset
from privtune.features.stats import dataset_stats

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CLASS_COLOURS = (
    "#d55e00", "#56b4e9", "#009e73", "#e69f00", "#cc79a7", "#0072b2", "#f0e442", "#bbbbbb",
)  # fmt: skip


@dataclass(frozen=True)
class StackedBars:
    """A chart of stacked bars, which both the terminal and Matplotlib can draw."""

    title: str
    bars: Mapping[str, Mapping[str, int]]
    """For each bar, the number of images in each of its parts."""
    colours: tuple[str, ...]


def charts(stats: Mapping[str, Any]) -> list[StackedBars]:
    """Return the figures that the dataset has the data for."""
    if not stats["entities"]:
        return []
    # An image's labels are no parts of a whole, and many classes could not be told apart.
    stacks_classes = not stats["multi_label"] and len(stats["classes"] or ()) <= len(_CLASS_COLOURS)
    candidates = [
        StackedBars(
            "Classes of the training images, by kinds of entity in them",
            stats["classes_by_kinds"] if stacks_classes else {},
            _CLASS_COLOURS,
        ),
        StackedBars(
            "Images with no, one or several kinds of entity",
            stats["entity_kinds"],
            ("#bbbbbb", "#e69f00", "#009e73"),
        ),
    ]
    return [chart for chart in candidates if chart.bars]


def draw_stats(data: str | Path | Dataset, to: str | Path) -> None:
    """Save the paper's Figures 3 and 4 for a dataset as a picture.

    Args:
        data: a dataset, its folder or a built-in name.
        to: a .png, .svg or .pdf file.
    """
    import matplotlib as mpl
    from matplotlib.figure import Figure

    to = Path(to)
    stats = dataset_stats(data)
    file_format = to.suffix.lower().removeprefix(".")
    if file_format not in ("png", "svg", "pdf"):
        raise InputError(f"{to}: a figure's name must end in .png, .svg or .pdf.")
    if not to.parent.is_dir():
        raise InputError(f"{to.parent}: no such folder.")
    to_draw = charts(stats)
    if not to_draw:
        raise InputError(f"{stats['name']}: has no entities to draw.")

    # Matplotlib would read a `$` in the name of a dataset or a class as the start of a formula.
    with mpl.rc_context({"text.parse_math": False}):
        figure = Figure((6 * len(to_draw), 4), layout="constrained")
        note = " (synthetic data)" if stats["synthetic"] else ""
        figure.suptitle(stats["name"] + note)
        (panels,) = figure.subplots(1, len(to_draw), squeeze=False)
        for axes, chart in zip(panels, to_draw, strict=True):
            _draw_chart(axes, chart)
        with (
            replacing(to) as scratch,
            missing_glyphs_in_one_warning("`data stats` prints them all."),
        ):
            figure.savefig(scratch, format=file_format, dpi=150)


def _draw_chart(axes: "Axes", chart: StackedBars) -> None:
    counts = np.array([list(parts.values()) for parts in chart.bars.values()])
    totals = counts.sum(axis=1)
    percentages = 100 * counts / totals[:, None]
    bar_names = [f"{name}\n{total:,}" for name, total in zip(chart.bars, totals, strict=True)]

    first_bar = next(iter(chart.bars.values()))
    for index, part in enumerate(first_bar):
        heights = percentages[:, index]
        bottoms = percentages[:, :index].sum(axis=1)
        axes.bar(bar_names, heights, bottom=bottoms, color=chart.colours[index], label=part)

    axes.set(title=chart.title, ylabel="% of the images", ylim=(0, 100))
    axes.set_xlabel("with the number of images below", color="#666666")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
