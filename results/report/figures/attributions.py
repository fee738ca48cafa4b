"""The figure of `privtune explain`."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
import pandas as pd

from privtune.results.report.figures.style import BLUE, MAX_LABELS, RED, STYLE, new_figure


@mpl.rc_context(STYLE)
def draw_attributions(
    table: pd.DataFrame, title: str, positive: str, note: str, file: Path
) -> None:
    """Write a bar chart of the entities with the largest attributions, of either sign."""
    largest = table["attribution"].abs().nlargest(MAX_LABELS).index
    shown = table.loc[largest].sort_values("attribution")
    attributions = shown["attribution"]
    positions = range(len(shown))

    figure = new_figure(8, 1.6 + 0.24 * len(shown), note)
    axes = figure.subplots()
    axes.barh(positions, attributions, color=np.where(attributions > 0, RED, BLUE))
    axes.set_yticks(positions, shown["entity"].str[:40])
    axes.axvline(0, color="black", linewidth=0.8)
    axes.set(title=title, xlabel=f"push towards {positive} (logit)")
    figure.savefig(file, dpi=120)
