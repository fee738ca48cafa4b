"""Whether a dataset's features are the ones that a model was trained on."""

import dataclasses
import logging
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from privtune.core.errors import InputError
from privtune.dataset.dataset import CONCEPTS, SCENES, Detections
from privtune.dataset.spelling import clean_name, scene_key
from privtune.features import Dataset
from privtune.features.extraction.stages import OBJECTS
from privtune.inference.card import TAGS, ModelCard
from privtune.models.inputs.examples import Examples, Floats

MAX_UNKNOWN_SHARE = 0.1
"""The share of detections that may be of entities which the training data does not have."""
_NAMES_SHOWN = 5
_REMEDIES = {
    TAGS: ". Give a table of them with --tags FILE",
    CONCEPTS: ". Extract its photos with --concepts FILE, or give the photos themselves",
}

_log = logging.getLogger("privtune")


def matching_examples(
    card: ModelCard, dataset: Dataset, *, max_unknown_share: float = MAX_UNKNOWN_SHARE
) -> Examples:
    """Return a dataset's examples for a model, with the scenes and concepts in its order.

    Args:
        max_unknown_share: the largest share of detections that may be of entities which the
            training data does not have. Up to it, a warning gives the share. With 1, it is
            enough that some are known.

    Raises:
        InputError: the dataset's features are not those that the model was trained on.
    """
    cause = next(_mismatches(card, dataset), None)
    if cause:
        raise InputError(f"{dataset.name}: does not match the model: {cause}.")
    dataset = with_entities_as_the_model_spells(card, dataset)
    if "entities" in card.inputs:
        dataset = _without_unknown_entities(card, dataset, max_unknown_share)

    examples = Examples.of(dataset, card.widths)
    vectors = dict(examples.vectors)
    if SCENES in card.widths:
        scenes = _scenes_as_the_model_spells(card, dataset)
        vectors[SCENES] = _in_order(vectors[SCENES], scenes, card.scenes)
    if CONCEPTS in card.widths:
        vectors[CONCEPTS] = _in_order(vectors[CONCEPTS], dataset.concepts, card.concepts)
    return dataclasses.replace(examples, vectors=vectors)


def with_entities_as_the_model_spells(card: ModelCard, dataset: Dataset) -> Dataset:
    """Respell the entities. A stored name can have a no-break space, which an import replaces."""
    entities = as_the_model_spells(dataset.entities, card.entities, clean_name)
    if entities == list(dataset.entities):
        return dataset
    return dataclasses.replace(dataset, entities=entities)


def as_the_model_spells(
    names: Sequence[str], known: Sequence[str], key: Callable[[str], str]
) -> list[str]:
    """Replace each unknown name by a `known` one with the same `key` that `names` lack."""
    known_names = set(known)
    unused = {key(name): name for name in sorted(known_names.difference(names))}
    return [name if name in known_names else unused.pop(key(name), name) for name in names]


def _scenes_as_the_model_spells(card: ModelCard, dataset: Dataset) -> list[str]:
    """The same weights give the same columns, even if an older extraction only numbered them."""
    trained, given = card.provenance.get(SCENES), dataset.provenance.get(SCENES)
    # An import notes the name of a table here.
    if (
        isinstance(trained, dict)
        and isinstance(given, dict)
        and trained["weights"] == given["weights"]
    ):
        return list(card.scenes)
    return as_the_model_spells(dataset.scenes, card.scenes, scene_key)


def _in_order(matrix: Floats, names: Sequence[str], wanted: Sequence[str]) -> Floats:
    """Return the `wanted` columns of a matrix whose columns have these `names`."""
    if list(names) == list(wanted):
        return matrix
    column_of = {name: column for column, name in enumerate(names)}
    return np.take(matrix, [column_of[name] for name in wanted], axis=1)


