"""Whether a dataset's features are the ones that a model was trained on."""

import dataclasses
import logging
from collections.abc import Iterator

import numpy as np

from privtune.core.errors import InputError
from privtune.dataset.dataset import ENTITIES, Dataset, Detections
from privtune.dataset.sources.base import MismatchError
from privtune.dataset.sources.vectors import check_width
from privtune.features.extraction.stages import OBJECTS, REGIONS
from privtune.inference.card import ModelCard
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.instances import MAX_OBJECTS

MAX_UNKNOWN_SHARE = 0.1
"""The share of detections that may be of entities which the training data does not have."""

_log = logging.getLogger("privtune")


def matching_examples(
    card: ModelCard, dataset: Dataset, *, max_unknown_share: float = MAX_UNKNOWN_SHARE
) -> Examples:
    """Return a dataset's examples for a model, with each source as the model has it.

    Args:
        max_unknown_share: the largest share of detections that may be of entities which the
            training data does not have. Up to it, a warning gives the share. With 1, it is
            enough that some are known.

    Raises:
        InputError: the dataset's features are not those that the model was trained on.
    """
    try:
        if cause := next(_mismatches(card, dataset), None):
            raise MismatchError(cause)
        for source in card.sources:
            dataset = source.matched(dataset, card.trained(source.name))
        if REGIONS in card.widths:
            check_width(REGIONS, dataset, card.widths[REGIONS])
        if ENTITIES in card.inputs:
            dataset = _without_unknown_entities(card, dataset, max_unknown_share)
    except MismatchError as error:
        raise InputError(f"{dataset.name}: does not match the model: {error}.") from None
    threshold = card.encoder.get("min_confidence")
    return Examples.of(dataset, card.widths, keeps_every_region=True).above(threshold)


def _mismatches(card: ModelCard, dataset: Dataset) -> Iterator[str]:
    """Yield what a dataset lacks, and how it was made otherwise than the training data."""
    if card.synthetic and not dataset.synthetic:
        yield "that was trained on synthetic data, and this is real"
    if dataset.synthetic and not card.synthetic:
        yield "that was trained on real data, and this is synthetic"

    for source in card.sources:
        if not source.is_in(dataset):
            remedy = source.remedy or f"Use {source.command}"
            yield f"it has no {source.name}, which the model reads. {remedy}"
    if "confidences" in card.inputs and dataset.detections.confidence is None:
        yield "it has no confidences, which the model reads"
    if "pixels" in card.inputs and (dataset.photos is None or dataset.photos.missing()):
        yield "it has no pixels, which the model reads"
    if REGIONS in card.inputs and REGIONS not in dataset.vectors:
        yield "it has no regions, which the model reads"

    yield from _graph_mismatches(card, dataset)

    stages = [OBJECTS, *card.widths] if ENTITIES in card.inputs else list(card.widths)
    for stage in stages:
        trained, given = card.provenance.get(stage), dataset.provenance.get(stage)
        threshold = card.encoder.get("min_confidence") if stage == OBJECTS else None
        yield from _setting_mismatches(stage, trained, given, threshold)


def _graph_mismatches(card: ModelCard, dataset: Dataset) -> Iterator[str]:
    """Yield what a dataset lacks for a model of each photo's own objects."""
    if card.config.get("nodes") != "instances" or "reads" not in card.encoder:
        return
    relations = dataset.relations
    present = {
        "boxes": dataset.detections.box,
        "sizes": dataset.sizes,
        "relations": relations,
        "relation_weights": relations and relations.weight,
        "relation_kinds": relations and relations.kind,
    }
    for name in card.encoder["reads"]:
        if present.get(name, True) is None:
            what = "sizes of its photos" if name == "sizes" else name.replace("_", " ")
            yield f"it has no {what}, which the model reads"
    objects = np.bincount(dataset.detections.image, minlength=1)
    if objects.max() > MAX_OBJECTS:
        image = dataset.images[int(objects.argmax())]
        yield f"{image!r} has {objects.max():,} objects, and a graph can have {MAX_OBJECTS:,}"


def _setting_mismatches(
    stage: str, trained: object, given: object, min_confidence: float | None
) -> Iterator[str]:
    """Compare how one stage was extracted. Data that was not extracted has no settings."""
    if not (isinstance(trained, dict) and isinstance(given, dict)):
        return
    if trained["weights"] != given["weights"]:
        yield f"its {stage} are from {given['model']}, not the weights of {trained['model']}"

    # The same weights may go by another name or path, so `model` is not compared.
    compared = trained.keys() - {"model"}
    # A model with a threshold of its own takes any extraction that goes at least as low.
    if min_confidence is not None and given.get("confidence", 1) <= min_confidence:
        compared.discard("confidence")
    for name in sorted(compared):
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
        raise MismatchError(cause)
    _log.warning("%s: %s. They play no part.", dataset.name, cause)

    if "relations" in card.inputs:
        # Relations refer to detections by position, so the model's encoder leaves these out.
        return dataset
    columns = vars(dataset.detections).values()
    kept = (None if column is None else column[~is_unknown[detections]] for column in columns)
    return dataclasses.replace(dataset, detections=Detections.ordered(*kept))
