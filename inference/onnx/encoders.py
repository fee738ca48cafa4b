"""The graph's inputs, and the operators that do what the encoders of `models/inputs` do."""

import unicodedata
from collections.abc import Sequence

import numpy as np
from onnx import TensorProto

from privtune.dataset.dataset import ENTITIES
from privtune.dataset.spelling import clean_name
from privtune.features.importing.tags import clean_tag
from privtune.inference.onnx.graph import IMAGES, Graph, Value
from privtune.models.inputs.joint import FlatEncoder, JointEncoder, SourceEncoder
from privtune.models.inputs.nodes import PRIVACY_FEATURES, PRIVACY_NODES, NodeEncoder
from privtune.models.inputs.tags import SQUARED_LENGTH, TagEncoder
from privtune.models.inputs.vectors import LogitEncoder, VectorEncoder

CONFIDENCES = "confidences"
PADDING = ""
_INSTANCES = "instances"


def parts_of(encoder: FlatEncoder) -> Sequence[SourceEncoder]:
    return encoder.parts if isinstance(encoder, JointEncoder) else (encoder,)


def encoded_rows(graph: Graph, encoder: FlatEncoder, min_confidence: float | None) -> Value:
    """Add an input for each source, and return the flat rows `[images, width]`."""
    rows = []
    for part in parts_of(encoder):
        if isinstance(part, NodeEncoder):
            rows.append(_entity_rows(graph, part, min_confidence))
        elif isinstance(part, TagEncoder):
            rows.append(_word_rows(graph, part))
        else:
            rows.append(_vector_rows(graph, part))
    return graph.add("Concat", *rows, axis=1)


def _entity_rows(graph: Graph, encoder: NodeEncoder, min_confidence: float | None) -> Value:
    nodes, features = encoder.shape
    node_of = {name: node for node, name in enumerate(encoder.entities, PRIVACY_NODES)}
    # A stored name can have a no-break space, which an import replaces.
    node_of = {clean_name(name): node for name, node in node_of.items()} | node_of
    names = graph.input(ENTITIES, TensorProto.STRING, [IMAGES, _INSTANCES])
    node = graph.look_up(names, node_of, default=nodes)

    if features == 2 or min_confidence is not None:
        graph.input(CONFIDENCES, TensorProto.FLOAT, [IMAGES, _INSTANCES])
    if min_confidence is not None:
        is_dropped = graph.add("Less", CONFIDENCES, float(min_confidence))
        node = graph.add("Where", is_dropped, nodes, node)

    by_feature = [_scattered(graph, node, _ones_like(graph, node), nodes, "add")]
    if features == 2:
        by_feature.append(_scattered(graph, node, CONFIDENCES, nodes, "max"))
    values = graph.add("Concat", *(graph.add("Unsqueeze", one, [2]) for one in by_feature), axis=2)

    privacy_nodes = np.zeros(encoder.shape)
    privacy_nodes[:PRIVACY_NODES] = PRIVACY_FEATURES[:features]
    values = graph.add("Add", values, privacy_nodes)
    return graph.add("Flatten", _normalised(graph, values, encoder))


def _word_rows(graph: Graph, encoder: TagEncoder) -> Value:
    name, width = encoder.source.name, len(encoder.tags)
    words = graph.input(name, TensorProto.STRING, [IMAGES, f"{name}_per_image"])
    column = graph.look_up(_lowered(graph, words), _column_of(encoder.tags), default=width)
    # The maximum counts a repeated word once.
    is_present = _scattered(graph, column, _ones_like(graph, column), width, "max")
    if encoder.weights is None:
        return is_present

    weights = graph.add("Mul", is_present, encoder.weights)
    length = graph.add("ReduceL2", weights, [1])
    length = graph.add("Where", graph.add("Greater", length, 0.0), length, 1.0)
    return graph.add("Mul", weights, graph.add("Div", np.sqrt(SQUARED_LENGTH), length))


def _lowered(graph: Graph, words: Value) -> Value:
    """Return the words with A to Z in lower case. Other locales are not on every machine."""
    shape = graph.add("Shape", words)
    # The operator takes only a flat list, and not an empty one.
    flat = graph.add("Concat", graph.add("Reshape", words, [-1]), [PADDING], axis=0)
    lowered = graph.add(
        "StringNormalizer", flat, case_change_action="LOWER", is_case_sensitive=1, locale="C"
    )
    return graph.add("Reshape", graph.add("Slice", lowered, [0], [-1]), shape, allowzero=1)


def _column_of(words: Sequence[str]) -> dict[str, int]:
    """Return the column for each usual spelling of a word, as `_lowered` leaves it.

    ONNX cannot do what `clean_tag` does, so the table lists what that would undo: a leading `#`,
    capitals beyond A to Z, and accents as characters of their own.
    """
    column_of = {}
    for column, word in enumerate(words):
        for cased in (word, word.capitalize(), word.title(), word.upper()):
            for spelling in (cased, unicodedata.normalize("NFD", cased)):
                if clean_tag(spelling) == word:
                    lowered = spelling.encode().lower().decode()
                    column_of[lowered] = column_of[f"#{lowered}"] = column
    return column_of | {word.encode().lower().decode(): at for at, word in enumerate(words)}


def _vector_rows(graph: Graph, encoder: LogitEncoder | VectorEncoder) -> Value:
    vectors = []
    for name, own in encoder.columns.items():
        width = own.stop - own.start
        vector = graph.input(name, TensorProto.FLOAT, [IMAGES, width])
        if isinstance(encoder, LogitEncoder) and encoder.features.tags:
            _, top = graph.add_with_outputs(2, "TopK", vector, [min(encoder.features.tags, width)])
            vector = _scattered(graph, top, _ones_like(graph, top), width, "max")
        vectors.append(vector)
    return _normalised(graph, graph.add("Concat", *vectors, axis=1), encoder)


def _scattered(graph: Graph, column: Value, values: Value, width: int, reduction: str) -> Value:
    """Reduce `[images, n]` values into their columns of `[images, width]`, which start at 0.

    Values for the column `width`, such as those of padding and unknown words, are dropped.
    """
    shape = graph.add("Concat", graph.add("Shape", column, end=1), [width + 1], axis=0)
    zeros = graph.add("ConstantOfShape", shape)
    table = graph.add("ScatterElements", zeros, column, values, axis=1, reduction=reduction)
    return graph.columns(table, 0, width)


def _ones_like(graph: Graph, value: Value) -> Value:
    return graph.add("Expand", 1.0, graph.add("Shape", value))


def _normalised(
    graph: Graph, values: Value, encoder: NodeEncoder | LogitEncoder | VectorEncoder
) -> Value:
    return graph.add("Div", graph.add("Sub", values, encoder.shift), encoder.scale)
