"""`privtune data`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from privtune.core.errors import InputError

app = typer.Typer(help="Make a dataset, or describe one.", no_args_is_help=True)

_IF_ASKED = "If the files of --entities do not tell"

Out = Annotated[Path, typer.Option(metavar="DIR", help="The new dataset's folder.")]
Positive = Annotated[
    str | None,
    typer.Option(metavar="LABEL", help="The class whose recall matters, unless it is 'private'."),
]
Classes = Annotated[
    str | None,
    typer.Option(metavar="A,B,C", help="The classes in their order, if there are more than two."),
]
MultiLabel = Annotated[
    bool,
    typer.Option(
        "--multi-label",
        help="An image has any number of labels: a column of 0 and 1 for each, or a list in a cell.",
    ),
]
Header = Annotated[
    str | None,
    typer.Option(metavar="HEADER", help="If it is not a usual one.", rich_help_panel="Columns"),
]
TagSeparator = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="What stands between the tags in a cell: space, comma, semicolon, bar, any one "
        "character, or none. By default it is decided from the file.",
    ),
]


@app.command("import")
def import_(
    labels: Annotated[
        Path,
        typer.Argument(help="A table of image, label and, optionally, split, group and fold."),
    ],
    out: Out,
    entities: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="FILE",
            help="A table of image, entity and, optionally, confidence; COCO JSON; or the folder "
            "of a COCO, YOLO or Pascal VOC export. Repeat it to join several.",
        ),
    ] = None,
    entity_separator: Annotated[
        str | None, typer.Option(metavar="NAME", help="As --tag-separator, for --entities.")
    ] = None,
    relations: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE",
            help="A table of image, subject, object and, optionally, relation and weight. Subject "
            "and object are values of the column `instance` in --entities.",
        ),
    ] = None,
    scenes: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A table of image and a column per scene.")
    ] = None,
    tags: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="A table of image and its tags, a row each or as lists."),
    ] = None,
    tag_separator: TagSeparator = None,
    source: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=FILE",
            help="A table like --scenes or --tags, for a source that an installed package adds.",
        ),
    ] = None,
    positive: Positive = None,
    classes: Classes = None,
    multi_label: MultiLabel = False,
    names: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="The class names, if --entities lacks them, or coco."),
    ] = None,
    class_ids: Annotated[
        str | None,
        typer.Option(
            metavar="from-0|from-1|coco",
            help="How a detector's JSON results count the classes in --names.",
            rich_help_panel=_IF_ASKED,
        ),
    ] = None,
    confidences: Annotated[
        str | None,
        typer.Option(
            metavar="none|before-box|after-box",
            help="Store no confidences, or where YOLO's label files have them.",
            rich_help_panel=_IF_ASKED,
        ),
    ] = None,
    unlisted_empty: Annotated[
        bool,
        typer.Option(
            "--unlisted-empty",
            help="Nothing was found in the images that an export does not list.",
            rich_help_panel=_IF_ASKED,
        ),
    ] = False,
    add_overlaps: Annotated[
        bool,
        typer.Option(
            "--add-overlaps",
            help="Two files with the same entity in the same image mean different objects.",
            rich_help_panel=_IF_ASKED,
        ),
    ] = False,
    image_column: Header = None,
    label_column: Header = None,
    split_column: Header = None,
    group_column: Header = None,
    fold_column: Header = None,
    entity_column: Header = None,
    confidence_column: Header = None,
    tag_column: Header = None,
) -> None:
    """Make a dataset from tables."""
    from privtune.cli.output.dataset import print_dataset
    from privtune.features import dataset_stats, import_tables

    columns = {
        "image": image_column,
        "label": label_column,
        "split": split_column,
        "group": group_column,
        "fold": fold_column,
        "entity": entity_column,
        "confidence": confidence_column,
        "tag": tag_column,
    }
    dataset = import_tables(
        labels,
        out=out,
        entities=entities,
        entity_separator=entity_separator,
        relations=relations,
        scenes=scenes,
        tags=tags,
        tag_separator=tag_separator,
        sources=_tables_by_source(source or []),
        positive=positive,
        classes=classes,
        multi_label=multi_label,
        names=names,
        class_ids=class_ids,
        confidences=confidences,
        unlisted_empty=unlisted_empty,
        add_overlaps=add_overlaps,
        columns=columns,
    )
    print_dataset(dataset_stats(dataset), out)


def _tables_by_source(options: list[str]) -> dict[str, Path]:
    tables = {}
    for option in options:
        name, _, file = option.partition("=")
        if not file or name in tables:
            raise InputError(f"--source {option}: write NAME=FILE, once for each source.")
        tables[name] = Path(file).expanduser()
    return tables


@app.command()
def demo(
    out: Out,
    size: Annotated[
        str, typer.Option(metavar="privacyalert|ipd", help="Whose split sizes to take.")
    ] = "privacyalert",
) -> None:
    """Make a synthetic dataset."""
    from privtune.cli.output.dataset import print_dataset
    from privtune.features import dataset_stats, demo_dataset, save_dataset

    dataset = demo_dataset(size)
    folder = save_dataset(dataset, out)
    print_dataset(dataset_stats(dataset), folder)


@app.command()
def fetch(
    name: Annotated[str, typer.Argument(metavar="privacyalert|ipd")],
    out: Out,
    source: Annotated[
        Path | None,
        typer.Option("--from", metavar="FOLDER", help="The archives, zipped or unpacked."),
    ] = None,
    min_confidence: Annotated[
        float | None,
        typer.Option(metavar="X", help="Count detections from here up, not the authors' counts."),
    ] = None,
) -> None:
    """Import one of the paper's data sets from its published features."""
    from privtune.cli.output.dataset import print_dataset
    from privtune.features import dataset_stats, fetch_dataset

    dataset = fetch_dataset(name, out=out, source=source, min_confidence=min_confidence)
    print_dataset(dataset_stats(dataset), out)


@app.command()
def stats(
    data: Annotated[str, typer.Argument(help="A dataset folder, demo, privacyalert or ipd.")],
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    figure: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also save the charts as PNG, SVG or PDF.")
    ] = None,
) -> None:
    """Describe a dataset, with the paper's Figures 3 and 4."""
    from privtune.cli.output.dataset import print_charts, print_dataset
    from privtune.features import dataset_stats, draw_stats, open_dataset

    dataset = open_dataset(data)
    if figure:
        draw_stats(dataset, figure)

    statistics = dataset_stats(dataset)
    if as_json:
        print(json.dumps(statistics, indent=2))
    else:
        print_dataset(statistics)
        print_charts(statistics)
