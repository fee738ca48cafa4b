"""The function behind `privtune extract`."""

import csv
import logging
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from privtune.cluster.notebook import notebook_progress
from privtune.core.errors import InputError
from privtune.core.files import is_vacant, locked, replacing, spreadsheet_text
from privtune.core.storage import readable, writable
from privtune.core.words import counted
from privtune.dataset.dataset import CONCEPTS, Dataset
from privtune.dataset.store import (
    load_dataset,
    occupied_error,
    previous_assignments,
    previous_dataset,
    replace_dataset,
)
from privtune.features.extraction.assembly import assemble_dataset
from privtune.features.extraction.cache import CACHE_FILE, FeatureCache
from privtune.features.extraction.concepts.phrases import (
    ConceptSource,
    TrainedPhrases,
    read_phrases,
)
from privtune.features.extraction.concepts.scores import Concepts
from privtune.features.extraction.driver import ExtractionDriver, extraction_status
from privtune.features.extraction.driver import ExtractionProgress as ExtractionProgress
from privtune.features.extraction.photo_tags import unnamed_tags
from privtune.features.extraction.selection import select_photos
from privtune.features.extraction.stages import (
    DEFAULT_CONCEPT_MODEL,
    DEFAULT_IMAGE_MODEL,
    DEFAULT_REGION_MODEL,
    Stage,
    concept_stage,
    plan_stages,
)
from privtune.features.importing.class_choice import ClassChoice, ClassNames
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import Frame, TableSource, table_source
from privtune.features.photos.discovery import Skipped

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("privtune")

SKIPPED_FILE = "skipped.csv"
_COPY = "a copy of a photo in an earlier split"


@dataclass(frozen=True)
class Extraction:
    """What `extract` returns."""

    dataset: Dataset
    skipped: list[Skipped]
    """Each `image` that is not in the dataset, with the `reason`."""
    computed: dict[str, int]
    """By stage, how many photos this call sent through its network."""


