"""`privtune data`."""

import json
from pathlib import Path
from typing import Annotated

import typer

app = typer.Typer(help="Make a dataset, or describe one.", no_args_is_help=True)

Out = Annotated[Path, typer.Option(metavar="DIR", help="The new dataset's folder.")]
Positive = Annotated[
    str | None,
    typer.Option(metavar="LABEL", help="The class whose recall matters, unless it is 'private'."),
]


@app.command("import")
def import_(
    labels: Annotated[Path, typer.Argument(help="A table of image, label and, optionally, split.")],
    out: Out,
    entities: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of image, entity and, optionally, confidence."),
    ] = None,
    scenes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of image and a column per scene.")
    ] = None,
    positive: Positive = None,
) -> None:
    """Make a dataset from tables."""
    from privtune.cli.results import print_dataset
    from privtune.features import dataset_stats, import_tables

    dataset = import_tables(labels, out=out, entities=entities, scenes=scenes, positive=positive)
    print_dataset(dataset_stats(dataset), out)


@app.command()
def demo(
    out: Out,
    size: Annotated[
        str, typer.Option(metavar="privacyalert|ipd", help="Whose split sizes to take.")
    ] = "privacyalert",
) -> None:
    """Make a synthetic dataset."""
    from privtune.cli.results import print_dataset
    from privtune.features import dataset_stats, demo_dataset, save_dataset

    dataset = demo_dataset(size)
    print_dataset(dataset_stats(dataset), save_dataset(dataset, out))


@app.command()
def stats(
    data: Annotated[str, typer.Argument(help="A dataset folder, or 'demo'.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
) -> None:
    """Describe a dataset."""
    from privtune.cli.results import print_dataset
    from privtune.features import dataset_stats

    if as_json:
        print(json.dumps(dataset_stats(data), indent=2))
    else:
        print_dataset(dataset_stats(data))
