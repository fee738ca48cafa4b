"""`privtune predict`, `explain`, `evaluate`, `compare` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_MODEL_HELP = "A model folder, a search folder, or OUT@N for row N of a search's summary."
Model = Annotated[str, Argument(metavar="MODEL", help=_MODEL_HELP)]
Split = Annotated[str, Option(metavar="NAME", help="train, val, test or all.")]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
_TOP_ENTITIES = 8


def predict(
    out: Model,
    source: Annotated[
        str, Argument(metavar="INPUT", help="A dataset, a photo or a folder of them.")
    ],
    to: Annotated[Path, Option(metavar="FILE.csv", help="Where the predictions go.")],
) -> None:
    """Apply a model to a dataset or to photos."""
    from privtune import search
    from privtune.cli.live import live_progress
    from privtune.cli.terminal import print_stdout
    from privtune.features.extraction.driver import extraction_status

    with live_progress(extraction_status) as show:
        predictions = search.predict(out, source, to=to, on_progress=show)

    label_counts = predictions["label"].value_counts()
    counts = ", ".join(f"{count:,} {label}" for label, count in label_counts.items())
    synthetic = " of synthetic data" if predictions.attrs["synthetic"] else ""
    print_stdout(f"{len(predictions):,} images{synthetic}, predicted as {counts}: {to}")


def explain(
    out: Model,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="A dataset or photos.  [default: the search's]"),
    ] = None,
    image: Annotated[
        str | None, Option(metavar="NAME", help="One image.  [default: the one pushed furthest]")
    ] = None,
) -> None:
    """Show which entities push a model towards the positive class."""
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


def evaluate(
    model: Model,
    data: Annotated[str, Argument(metavar="DATA", help="Any labelled dataset.")],
    split: Split = "test",
    to: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Where each image's prediction goes.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model on a labelled dataset, with 95% intervals."""
    from privtune import search
    from privtune.cli.model_output import evaluation_json, print_evaluation

    result = search.evaluate(model, data, split=split, to=to)
    if as_json:
        print(evaluation_json(result))
    else:
        print_evaluation(result, to)


def compare(
    first: Model,
    second: Annotated[str, Argument(metavar="MODEL", help="The model to compare it with.")],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="A labelled dataset.  [default: the models' own]"),
    ] = None,
    split: Split = "test",
    measure: Annotated[
        str, Option(metavar="NAME", help="Any measure that evaluate gives.")
    ] = "balanced_accuracy",
    as_json: AsJson = False,
) -> None:
    """Test whether two models differ on the same images."""
    from privtune import search
    from privtune.cli.model_output import comparison_json, print_comparison

    result = search.compare(first, second, data=data, split=split, measure=measure)
    if as_json:
        print(comparison_json(result))
    else:
        print_comparison(result, first, second)


def export(
    model: Model,
    to: Annotated[str, Option(metavar="DIR", help="The new model folder.")],
    recall: Annotated[
        float | None,
        Option(metavar="X", help="Move the threshold to reach this recall, such as 0.9."),
    ] = None,
    register: Annotated[
        str | None, Option(metavar="NAME", help="Put the model in MLflow's registry.")
    ] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="The search's dataset, if it has moved.")
    ] = None,
) -> None:
    """Write a model to a folder that works on its own."""
    from privtune import search
    from privtune.cli.model_output import print_export

    print_export(search.export(model, to=to, recall=recall, register=register, data=data))