def extract(
    photos: str | Path,
    *,
    out: str | Path,
    labels: "str | Path | Dataset | pd.DataFrame | None" = None,
    positive: str | float | None = None,
    classes: ClassNames | None = None,
    multi_label: bool = False,
    columns: Mapping[str, str | None] | None = None,
    tags: "str | TableSource | pd.DataFrame | None" = None,
    tag_separator: str | None = None,
    detector: str = "yolov8x",
    detector_size: int = 416,
    confidence: float = 0.6,
    nms: float = 0.4,
    max_objects: int = 50,
    scene_model: str = "resnet50-places365",
    scene_size: int = 448,
    extras: Collection[str] = (),
    image_model: str = DEFAULT_IMAGE_MODEL,
    concepts: ConceptSource | None = None,
    concept_model: str | None = None,
    region_model: str = DEFAULT_REGION_MODEL,
    precision: str = "float32",
    workers: int | None = None,
    gpus_per_worker: float | None = None,
    batch_size: int | None = None,
    on_progress: Callable[[ExtractionProgress], None] | None = None,
) -> Extraction:
    """Make a dataset in `out` from a folder of photos, or bring the one there up to date.

    Args:
        photos: a folder, which is searched at any depth.
        out: the dataset's folder.
        labels: a table or a dataset with the photos' labels, or `none`. By default, the names of
            the photos' folders are their classes.
        positive, classes, multi_label, columns, tag_separator: as in `import_tables`.
        tags: a table of the photos' tags, or `none`. By default a dataset in `out` keeps its own.
        detector: Ultralytics weights by name or file, `hf:NAME`, or `none`.
        detector_size: the side of the detector's input, in pixels.
        confidence: the lowest confidence of a detection that is kept.
        nms: the overlap above which two boxes count as one object.
        max_objects: the most detections in one photo.
        scene_model: a Places365 checkpoint by name or file, `timm:NAME`, `hf:NAME`, or `none`.
        scene_size: the side of the scene model's input, in pixels.
        extras: what else to keep: any of `imagenet`, `image`, `regions` and `pixels`.
        image_model: the network for `imagenet` and `image`, as `timm:NAME` or `hf:NAME`.
        concepts: phrases to score each photo against: a list, a file, `default` or `none`. By
            default a dataset in `out` keeps its own.
        concept_model: an image-text model. By default `image_model` if it is one, or else SigLIP.
        region_model: the network for `regions`.
        precision: `float32`, or the less exact `bfloat16`, `float16` or `int8`.
        workers: the most worker processes. By default as many as the cluster holds.
        gpus_per_worker: by default 1 if the cluster has any. A fraction shares a GPU.
        batch_size: the photos in a batch. By default 16 on a GPU, and otherwise 1.
        on_progress: called as photos are done. Without it, a notebook shows a bar.

    Raises:
        InputError: a setting, the labels, the tags, the concepts or the weights are wrong.
        PrivtuneError: the weights cannot be downloaded, the cluster offers no worker, a GPU does
            not work, or workers keep dying. Like `KeyboardInterrupt`, it keeps the photos that
            are done.
    """
    out = Path(out)
    _check_worker_options(workers, gpus_per_worker, batch_size)
    if not is_vacant(out) and not (out / CACHE_FILE).is_file():
        raise occupied_error(out)

    extras = {word.strip().lower() for extra in extras for word in extra.split(",")}
    source = labels if isinstance(labels, str | Dataset | None) else table_source(labels, "labels")
    choice = ClassChoice.of(positive, classes, multi_label)
    tag_source = tags if isinstance(tags, str | Frame | None) else table_source(tags, "tags")
    selection = select_photos(
        readable(photos), source, choice, out, Columns(columns), tag_source, tag_separator
    )
    phrases = [] if concepts is None else read_phrases(concepts)
    precision = precision.lower()
    stages = plan_stages(
        detector=detector,
        detector_size=detector_size,
        confidence=confidence,
        nms=nms,
        max_objects=max_objects,
        scene_model=scene_model,
        scene_size=scene_size,
        extras=extras,
        image_model=image_model,
        region_model=region_model,
        precision=precision,
        has_concepts=bool(phrases),
        has_concept_model=bool(concept_model),
    )
    scoring = None
    if concept_model:
        scoring = concept_stage(concept_model, "--concept-model", precision)
    elif phrases and image_model != DEFAULT_IMAGE_MODEL:
        scoring = concept_stage(image_model, "--image-model", precision)

    if gpus_per_worker is None and precision == "int8":
        # Only CPUs compute at this precision.
        gpus_per_worker = 0

    # For an s3:// address, `folder` is a local copy. Otherwise it is `out`.
    with (
        writable(out, "extraction", CACHE_FILE, resumes=True) as (folder, remote),
        locked(folder, "extraction"),
        closing(FeatureCache(folder, remote)) as cache,
        notebook_progress(
            on_progress, extraction_status, if_idle="No photo was computed.", if_stopped="Stopped."
        ) as show,
    ):
        previous = previous_dataset(folder)
        earlier = previous_assignments(folder, previous)
        if concepts is None:
            phrases = _kept_phrases(previous)
        embedded = None
        if phrases:
            scoring = scoring or _usual_concept_stage(previous, precision)
            stages.append(scoring)
            # The phrases come before the photos, so that a faulty one is refused at once.
            must_be_readable = not isinstance(concepts, TrainedPhrases)
            embedded = Concepts.cached(phrases, scoring.weights, cache, must_be_readable)
        elif scoring:
            raise InputError("--concept-model needs --concepts, as in --concepts default.")

        driver = ExtractionDriver(selection, stages, cache, show or (lambda _: None))
        driver.run(workers, gpus_per_worker, batch_size)

        failed = [Skipped(image, reason) for image, reason in driver.failures.items()]
        skipped = sorted(selection.skipped + failed)
        _write_skipped(folder / SKIPPED_FILE, skipped)
        if not driver.digests:
            image, reason = failed[0]
            raise InputError(f"{photos}: no photo could be used. The first is {image}: {reason}.")

        if tags is None:
            selection = replace(
                selection, tags=unnamed_tags(selection.tags, previous, driver.digests)
            )

        name = folder.resolve().name
        dataset = assemble_dataset(
            name,
            selection,
            driver.digests,
            stages,
            cache,
            embedded,
            with_pixels="pixels" in extras,
            earlier=earlier,
        )
        copies = driver.digests.keys() - set(dataset.images)
        skipped = sorted(skipped + [Skipped(image, _COPY) for image in copies])
        _write_skipped(folder / SKIPPED_FILE, skipped)
        replace_dataset(dataset, folder)
    return Extraction(load_dataset(folder), skipped, driver.computed)


def _kept_phrases(previous: Dataset | None) -> list[str]:
    if previous is None or not previous.concepts:
        return []
    log.info(
        "%s: keeps its %s. --concepts FILE replaces them, and --concepts none removes them.",
        previous.name,
        counted(len(previous.concepts), "concept"),
    )
    return list(previous.concepts)


def _usual_concept_stage(previous: Dataset | None, precision: str) -> Stage:
    """Return the stage for concepts whose model is not named: the folder's own, or the default."""
    if previous is None or CONCEPTS not in previous.provenance:
        return concept_stage(DEFAULT_CONCEPT_MODEL, "--concept-model", precision)
    return concept_stage(previous.provenance[CONCEPTS]["model"], "--concept-model", precision)


def _check_worker_options(
    workers: int | None, gpus_per_worker: float | None, batch_size: int | None
) -> None:
    for flag, count in (("--workers", workers), ("--batch-size", batch_size)):
        if count is not None and count < 1:
            raise InputError(f"{flag} {count}: it should be at least 1.")
    if gpus_per_worker and not 0.01 <= gpus_per_worker <= 1:
        raise InputError(f"--gpus-per-worker {gpus_per_worker}: it should be 0, or from 0.01 to 1.")


def _write_skipped(path: Path, skipped: list[Skipped]) -> None:
    with replacing(path) as scratch, scratch.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["image", "reason"])
        writer.writerows([spreadsheet_text(image), reason] for image, reason in skipped)
