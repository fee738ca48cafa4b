"""Warnings about single images that lack what a model reads. `matching` judges whole datasets."""

import logging
from collections.abc import Collection, Iterator

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.dataset import ENTITIES, SCENES
from privtune.dataset.sources import SOURCES
from privtune.features import Dataset
from privtune.inference.card import GRAPH_INPUTS, ModelCard

_NAMES_SHOWN = 3

_log = logging.getLogger("privtune")


def warn_about_blank_images(card: ModelCard, dataset: Dataset) -> None:
    """Give one warning for each thing that some images lack, with their count and a few names.

    The dataset must match the model.
    """
    respelled = SOURCES[ENTITIES].matched(dataset, card.trained(ENTITIES))
    for lack, is_lacking, consequence in _lacks(card, respelled):
        images = np.flatnonzero(is_lacking)
        if not len(images):
            continue
        names = ", ".join(repr(dataset.images[image]) for image in images[:_NAMES_SHOWN])
        others = f" and {len(images) - _NAMES_SHOWN:,} more" if len(images) > _NAMES_SHOWN else ""
        verb = "has" if len(images) == 1 else "have"
        count = f"{len(images):,} of its {len(dataset.images):,} images {verb}"
        _log.warning("%s: %s %s: %s%s. %s", dataset.name, count, lack, names, others, consequence)


def _lacks(card: ModelCard, dataset: Dataset) -> Iterator[tuple[str, NDArray[np.bool_], str]]:
    """Yield what may be lacking, which images lack it, and what that means for their answers."""
    if "entities" in card.inputs:
        # With `top_entities`, a model uses only some of the entities of its training data.
        used = card.names_read(ENTITIES)
        has_any = _has_one_of(dataset, dataset.entities)
        has_known = _has_one_of(dataset, card.entities)
        has_used = _has_one_of(dataset, used)

        has_other_inputs = bool(set(card.inputs) - {"entities", "confidences", *GRAPH_INPUTS})
        consequence = "The model answers as it does for an empty image."
        if has_other_inputs:
            consequence = "The model answers from its other inputs alone."
        yield "no detected entity", ~has_any, consequence
        yield f"only entities that {card.dataset} does not have", has_any & ~has_known, consequence
        yield "none of the entities that the model uses", has_known & ~has_used, consequence

    # A whole dataset without confidences or scenes is refused. Tables that lack them for some
    # images have usually been filled with zeros.
    consequence = "The model takes those zeros for real values."
    if "confidences" in card.inputs:
        detections = dataset.detections
        assert detections.confidence is not None, "`matching_examples` refuses such a dataset"
        has_confidence = _images_of(dataset, detections.confidence > 0)
        has_any = _has_one_of(dataset, dataset.entities)
        yield "no confidence above 0", has_any & ~has_confidence, consequence
    if SCENES in card.inputs:
        has_scene = [block.any(axis=1) for block in dataset.vectors[SCENES].blocks()]
        yield "0 for every scene", ~np.concatenate(has_scene), consequence


def _has_one_of(dataset: Dataset, entities: Collection[str]) -> NDArray[np.bool_]:
    wanted = set(entities)
    is_wanted = np.array([name in wanted for name in dataset.entities])
    return _images_of(dataset, is_wanted[dataset.detections.entity])


def _images_of(dataset: Dataset, is_chosen: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Return, for each image, whether it holds one of the chosen detections."""
    images = dataset.detections.image[is_chosen]
    return np.bincount(images, minlength=len(dataset.images)) > 0
