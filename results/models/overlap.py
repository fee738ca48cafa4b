"""The images that a model has learnt from, on which it must not be measured."""

import dataclasses
import logging
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.core.files import cache_folder
from privtune.features import Dataset
from privtune.inference.card import SEEN_FILE
from privtune.inference.model import FittedModel
from privtune.inference.seen import SeenImages
from privtune.results.models.references import ModelReference
from privtune.results.models.search_data import SearchData
from privtune.results.models.training_data import find_training_data

_log = logging.getLogger("privtune")


def with_seen_images(
    reference: ModelReference, model: FittedModel, data: str | Path | Dataset | None
) -> FittedModel:
    """Give a model of format 1 or 2 the digests of its images, if its search or dataset has them.

    Args:
        data: what may be its training data.
    """
    if SEEN_FILE in model.files:
        return model

    card, search = model.card, reference.search
    seen = None
    if found := find_training_data(card.fingerprint, _on_this_machine(card.data), data):
        seen = SeenImages.of(found.dataset).to_bytes()
    elif search and search.dataset_file.exists():
        with suppress(InputError):
            _, seen = SearchData(search).described
    if seen is None:
        return model
    return dataclasses.replace(model, files={**model.files, SEEN_FILE: seen})


def seen_among(
    reference: ModelReference, model: FittedModel, dataset: Dataset, labels: NDArray[np.int8]
) -> NDArray[np.bool_]:
    """Return whether each image of a dataset has trained or validated a model."""
    if seen := with_seen_images(reference, model, dataset).seen:
        return seen.among(dataset, labels)
    _log.warning(
        "%s: is too old to list the images that it has seen, and its dataset, %s, is not found. "
        "So no image is left out. `privtune export` with --data adds the list.",
        *(reference, model.card.dataset),
    )
    return np.zeros(len(labels), bool)


def _on_this_machine(data: str | None) -> str | None:
    """Return a card's `data`, unless opening it would download what the user did not ask for."""
    if data is None or data == "demo" or data.startswith("/"):
        return data
    return data if (cache_folder() / "datasets" / data).is_dir() else None
