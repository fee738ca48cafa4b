"""Warnings about measuring a model on images that it has learnt from."""

import logging
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from privtune.core.files import cache_folder
from privtune.features import Dataset
from privtune.models.inputs.examples import TRAIN, VAL, Examples, Indices
from privtune.search.winner.card import ModelCard
from privtune.search.winner.evaluation.labelled import is_reversed
from privtune.search.winner.sources.training_data import find_training_data

_SAME_LABELS_SHARE = 0.95
_SAME_ENTITIES_SHARE = 0.5

_log = logging.getLogger("privtune")


def splits_of_run(card: ModelCard, training_data: Dataset) -> NDArray[np.int8]:
    """Return the split that each image had for a model. With folds, it is not the dataset's."""
    # A model of format version 1 does not say how many folds there were.
    if card.folds is None or card.folds == 1:
        return training_data.splits
    return Examples.of(training_data).in_fold(card.fold, card.folds).splits


def warn_of_overlap(name: str, card: ModelCard, dataset: Dataset, images: Indices) -> None:
    """Warn if some of `images` trained the model `name`, or chose it, in any dataset."""
    found = find_training_data(card.fingerprint, _on_this_machine(card.data), dataset)
    if found is None:
        _log.info(
            "%s: its dataset, %s, is not here, so any overlap with these images is not checked.",
            *(name, card.dataset),
        )
        return

    training_data = found.dataset
    splits = splits_of_run(card, training_data)
    identities = list(_identities(card, dataset, training_data))
    for split, use in ((TRAIN, "was trained on"), (VAL, "was validated, and so chosen, on")):
        is_used = np.zeros(len(dataset.images), bool)
        for keys, training_keys in identities:
            is_used |= pd.Index(keys).isin(pd.Index(training_keys)[splits == split])
        shared = images[is_used[images]].tolist()
        if shared:
            _log.warning(
                "%s",
                f"{name} {use} {len(shared):,} of these {len(images):,} images, such as "
                f"{dataset.images[shared[0]]!r}. It will do worse on new images than on those.",
            )


def _on_this_machine(data: str | None) -> str | None:
    """Return a card's `data`, unless opening it would download what the user did not ask for."""
    if data is None or data == "demo" or data.startswith("/"):
        return data
    return data if (cache_folder() / "datasets" / data).is_dir() else None


def _identities(
    card: ModelCard, dataset: Dataset, training_data: Dataset
) -> Iterator[tuple[Sequence[str], Sequence[str]]]:
    """Yield each way to know an image again: a key for every image of both datasets."""
    if dataset.digests and training_data.digests:
        yield dataset.digests, training_data.digests
    # A photo that has been scaled or saved again has another digest, but may keep its name.
    if _names_mean_the_same(card, dataset, training_data):
        yield dataset.images, training_data.images


def _names_mean_the_same(card: ModelCard, dataset: Dataset, training_data: Dataset) -> bool:
    """Say whether images of the same name are the same. Any two datasets may have a `1.jpg`.

    They are if nearly all have the same label, or if many have the same entities.
    """
    positions = pd.Index(training_data.images).get_indexer(pd.Index(dataset.images))
    here = np.flatnonzero(positions >= 0)
    there = positions[here]
    if not len(here):
        return False

    same_label = (dataset.labels[here] == training_data.labels[there]) != is_reversed(card, dataset)
    if same_label.mean() >= _SAME_LABELS_SHARE:
        return True

    entities = _entity_hashes(dataset)[here]
    training_entities = _entity_hashes(training_data)[there]
    has_any = entities != 0
    same_entities = entities[has_any] == training_entities[has_any]
    return bool(has_any.any() and same_entities.mean() >= _SAME_ENTITIES_SHARE)


def _entity_hashes(dataset: Dataset) -> NDArray[np.int64]:
    """Return a number for each image that depends only on the names of its detections."""
    of_entity = np.array([hash(name) for name in dataset.entities], np.int64)
    hashes = np.zeros(len(dataset.images), np.int64)
    np.add.at(hashes, dataset.detections.image, of_entity[dataset.detections.entity])
    return hashes
