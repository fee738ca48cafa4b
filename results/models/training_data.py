"""Finding the dataset that a model was trained on."""

import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from privtune.core.errors import InputError
from privtune.dataset.store import stated_fingerprint
from privtune.features import Dataset, open_dataset
from privtune.features.opening import lasting_name

_MAX_DEPTH_IN_PROJECT = 16
"""How many folders deep a dataset may lie in a project and still be found after a move."""


class FoundData(NamedTuple):
    dataset: Dataset
    name: str | None
    """The name or path under which it can be found again. A dataset in memory may have none."""


def still_there(name: str | None) -> str | None:
    """Return a model card's `data`, unless that is a folder which is gone or out of reach."""
    if name is None or not name.startswith("/"):
        return name
    # `Path.exists` would raise an error for a path in another user's private folder.
    return name if os.path.exists(name) else None  # noqa: PTH110


def current_data_path(noted: str | None, fingerprint: str, model_folder: Path) -> str | None:
    """Return a model card's `data`, or its new path if it has moved together with the model.

    Each ending of the noted path is tried below each folder that holds the model. For example,
    the model `/new/runs/auto/model` finds `/old/data/mine` at `/new/data/mine`.
    """
    if noted is None or still_there(noted):
        return noted

    names = Path(noted).parts[1:][-_MAX_DEPTH_IN_PROJECT:]
    model_folder = model_folder.resolve()
    for project in (model_folder, *model_folder.parents):
        for start in range(len(names)):
            candidate = project.joinpath(*names[start:])
            if stated_fingerprint(candidate) == fingerprint:
                return str(candidate)
    return noted


def find_training_data(
    fingerprint: str, noted: str | None, offered: str | Path | Dataset | None
) -> FoundData | None:
    """Return the dataset with a fingerprint, or None if it is neither of the two that are named.

    Args:
        noted: a model card's `data`.
        offered: what the user gave, which may be any other dataset, or photos.
    """
    noted = still_there(noted)
    for source in (offered, noted):
        if source is None:
            continue
        with suppress(InputError):
            dataset = open_dataset(source)
            if dataset.fingerprint == fingerprint:
                return FoundData(dataset, lasting_name(source) or noted)
    return None
