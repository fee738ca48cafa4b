"""Completing a model of format 1 or 2 from its search and its dataset, as it is opened."""

import dataclasses
from contextlib import suppress
from pathlib import Path

from privtune.core.errors import InputError
from privtune.core.files import cache_folder
from privtune.features import Dataset
from privtune.inference.card import SEEN_FILE, ModelCard
from privtune.inference.model import FittedModel
from privtune.inference.seen import SeenImages
from privtune.results.models.search_data import SearchData
from privtune.results.models.training_data import find_training_data
from privtune.results.store.folder import SearchFolder


def upgraded_model(
    model: FittedModel, search: SearchFolder | None, data: str | Path | Dataset | None
) -> FittedModel:
    """Give a model the number of its folds and the digests of its images, if they can be found.

    Args:
        search: the search around the model, if any.
        data: what may be its training data.
    """
    card, files = model.card, dict(model.files)
    if card.folds is None and search:
        card = dataclasses.replace(card, folds=search.manifest().folds)
    if SEEN_FILE not in files and (seen := _seen_images(card, search, data)):
        files[SEEN_FILE] = seen
    return dataclasses.replace(model, card=card, files=files)


def _seen_images(
    card: ModelCard, search: SearchFolder | None, data: str | Path | Dataset | None
) -> bytes | None:
    if search and search.dataset_file.exists():
        with suppress(InputError):
            return SearchData(search).described[1]
    found = find_training_data(card.fingerprint, _on_this_machine(card.data), data)
    return SeenImages.of(found.dataset).to_bytes() if found else None


def _on_this_machine(data: str | None) -> str | None:
    """Return a card's `data`, unless opening it would download what the user did not ask for."""
    if data is None or data == "demo" or data.startswith("/"):
        return data
    return data if (cache_folder() / "datasets" / data).is_dir() else None
