"""The function behind `privtune submit extract`."""

import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features.extraction.concepts.phrases import (
    ConceptSource,
    names_a_file,
    phrases_as_text,
    read_phrases,
)
from privtune.features.extraction.photo_tags import NO_TAGS
from privtune.features.extraction.selection import UNLABELLED, select_photos
from privtune.features.extraction.stages import DEFAULT_IMAGE_MODEL, DEFAULT_REGION_MODEL
from privtune.features.importing.class_choice import ClassChoice, ClassNames, classes_as_text
from privtune.features.importing.tabular.columns import Columns
from privtune.features.opening import DATASET_FILES, is_built_in

if TYPE_CHECKING:
    from privtune.cluster.jobs import Job

_MODEL_OPTIONS = ("detector", "scene_model", "image_model", "concept_model", "region_model")


def submit_extraction(
    photos: str | Path,
    *,
    address: str,
    out: str | Path,
    labels: str | Path | None = None,
    positive: str | float | None = None,
    classes: ClassNames | None = None,
    multi_label: bool = False,
    columns: Mapping[str, str | None] | None = None,
    tags: str | Path | None = None,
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
) -> "Job":
    """Start `extract` on a cluster.

    Args:
        address: that of the cluster's dashboard, such as `http://HEAD:8265`.
        out: the dataset's folder. A relative one is on the cluster's head.
        photos, labels, positive, classes, multi_label, columns, tags, tag_separator, detector,
        detector_size, confidence, nms, max_objects, scene_model, scene_size, extras, image_model,
        concepts, concept_model, region_model, precision, workers, gpus_per_worker, batch_size: as
        in `extract`, but a table must be a file.
    """
    # At this point the local variables are exactly the arguments.
    options = dict(locals())
    for name in ("photos", "address", "out", "extras", "columns"):
        del options[name]

    from privtune.cluster.submission import Submission

    # What can be checked on this machine is checked here, before a job starts and fails.
    choice = ClassChoice.of(positive, classes, multi_label)
    options["positive"] = None if positive is None else choice.positive
    options["classes"] = classes_as_text(choice.classes) or None
    tags_are_a_path = tags not in (None, NO_TAGS)
    extras = list(extras or ())
    table_columns = Columns(columns)
    options |= {f"{name}_column": header for name, header in table_columns.named.items()}
    tags_are_here = not tags_are_a_path or Path(str(tags)).exists()
    if Path(photos).is_dir() and (labels is None or Path(labels).exists()) and tags_are_here:
        select_photos(Path(photos), labels, choice, Path(out), table_columns, tags, tag_separator)

    # A list that can be read here is sent as its phrases. Any other file must be on the head.
    is_list = concepts is not None and not isinstance(concepts, str | os.PathLike)
    is_file = names_a_file(concepts)
    phrases = None
    if concepts is not None and (is_list or (is_file and Path(str(concepts)).exists())):
        phrases = read_phrases(concepts)

    local_weights = _local_weights(options)
    paths = [photos, *(path for _, path in local_weights.values())]
    labels_are_a_path = labels not in (None, UNLABELLED) and not is_built_in(str(labels))
    if labels_are_a_path:
        paths.append(str(labels))
    if tags_are_a_path:
        paths.append(str(tags))
    if is_file:
        paths.append(str(concepts))
    submission = Submission(address, paths)

    for option, (prefix, path) in local_weights.items():
        # The dataset records where its weights are, and a copy inside the job does not last. So
        # the head's own file is preferred.
        if submission.has(path):
            options[option] = prefix + str(Path(path).absolute())
        else:
            options[option] = prefix + submission.reach(path, option)
    if labels_are_a_path:
        options["labels"] = submission.reach(str(labels), "labels", DATASET_FILES)
    if tags_are_a_path:
        options["tags"] = submission.reach(str(tags), "tags")
    if phrases:
        options["concepts"] = submission.add("concepts.txt", phrases_as_text(phrases).encode())
    elif is_file:
        options["concepts"] = submission.reach(str(concepts), "concepts")

    wants_pixels = any("pixels" in extra.lower() for extra in extras)
    if not wants_pixels:
        photos_in_job = submission.reach(photos, "photos")
    elif submission.has(photos) and not s3_address(photos):
        photos_in_job = str(Path(photos).absolute())
    else:
        raise InputError(f"{photos}: --with pixels needs the photos at a path that every node has.")

    name = f"extract {Path(photos).name}"
    return submission.start(name, ["extract", photos_in_job], out, options | {"with": extras})


def _local_weights(options: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """Return the options that name weights on this machine, each as a prefix and a path.

    For example, `timm:models/resnet` gives `("timm:", "models/resnet")`.
    """
    local = {}
    for option in _MODEL_OPTIONS:
        if options.get(option):
            library, colon, path = str(options[option]).rpartition(":")
            if Path(path).exists():
                local[option] = (library + colon, path)
    return local
