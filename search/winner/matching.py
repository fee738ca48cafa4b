"""Whether a dataset's features are the ones that a model was trained on."""

import dataclasses
import logging
from collections.abc import Iterator

import numpy as np

from privtune.core.errors import InputError
from privtune.features import Dataset
from privtune.features.dataset import SCENES
from privtune.features.extraction.stages import OBJECTS
from privtune.models.inputs.examples import Examples
from privtune.search.winner.card import Card

MOST_UNKNOWN = 0.1
"""The share of detections that may be of entities which the training data does not know."""


def matched(card: Card, dataset: Dataset) -> Examples:
    """Return the examples for a model, with the scenes in its order."""
    for cause in _mismatches(card, dataset):
        raise InputError(f"{dataset.name}: does not match the model: {cause}.")
    examples = Examples.of(dataset, card.widths)
    if SCENES in card.widths and set(dataset.scenes) == set(card.scenes):
        position = {name: at for at, name in enumerate(dataset.scenes)}
        scenes = np.take(examples.vectors[SCENES], [position[n] for n in card.scenes], axis=1)
        examples = dataclasses.replace(examples, vectors={**examples.vectors, SCENES: scenes})
    return examples


def _mismatches(card: Card, dataset: Dataset) -> Iterator[str]:
    if card.synthetic != dataset.synthetic:
        ours, theirs = ("synthetic", "real") if card.synthetic else ("real", "synthetic")
        yield f"that was trained on {ours} data, and this is {theirs}"
    has = {
        "entities": bool(dataset.entities),
        "confidences": dataset.detections.confidence is not None,
        "pixels": dataset.photos is not None and not dataset.photos.missing(),
    }
    for name in card.inputs:
        if not has.get(name, name in dataset.vectors):
            yield f"it has no {name}, which the model reads"
    for stage in [OBJECTS] * ("entities" in card.inputs) + list(card.widths):
        yield from _other_settings(stage, card.provenance.get(stage), dataset.provenance.get(stage))
    for name, width in card.widths.items():
        if dataset.vectors[name].width != width:
            yield f"its {name} have {dataset.vectors[name].width} values, not {width}"
    # The published files and the scene model's own list spell the same scenes differently.
    published = "fetch" in (card.provenance.get("source"), dataset.provenance.get("source"))
    if SCENES in card.widths and not published:
        for name in sorted(set(card.scenes) - set(dataset.scenes)):
            yield f"it has no scene {name!r}"
    if "entities" in card.inputs:
        yield from _unknown_entities(card, dataset)


def _other_settings(stage: str, ours: object, theirs: object) -> Iterator[str]:
    if not (isinstance(ours, dict) and isinstance(theirs, dict)):
        return
    if ours["weights"] != theirs["weights"]:
        yield f"its {stage} are from {theirs['model']}, not the weights of {ours['model']}"
    for name in sorted(ours.keys() - {"model"}):
        if ours[name] != theirs.get(name):
            yield f"its {stage} were extracted with {name} {theirs.get(name)}, not {ours[name]}"


def _unknown_entities(card: Card, dataset: Dataset) -> Iterator[str]:
    found, known = dataset.detections.entity, set(card.entities)
    counts = np.bincount(found, minlength=len(dataset.entities))
    counts *= np.array([name not in known for name in dataset.entities])
    if unknown := counts.sum():
        cause = (
            f"{unknown:,} of its {len(found):,} detections are of entities that {card.dataset} "
            f"does not have, such as {dataset.entities[int(counts.argmax())]!r}"
        )
        if unknown > MOST_UNKNOWN * len(found):
            yield cause
        logging.getLogger("privtune").warning("%s: %s. They play no part.", dataset.name, cause)
