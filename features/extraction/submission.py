"""The function behind `privtune submit extract`."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features.extraction.api import extract
from privtune.features.extraction.selection import UNLABELLED, select_photos
from privtune.features.importing.columns import Columns
from privtune.features.sources import DATASET_FILES, is_built_in

if TYPE_CHECKING:
    from privtune.cluster.jobs import Job

_MODEL_OPTIONS = ("detector", "scene_model", "image_model", "region_model")


def submit_extraction(
    photos: str | Path, *, address: str, out: str | Path, **options: Any
) -> "Job":
    """Start `extract`, with its `options`, on the cluster whose dashboard is at `address`."""
    from privtune.cluster.submission import Submission

    # What can be checked on this machine is checked here, before a job starts and fails.
    inspect.signature(extract).bind(photos, out=out, **options)
    labels = options.get("labels")
    extras = list(options.pop("extras", None) or ())
    columns = Columns(options.pop("columns", None))
    options |= {f"{name}_column": header for name, header in columns.named.items()}
    if Path(photos).is_dir() and (labels is None or Path(labels).exists()):
        select_photos(Path(photos), labels, options.get("positive"), Path(out), columns)

    local_weights = _local_weights(options)
    paths = [photos, *(path for _, path in local_weights.values())]
    labels_are_a_path = labels not in (None, UNLABELLED) and not is_built_in(str(labels))
    if labels_are_a_path:
        paths.append(str(labels))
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
        if option in options:
            library, colon, path = str(options[option]).rpartition(":")
            if Path(path).exists():
                local[option] = (library + colon, path)
    return local
