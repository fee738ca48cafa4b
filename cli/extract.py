"""`privtune extract`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from privtune.cli.data import Classes, Header, MultiLabel, Out, Positive, TagSeparator


def extract(
    photos: Annotated[Path, Argument(help="A folder of photos, at any depth.")],
    out: Out,
    labels: Annotated[
        str | None,
        Option(metavar="FILE", help="A table, a dataset or none.  [default: class folders]"),
    ] = None,
    positive: Positive = None,
    classes: Classes = None,
    multi_label: MultiLabel = False,
    image_column: Header = None,
    label_column: Header = None,
    split_column: Header = None,
    group_column: Header = None,
    fold_column: Header = None,
    tags: Annotated[
        str | None, Option(metavar="FILE", help="A table of the photos' tags, or none.")
    ] = None,
    tag_column: Header = None,
    tag_separator: TagSeparator = None,
    detector: Annotated[
        str, Option(metavar="NAME", help="Ultralytics weights, hf:ORG/NAME or none.")
    ] = "yolov8x",
    detector_size: Annotated[int, Option(metavar="PIXELS", help="The detector's input.")] = 416,
    confidence: Annotated[float, Option(metavar="X", help="The least for an object.")] = 0.6,
    nms: Annotated[float, Option(metavar="X", help="The overlap that suppresses a box.")] = 0.4,
    max_objects: Annotated[int, Option(metavar="N", help="The most in one photo.")] = 50,
    scene_model: Annotated[
        str, Option(metavar="NAME", help="A checkpoint file, timm:NAME or none.")
    ] = "resnet50-places365",
    scene_size: Annotated[int, Option(metavar="PIXELS", help="The scene model's input.")] = 448,
    extras: Annotated[
        list[str] | None,
        Option("--with", metavar="WHAT", help="Also keep imagenet, image, regions or pixels."),
    ] = None,
    image_model: Annotated[
        str, Option(metavar="NAME", help="For imagenet and image: timm:NAME or hf:NAME.")
    ] = "timm:resnet101.tv_in1k",
    concepts: Annotated[
        str | None,
        Option(metavar="FILE", help="Phrases to score each photo against, default or none."),
    ] = None,
    concept_model: Annotated[
        str | None,
        Option(metavar="NAME", help="An image-text model.  [default: --image-model, or SigLIP]"),
    ] = None,
    region_model: Annotated[
        str, Option(metavar="NAME", help="For regions.")
    ] = "timm:vgg16.tv_in1k",
    precision: Annotated[
        str, Option(metavar="TYPE", help="float32, or the less exact bfloat16, float16 or int8.")
    ] = "float32",
    workers: Annotated[
        int | None, Option(metavar="N", help="The most actors.  [default: all that fit]")
    ] = None,
    gpus_per_worker: Annotated[
        float | None,
        Option(metavar="X", help="A fraction shares a GPU, 0 uses none.  [default: 1 if any]"),
    ] = None,
    batch_size: Annotated[
        int | None, Option(metavar="N", help="Photos in a batch.  [default: 16 on a GPU, else 1]")
    ] = None,
) -> None:
    """Make a dataset from photos, or bring it up to date."""
    from privtune import features
    from privtune.cli.live import live_progress
    from privtune.cli.output.dataset import print_extraction
    from privtune.features.extraction.driver import extraction_status

    with live_progress(extraction_status, "photos") as show:
        extraction = features.extract(
            photos,
            out=out,
            labels=labels,
            positive=positive,
            classes=classes,
            multi_label=multi_label,
            columns={
                "image": image_column,
                "label": label_column,
                "split": split_column,
                "group": group_column,
                "tag": tag_column,
                "fold": fold_column,
            },
            tags=tags,
            tag_separator=tag_separator,
            detector=detector,
            detector_size=detector_size,
            confidence=confidence,
            nms=nms,
            max_objects=max_objects,
            scene_model=scene_model,
            scene_size=scene_size,
            extras=extras or (),
            image_model=image_model,
            concepts=concepts,
            concept_model=concept_model,
            region_model=region_model,
            precision=precision,
            workers=workers,
            gpus_per_worker=gpus_per_worker,
            batch_size=batch_size,
            on_progress=show,
        )
    print_extraction(extraction, out)
