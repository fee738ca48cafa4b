"""From a `FittedModel` to the checked content of model.onnx."""

import logging
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from onnx import TensorProto

from privtune.core.errors import InputError
from privtune.dataset.dataset import Dataset
from privtune.dataset.sources import VectorSource
from privtune.dataset.target import ManyClasses, TwoClasses
from privtune.inference.card import ModelCard
from privtune.inference.model import FittedModel
from privtune.inference.onnx.check import largest_difference, made_up_dataset
from privtune.inference.onnx.encoders import PADDING, encoded_rows, parts_of
from privtune.inference.onnx.graph import IMAGES, Graph, Shape, Value
from privtune.inference.onnx.networks import logits_of
from privtune.inference.unsure import UNSURE
from privtune.models.inputs.fused import ObjectTagEncoder

FAMILIES = ("logistic", "gmmf", "svm", "mlp", "ga-mlp")
TOLERANCE = 1e-4

_log = logging.getLogger("privtune")


def checked_onnx(model: FittedModel, training_data: Dataset | None) -> bytes:
    """Return the model as an ONNX file, once that has given the probabilities of `predict`.

    Args:
        training_data: the images to check on. Without them, images are made up.

    Raises:
        InputError: the model has no ONNX form, or the file gives other probabilities.
    """
    _check_convertible(model)
    content = _converted(model)

    card = model.card
    dataset = made_up_dataset(model) if training_data is None else training_data
    images = f"the {len(dataset.images):,} images of {card.dataset}"
    if training_data is None:
        images = f"{len(dataset.images):,} made-up images, since {card.dataset} is not at hand"

    difference = largest_difference(content, model, dataset)
    if not difference <= TOLERANCE:
        raise InputError(
            f"--onnx: the probabilities of {card.configuration} in ONNX differ from those of "
            f"`predict` by {difference:.2g} on {images}. {_own_encodings(card)}Nothing is written. "
            "Leave out --onnx, or export another model."
        )
    _log.info("ONNX and `predict` differ by at most %.1g on %s.", difference, images)
    return content


def _check_convertible(model: FittedModel) -> None:
    family = model.card.config["model"]
    remedy = "Leave out --onnx, or export another row of the search's summary as OUT@N."
    if family not in FAMILIES:
        raise InputError(
            f"--onnx: the family {family} has no ONNX form. These have: {', '.join(FAMILIES)}. "
            f"{remedy}"
        )
    if any(isinstance(part, ObjectTagEncoder) for part in parts_of(model.network.encoder)):
        raise InputError(
            f"--onnx: {family} with `input: concat` ranks each image's entities, which has no ONNX "
            f"form. {remedy}"
        )


def _own_encodings(card: ModelCard) -> str:
    """Return a sentence for each source that encodes its values in another way than the graph."""
    return "".join(
        f"The source {source.name} has an `encode` of its own, which ONNX cannot run. "
        for source in card.sources
        if isinstance(source, VectorSource) and type(source).encode is not VectorSource.encode
    )


def _converted(model: FittedModel) -> bytes:
    card, (config, encoder, module) = model.card, model.network
    graph = Graph()
    rows = encoded_rows(graph, encoder, config.confidence_threshold)
    _add_outputs(graph, logits_of(graph, module, rows, encoder, card.target), card)
    return graph.to_bytes(_metadata(card))


def _add_outputs(graph: Graph, logits: Value, card: ModelCard) -> None:
    """Add `probability` and `label`, which follow from the logits as `Target` says."""
    target = card.target
    if isinstance(target, ManyClasses):
        probability = graph.add("Softmax", logits, axis=1)
        shifted = graph.add("Sub", logits, np.asarray(card.cut, float))
        decision = graph.add("ArgMax", shifted, axis=1, keepdims=0)
        names = list(target.classes)
    elif isinstance(target, TwoClasses):
        negative, positive = (graph.add("Gather", logits, at, axis=1) for at in (0, 1))
        margin = graph.add("Sub", positive, negative)
        probability = graph.add("Sigmoid", margin)
        decision = graph.add("Where", _is_above(graph, margin, card.cut), 1, 0)
        names = list(target.classes)
    else:
        probability = graph.add("Sigmoid", logits)
        positions = np.arange(1, target.outputs + 1)
        decision = graph.add("Where", _is_above(graph, logits, card.cut), positions, 0)
        names = [PADDING, *target.classes]

    # ONNX Runtime approximates the sigmoid, which could leave the range by a rounding error.
    probability = graph.add("Clip", probability, 0.0, 1.0)
    if card.unsure_range:
        deciding = probability
        if target.shape:
            deciding = graph.add("ReduceMax", probability, [1], keepdims=0)
        low, high = card.unsure_range
        is_sure = graph.add(
            "Or", graph.add("Less", deciding, float(low)), _is_above(graph, deciding, high)
        )
        decision = graph.add("Where", is_sure, decision, len(names))
        names.append(UNSURE)

    shape: Shape = [IMAGES, *target.shape]
    graph.output("probability", probability, TensorProto.FLOAT, shape)
    label_shape = [IMAGES] if target.is_exclusive else shape
    graph.output("label", graph.add("Gather", names, decision), TensorProto.STRING, label_shape)


def _is_above(graph: Graph, values: Value, bound: ArrayLike) -> Value:
    """Compare with a bound in float64. Rounded up to float32, it could meet a value above it."""
    nearest = np.asarray(bound, np.float32)
    below = np.nextafter(nearest, np.float32(-np.inf))
    return graph.add("Greater", values, np.where(nearest > np.asarray(bound), below, nearest))


def _metadata(card: ModelCard) -> dict[str, Any]:
    return {
        "configuration": card.configuration,
        "synthetic": card.synthetic,
        "classes": card.classes,
        "multi_label": card.multi_label,
        "threshold": card.threshold,
        "unsure_range": card.unsure_range,
        "columns": {name: names for name, names in card.names.items() if name in card.inputs},
    }
