"""`privtune predict` and `explain`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Search = Annotated[Path, Argument(help="A search folder.")]
_TOP_ENTITIES = 8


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
    from privtune.cli.terminal import print_stdout

    with live_progress(extraction_status) as show:
        predictions = search.predict(out, source, to=to, on_progress=show)

    label_counts = predictions["label"].value_counts()
    counts = ", ".join(f"{count:,} {label}" for label, count in label_counts.items())
    synthetic = " of synthetic data" if predictions.attrs["synthetic"] else ""
    print_stdout(f"{len(predictions):,} images{synthetic}, predicted as {counts}: {to}")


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
    from privtune.cli.terminal import escape, print_stdout, stdout, table

    result = search.explain(out, data=data, image=image)

    synthetic = " of synthetic data" if result.synthetic else ""
    print_stdout(
        f"What pushes most towards {result.positive}, over {result.images:,} images{synthetic}:"
    )
    overall = table("entity", "images", "attribution", "when present")
    for entity, images, mean, present in result.overall.head(_TOP_ENTITIES).to_numpy():
        overall.add_row(escape(entity), f"{images:,}", f"{mean:+.3f}", f"{present:+.3f}")
    stdout.print(overall)

    total = result.of_image["attribution"].sum()
    print_stdout(
        f"{result.image} goes from {result.baseline_output:+.3f} without its objects to "
        f"{result.output:+.3f}. Its attributions sum to {total:+.3f}:"
    )
    of_image = table("entity", "count", "attribution")
    for entity, count, attribution in result.of_image.to_numpy():
        of_image.add_row(escape(entity), str(count), f"{attribution:+.3f}")
    stdout.print(of_image)

    print_stdout(f"Tables and figures:  {result.folder}")
