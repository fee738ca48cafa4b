"""`privtune predict`, `explain`, `evaluate`, `compare` and `export`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

_MODEL_HELP = "A model folder, a search folder, or OUT@N for row N of a search's summary."
Model = Annotated[str, Argument(metavar="MODEL", help=_MODEL_HELP)]
ModelOrTable = Annotated[
    str, Argument(metavar="MODEL", help=f"{_MODEL_HELP} A file is a table of predictions.")
]
Split = Annotated[str, Option(metavar="NAME", help="train, val, test or all.")]
Positive = Annotated[
    str | None,
    Option(metavar="LABEL", help="DATA's or a table's name for the positive class."),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]
Tags = Annotated[
    Path | None,
    Option("--tags", metavar="FILE", help="The images' tags, for a model that reads them."),
]
TagSeparator = Annotated[
    str | None, Option(metavar="TEXT", help="What parts the tags in a cell.  [default: detected]")
]


def predict(
    out: Model,
    source: Annotated[
        str, Argument(metavar="INPUT", help="A dataset, a photo or a folder of them.")
    ],
    to: Annotated[Path, Option(metavar="FILE.csv", help="Where the predictions go.")],
    tags: Tags = None,
    tag_separator: TagSeparator = None,
) -> None:
    """Apply a model to a dataset or to photos."""
    from privtune import search
    from privtune.cli.live import live_progress
    from privtune.cli.terminal import print_stdout
    from privtune.dataset.target import LABEL_SEPARATOR
    from privtune.features.extraction.driver import extraction_status

    with live_progress(extraction_status) as show:
        predictions = search.predict(
            out, source, to=to, tags=tags, tag_separator=tag_separator, on_progress=show
        )

    labels = predictions["label"]
    if predictions.attrs["multi_label"]:
        labels = labels.str.split(LABEL_SEPARATOR).explode().replace("", "without a label")
    label_counts = labels.value_counts()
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
    towards: Annotated[
        str | None,
        Option(metavar="NAME", help="One of many classes or labels.  [default: chosen and named]"),
    ] = None,
    tags: Tags = None,
    tag_separator: TagSeparator = None,
) -> None:
    """Show which entities, tags or concepts push a model towards a class or a label."""
    from privtune import search
    from privtune.cli.output.model import print_explanation

    result = search.explain(
        out, data=data, image=image, towards=towards, tags=tags, tag_separator=tag_separator
    )
    print_explanation(result)


def evaluate(
    model: ModelOrTable,
    data: Annotated[
        str | None, Argument(metavar="DATA", help="A labelled dataset, or class folders.")
    ] = None,
    data_option: Annotated[
        str | None, Option("--data", metavar="DATA", help="DATA, named as for compare.")
    ] = None,
    split: Split = "test",
    positive: Positive = None,
    to: Annotated[
        Path | None, Option(metavar="FILE.csv", help="Where each image's prediction goes.")
    ] = None,
    tags: Tags = None,
    tag_separator: TagSeparator = None,
    as_json: AsJson = False,
) -> None:
    """Measure a model or a table of predictions, with 95% intervals."""
    from privtune import search
    from privtune.cli.live import live_progress
    from privtune.cli.output.model import evaluation_json, print_evaluation
    from privtune.core.errors import InputError
    from privtune.features.extraction.driver import extraction_status

    if data and data_option:
        raise InputError(f"--data {data_option}: DATA is already {data}. Give one of the two.")
    data = data or data_option
    if not data:
        raise InputError("DATA is missing. Name the labelled dataset to measure on.")

    with live_progress(extraction_status) as show:
        result = search.evaluate(
            model,
            data,
            split=split,
            positive=positive,
            to=to,
            tags=tags,
            tag_separator=tag_separator,
            on_progress=show,
        )
    if as_json:
        print(evaluation_json(result))
    else:
        print_evaluation(result, to)


def compare(
    first: ModelOrTable,
    second: Annotated[
        str, Argument(metavar="MODEL", help="The model or table to compare it with.")
    ],
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="As for evaluate.  [default: the models' own]"),
    ] = None,
    split: Split = "test",
    positive: Positive = None,
    measure: Annotated[
        str, Option(metavar="NAME", help="Any measure that evaluate gives.")
    ] = "balanced_accuracy",
    tags: Tags = None,
    tag_separator: TagSeparator = None,
    as_json: AsJson = False,
) -> None:
    """Test whether two models or tables of predictions differ on the same images."""
    from privtune import search
    from privtune.cli.live import live_progress
    from privtune.cli.output.model import comparison_json, print_comparison
    from privtune.features.extraction.driver import extraction_status

    with live_progress(extraction_status) as show:
        result = search.compare(
            first,
            second,
            data=data,
            split=split,
            positive=positive,
            measure=measure,
            tags=tags,
            tag_separator=tag_separator,
            on_progress=show,
        )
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
    accuracy: Annotated[
        float | None,
        Option(metavar="X", help="Answer 'unsure' where needed to keep this, such as 0.92."),
    ] = None,
    register: Annotated[
        str | None, Option(metavar="NAME", help="Put the model in MLflow's registry.")
    ] = None,
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="The search's dataset, if needed.")
    ] = None,
    onnx: Annotated[
        bool, Option("--onnx", help="Write model.onnx too, which runs without privtune.")
    ] = False,
) -> None:
    """Write a model to a folder that works on its own."""
    from privtune import search
    from privtune.cli.output.model import print_export

    result = search.export(
        model, to=to, recall=recall, accuracy=accuracy, register=register, data=data, onnx=onnx
    )
    print_export(result)
