"""What the commands that make or describe a dataset print."""

from collections import Counter
from collections.abc import Mapping
from itertools import accumulate
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text

from privtune.cli.live import time_left
from privtune.cli.terminal import literal, out, say, table
from privtune.core.storage import shown
from privtune.features import Extraction, ExtractionProgress, dataset_stats
from privtune.features.extraction.api import SKIPPED_FILE
from privtune.features.figures import StackedBars, charts

_BAR_WIDTH = 24
_SHADES = "█▒░"


def print_dataset(stats: Mapping[str, Any], written_to: Path | None = None) -> None:
    say(
        f"{stats['name']}{' (synthetic data)' * stats['synthetic']}: {stats['images']:,} images, "
        f"{stats['entities']:,} entities, {stats['scenes']:,} scenes. "
        + (
            f"The positive class is {stats['positive']}."
            if stats["positive"]
            else "It has no labels."
        )
    )
    if stats["splits"]:
        sizes = table("split", *stats["splits"]["train"])
        for split, classes in stats["splits"].items():
            sizes.add_row(split, *(f"{count:,}" for count in classes.values()))
        out.print(sizes)
    say(f"Fingerprint: {stats['fingerprint']}")
    if written_to:
        say(f"Written to:  {written_to}")


def print_charts(stats: Mapping[str, Any]) -> None:
    for chart in charts(stats):
        say(f"\n{chart.title}")
        out.print(_bars(chart))


def _bars(chart: StackedBars) -> Table:
    names = next(iter(chart.bars.values()))
    legend = (f"{shade} {literal(name)}" for shade, name in zip(_SHADES, names, strict=False))
    grid = table("", "images", "", *legend)
    grid.columns[2].max_width = None
    for name, parts in chart.bars.items():
        total, bar = sum(parts.values()), Text()
        for shade, colour, end in zip(
            _SHADES, chart.colours, accumulate(parts.values()), strict=False
        ):
            bar.append(shade * (round(_BAR_WIDTH * end / total) - len(bar)), colour)
        grid.add_row(name, f"{total:,}", bar, *(f"{count / total:.0%}" for count in parts.values()))
    return grid


def extraction_status(progress: ExtractionProgress) -> tuple[list[str], float]:
    state = "loading the models"
    if progress.seconds_left is not None:
        state = f"{progress.photos_per_second:.1f} per second, {time_left(progress.seconds_left)}"
    line = f"{progress.photos_done:,}/{progress.photos_total:,} photos, {state}."
    return [line], progress.photos_done / progress.photos_total


def print_extraction(extraction: Extraction, folder: Path) -> None:
    print_dataset(dataset_stats(extraction.dataset), folder)
    if computed := ", ".join(f"{stage} {n:,}" for stage, n in extraction.computed.items()):
        say(f"Photos computed now: {computed}")
    if extraction.skipped:
        say(f"Skipped {len(extraction.skipped):,}, all listed in {shown(folder / SKIPPED_FILE)}:")
        example = {reason: image for image, reason in reversed(extraction.skipped)}
        for reason, count in Counter(reason for _, reason in extraction.skipped).most_common(10):
            say(f"  {count:,} × {reason} ({example[reason]}{', …' * (count > 1)})")
