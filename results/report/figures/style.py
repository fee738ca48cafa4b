"""What all figures share: colours, fonts, a measure's scale, and the note on synthetic data."""

from typing import Any

from matplotlib.figure import Figure

from privtune.results.report.text import SYNTHETIC_NOTE, full_name, is_percentage, unit
from privtune.results.store.folder import Manifest

BLUE = "#0072b2"
RED = "#d55e00"
GREY = "#bbbbbb"
MAX_LABELS = 30
"""The most configurations or entities that a figure names."""
STYLE: Any = {
    "text.parse_math": False,  # A class may be called $x$.
    "text.usetex": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "privtune",  # Without a fixed salt, the same figure gives other bytes.
    "font.size": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
}

_COLOURS = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", RED, "#000000", "#888888")


def colour(number: int) -> str:
    return _COLOURS[number % len(_COLOURS)]


def scale(measure: str) -> int:
    """Return what a measure is multiplied by to be drawn."""
    return 100 if is_percentage(measure) else 1


def axis_label(measure: str) -> str:
    return f"{full_name(measure)} ({unit(measure)})"


def note_for(manifest: Manifest) -> str:
    return SYNTHETIC_NOTE if manifest.dataset["synthetic"] else ""


def new_figure(width: float, height: float, note: str) -> Figure:
    """Return an empty figure of this size in inches.

    The `note` is printed on the figure, so that a copy of it keeps the warning.
    """
    figure = Figure((width, height), layout="constrained")
    if note:
        figure.suptitle(note, x=0.005, ha="left", size="medium", color="#9a3412")
    return figure
