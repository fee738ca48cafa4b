"""`privtune predict` and `explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Search = Annotated[Path, Argument(help="A search folder.")]
_SHOWN = 8


def predict(
    out: Search,
    source: Annotated[
        str, Argument(metavar="INPUT", help="A dataset, a photo or a folder of them.")
    ],
    to: Annotated[Path, Option(metavar="FILE.csv", help="Where the predictions go.")],
) -> None:
    """Apply a search's best model."""
    from privtune import search
    from privtune.cli.dataset_output import extraction_status
    from privtune.cli.live import live_progress
    from privtune.cli.terminal import say

    with live_progress(extraction_status) as show:
        predictions = search.predict(out, source, to=to, on_progress=show)
    counts = ", ".join(f"{n:,} {name}" for name, n in predictions["label"].value_counts().items())
    synthetic = " of synthetic data" * predictions.attrs["synthetic"]
    say(f"{len(predictions):,} images{synthetic}, predicted as {counts}: {to}")


def explain(
    out: Search,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="A dataset or photos.  [default: the search's]"),
    ] = None,
    image: Annotated[
        str | None, Option(metavar="NAME", help="One image.  [default: the one pushed furthest]")
    ] = None,
) -> None:
    """Show which entities push a search's best model towards the positive class."""
    from privtune import search
    from privtune.cli import terminal
    from privtune.cli.terminal import literal, say, table

    result = search.explain(out, data=data, image=image)
    synthetic = " of synthetic data" * result.synthetic
    say(f"What pushes most towards {result.positive}, over {result.images:,} images{synthetic}:")
    overall = table("entity", "images", "attribution", "when present")
    for entity, images, mean, present in result.overall.head(_SHOWN).to_numpy():
        overall.add_row(literal(entity), f"{images:,}", f"{mean:+.3f}", f"{present:+.3f}")
    terminal.out.print(overall)
    total = result.of_image["attribution"].sum()
    say(
        f"{result.image} goes from {result.baseline_output:+.3f} without its objects to "
        f"{result.output:+.3f}. Its attributions sum to {total:+.3f}:"
    )
    own = table("entity", "count", "attribution")
    for entity, count, attribution in result.of_image.to_numpy():
        own.add_row(literal(entity), str(count), f"{attribution:+.3f}")
    terminal.out.print(own)
    say(f"Tables and figures:  {result.folder}")
