"""What the commands that make or describe a dataset print."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text

from privtune.cli.terminal import escape, print_stdout, stdout, table
from privtune.core.storage import shown
from privtune.dataset.target import Target
from privtune.features import Extraction, dataset_stats
from privtune.features.extraction.api import SKIPPED_FILE
from privtune.features.extraction.stages import EXTRAS
from privtune.features.figures import StackedBars, charts

_BAR_WIDTH = 24
_SHADES = "█▒░▓▚▌▞▐"
_TOP_REASONS = 10


def print_dataset(stats: Mapping[str, Any], written_to: Path | None = None) -> None:
    name = f"{stats['name']} (synthetic data)" if stats["synthetic"] else stats["name"]
    sizes_by_kind = {kind: stats[kind] for kind in ("images", "entities", "scenes")}
    for source, size in (stats["words"] | stats["vectors"]).items():
        # The width of a network's features is no count of anything.
        if source not in EXTRAS:
            sizes_by_kind[source] = size
    counts = ", ".join(f"{size:,} {kind}" for kind, size in sizes_by_kind.items())
    print_stdout(f"{name}: {counts}. {_describe_labels(stats)}")
    if stats["splits"]:
        stdout.print(_sizes_table(stats))

    if stats["tags"]:
        print_stdout(
            f"Tags:        {stats['tag_uses']:,} of {stats['tags']:,} kinds, on "
            f"{stats['tagged_images']:,} of the {stats['images']:,} images"
        )
    if stats["relations"]:
        print_stdout(f"Relations:   {stats['relations']:,} among {stats['detections']:,} objects")
    if stats["groups"]:
        print_stdout(
            f"Groups:      {stats['groups']:,}, of up to {stats['largest_group']:,} images "
            f"(in more than one split: {stats['groups_across_splits']:,})"
        )
    if stats["duplicates"]:
        print_stdout(
            f"Duplicates:  {stats['duplicates']:,} (photos with copies in more than one split: "
            f"{stats['duplicates_across_splits']:,})"
        )
    print_stdout(f"Fingerprint: {stats['fingerprint']}")
    if written_to:
        print_stdout(f"Written to:  {written_to}")


def _describe_labels(stats: Mapping[str, Any]) -> str:
    if not stats["classes"]:
        return "It has no labels."
    if stats["positive"]:
        return f"The positive class is {stats['positive']}."
    return f"It has {Target.of(stats['classes'], stats['multi_label']).summary}."


def _sizes_table(stats: Mapping[str, Any]) -> Table:
    """Two classes get a column each. More would not fit, and get a row each."""
    splits = stats["splits"]
    if stats["positive"]:
        sizes = table("split", *splits["train"])
        for split, classes in splits.items():
            sizes.add_row(split, *(f"{count:,}" for count in classes.values()))
        return sizes

    sizes = table("", *splits)
    for name in stats["classes"]:
        sizes.add_row(escape(name), *(f"{classes[name]:,}" for classes in splits.values()))
    sizes.add_row("all images", *(f"{count:,}" for count in stats["split_sizes"].values()))
    return sizes


def print_charts(stats: Mapping[str, Any]) -> None:
    for chart in charts(stats):
        print_stdout(f"\n{chart.title}")
        stdout.print(_chart_as_table(chart))


def _chart_as_table(chart: StackedBars) -> Table:
    part_names = next(iter(chart.bars.values()))
    legend = [f"{shade} {escape(name)}" for shade, name in zip(_SHADES, part_names, strict=False)]
    rows = table("", "images", "", *legend)
    bar_column = rows.columns[2]
    bar_column.max_width = None

    for name, parts in chart.bars.items():
        counts = list(parts.values())
        total = sum(counts)
        shares = [f"{count / total:.0%}" for count in counts]
        rows.add_row(name, f"{total:,}", _stacked_bar(counts, chart.colours), *shares)
    return rows


def _stacked_bar(counts: Sequence[int], colours: Sequence[str]) -> Text:
    bar = Text()
    for shade, colour, running_total in zip(_SHADES, colours, accumulate(counts), strict=False):
        # Rounding where each part ends, and not its width, gives every bar the same length.
        end = round(_BAR_WIDTH * running_total / sum(counts))
        bar.append(shade * (end - len(bar)), colour)
    return bar


def print_extraction(extraction: Extraction, folder: Path) -> None:
    print_dataset(dataset_stats(extraction.dataset), folder)
    if extraction.computed:
        stages = ", ".join(f"{stage} {count:,}" for stage, count in extraction.computed.items())
        print_stdout(f"Photos computed now: {stages}")
    if extraction.skipped:
        _print_skipped(extraction, folder)


def _print_skipped(extraction: Extraction, folder: Path) -> None:
    list_file = shown(folder / SKIPPED_FILE)
    print_stdout(f"Skipped {len(extraction.skipped):,}, all listed in {list_file}:")

    first_image: dict[str, str] = {}
    for image, reason in extraction.skipped:
        first_image.setdefault(reason, image)

    reasons = Counter(reason for _, reason in extraction.skipped)
    for reason, count in reasons.most_common(_TOP_REASONS):
        more = ", …" if count > 1 else ""
        print_stdout(f"  {count:,} × {reason} ({first_image[reason]}{more})")