def _mismatches(card: ModelCard, dataset: Dataset) -> Iterator[str]:
    """Yield the ways in which a dataset differs from the training data.

    Take only the first, because each check relies on those before it having passed.
    """
    if card.synthetic and not dataset.synthetic:
        yield "that was trained on synthetic data, and this is real"
    if dataset.synthetic and not card.synthetic:
        yield "that was trained on real data, and this is synthetic"

    for name in card.inputs:
        if not _has_input(dataset, name):
            yield f"it has no {name}, which the model reads{_REMEDIES.get(name, '')}"

    reads_entities = "entities" in card.inputs
    stages = [OBJECTS, *card.widths] if reads_entities else list(card.widths)
    for stage in stages:
        yield from _setting_mismatches(
            stage, card.provenance.get(stage), dataset.provenance.get(stage)
        )

    for name, width in card.widths.items():
        # Concepts are found by name, so a dataset may have more of them.
        if name != CONCEPTS and dataset.vectors[name].width != width:
            yield f"its {name} have {dataset.vectors[name].width} values, not {width}"

    scored = set(dataset.concepts)
    if missing := [name for name in card.concepts if name not in scored]:
        names = ", ".join(map(repr, missing[:_NAMES_SHOWN]))
        others = f" or {len(missing) - _NAMES_SHOWN:,} more" if missing[_NAMES_SHOWN:] else ""
        yield f"it has no concept {names}{others}. The model's list is `concepts` in its model.json"

    if SCENES in card.widths:
        scenes = _scenes_as_the_model_spells(card, dataset)
        for name in sorted(set(card.scenes) - set(scenes)):
            unknown = min(set(scenes) - set(card.scenes), default="")
            yield f"it has no scene {name!r}, and the model has no {unknown!r}"


def _has_input(dataset: Dataset, name: str) -> bool:
    if name == "entities":
        return bool(dataset.entities)
    if name == TAGS:
        return dataset.tagging is not None
    if name == "confidences":
        return dataset.detections.confidence is not None
    if name == "pixels":
        return dataset.photos is not None and not dataset.photos.missing()
    return name in dataset.vectors


def _setting_mismatches(stage: str, trained: object, given: object) -> Iterator[str]:
    """Compare how one stage was extracted. Data that was not extracted has no settings."""
    if not (isinstance(trained, dict) and isinstance(given, dict)):
        return
    if trained["weights"] != given["weights"]:
        yield f"its {stage} are from {given['model']}, not the weights of {trained['model']}"

    # The same weights may go by another name or path, so `model` is not compared.
    for name in sorted(trained.keys() - {"model"}):
        if trained[name] != given.get(name):
            yield f"its {stage} were extracted with {name} {given.get(name)}, not {trained[name]}"


def _without_unknown_entities(card: ModelCard, dataset: Dataset, max_share: float) -> Dataset:
    """Leave out the detections of unknown entities, or refuse a dataset that has too many.

    A model that takes an image's surest entities would otherwise give them a place.
    """
    known = set(card.entities)
    is_unknown = np.array([name not in known for name in dataset.entities])
    detections = dataset.detections.entity
    counts = np.bincount(detections, minlength=len(dataset.entities))
    unknown_counts = np.where(is_unknown, counts, 0)
    unknown_total = unknown_counts.sum()
    if not unknown_total:
        return dataset

    most_common = dataset.entities[int(unknown_counts.argmax())]
    share = unknown_total / len(detections)
    cause = (
        f"{unknown_total:,} of its {len(detections):,} detections ({share:.1%}) are of entities "
        f"that {card.dataset} does not have, such as {most_common!r}"
    )
    if share > max_share or share == 1:
        raise InputError(f"{dataset.name}: does not match the model: {cause}.")
    _log.warning("%s: %s. They play no part.", dataset.name, cause)

    columns = vars(dataset.detections).values()
    kept = (None if column is None else column[~is_unknown[detections]] for column in columns)
    return dataclasses.replace(dataset, detections=Detections.ordered(*kept))
