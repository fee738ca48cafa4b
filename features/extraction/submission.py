"""The function behind `privtune submit extract`."""

import inspect
from pathlib import Path
from typing import TYPE_CHECKING, Any

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features.extraction.api import extract
from privtune.features.extraction.selection import UNLABELLED, select
from privtune.features.importing.columns import Columns
from privtune.features.sources import DATASET_FILES, is_built_in

if TYPE_CHECKING:
    from privtune.cluster.jobs import Job

_MODELS = ("detector", "scene_model", "image_model", "region_model")


def submit_extraction(
    photos: str | Path, *, address: str, out: str | Path, **options: Any
) -> "Job":
    """Start `extract`, with its `options`, on the cluster whose dashboard is at `address`."""
    from privtune.cluster.submission import Submission

    inspect.signature(extract).bind(photos, out=out, **options)
    labels, extras = options.get("labels"), list(options.pop("extras", None) or ())
    given = {name: str(options[name]).rpartition(":") for name in _MODELS if name in options}
    files = {name: (kind + colon, path) for name, (kind, colon, path) in given.items()}
    files = {name: parts for name, parts in files.items() if Path(parts[1]).exists()}
    if labels not in (None, UNLABELLED) and not is_built_in(str(labels)):
        files["labels"] = "", str(labels)
    columns = Columns(options.pop("columns", None))
    options |= {f"{name}_column": header for name, header in columns.named.items()}
    if Path(photos).is_dir() and (labels is None or Path(labels).exists()):
        select(Path(photos), labels, options.get("positive"), Path(out), columns)

    job = Submission(address, [photos, *(path for _, path in files.values())])
    for name, (prefix, path) in files.items():
        # The dataset names its weights, so a path that lasts is better than a copy in the job.
        lasting = name != "labels" and job.has(path)
        only = DATASET_FILES if name == "labels" else ()
        options[name] = prefix + (
            str(Path(path).absolute()) if lasting else job.reach(path, name, only)
        )
    if "pixels" not in ",".join(extras).lower():
        there = job.reach(photos, "photos")
    elif job.has(photos) and not s3_address(photos):
        there = str(Path(photos).absolute())
    else:
        raise InputError(f"{photos}: --with pixels needs the photos at a path that every node has.")
    return job.start(
        f"extract {Path(photos).name}", ["extract", there], out, options | {"with": extras}
    )
