"""The operators that do what the plain modules do when they predict."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from torch import Tensor, nn

from privtune.dataset.target import Target
from privtune.inference.onnx.graph import Graph, Value
from privtune.models.families.one_against_rest import OnePerColumn
from privtune.models.inputs.joint import FlatEncoder
from privtune.models.networks.fusion import GatedFusion
from privtune.models.networks.ga_mlp import GraphAgnostic
from privtune.models.networks.hyperplane import Hyperplane
from privtune.models.networks.perceptron import Perceptron


def logits_of(
    graph: Graph, module: nn.Module, rows: Value, encoder: FlatEncoder, target: Target
) -> Value:
    """Return the logits `[images, outputs]` for flat rows."""
    if isinstance(module, Perceptron):
        return _perceptron(graph, module, rows)
    if isinstance(module, GraphAgnostic):
        return _graph_agnostic(graph, module, graph.add("Reshape", rows, [0, *encoder.shape]))

    columns = list(encoder.columns.values())
    if not isinstance(module, OnePerColumn):
        return graph.add("Pad", _solved_margin(graph, module, rows, columns), [0, 1, 0, 0])
    margins = [_solved_margin(graph, model, rows, columns) for model in module.models]
    scores = graph.add("Add", graph.add("Concat", *margins, axis=1), _array(module.shifts))
    return _log_sigmoid(graph, scores) if target.is_exclusive else scores


def _perceptron(graph: Graph, module: Perceptron, x: Value) -> Value:
    for linear, norm in zip(module.hidden, module.norms, strict=True):
        x = _layers(graph, (linear, norm, module.activation), x)
    return _layer(graph, module.head, x)


def _graph_agnostic(graph: Graph, module: GraphAgnostic, x: Value) -> Value:
    if module.transforms:
        parts = [
            _layer(graph, layer, graph.add("Gather", x, [feature], axis=2))
            for feature, layer in enumerate(module.transforms)
        ]
        x = _layer(graph, module.activation, graph.add("Concat", *parts, axis=2))
    for linear, norm in zip(module.layers, module.norms, strict=True):
        x = _layers(graph, (linear, norm, module.activation), x)
    pooling = "ReduceSum" if module.pooling == "sum" else "ReduceMean"
    return _perceptron(graph, module.classifier, graph.add(pooling, x, [1], keepdims=0))


def _solved_margin(graph: Graph, module: nn.Module, rows: Value, columns: Sequence[slice]) -> Value:
    """Return `[images, 1]` for a model of two classes that a solver has fitted."""
    if isinstance(module, Hyperplane):
        product = graph.add("MatMul", rows, _array(module.normal)[:, None])
        return graph.add("Add", product, _array(module.offset))

    assert isinstance(module, GatedFusion)
    # Each expert reads all columns, with zeros for the other sources, so that no row is copied.
    normal = _array(module.experts.normal)
    normals = np.zeros((len(normal), len(columns)))
    for expert, own in enumerate(columns):
        normals[own, expert] = normal[own]
    margins = graph.add("Add", graph.add("MatMul", rows, normals), _array(module.experts.offsets))

    log_weights = graph.add("LogSoftmax", _layers(graph, module.gate, margins), axis=1)
    positive, negative = (
        graph.add("ReduceLogSumExp", graph.add("Add", log_weights, _log_sigmoid(graph, side)), [1])
        for side in (margins, graph.add("Neg", margins))
    )
    score = graph.add("Sub", positive, negative)
    return graph.add("Add", graph.add("Mul", score, _array(module.slope)), _array(module.offset))


def _layers(graph: Graph, layers: Iterable[nn.Module], x: Value) -> Value:
    for layer in layers:
        x = _layer(graph, layer, x)
    return x


def _layer(graph: Graph, layer: nn.Module, x: Value) -> Value:
    match layer:
        case nn.Identity():
            return x
        case nn.Linear():
            product = graph.add("MatMul", x, _array(layer.weight).T)
            return graph.add("Add", product, _array(layer.bias))
        case nn.BatchNorm1d():
            tensors = (layer.weight, layer.bias, layer.running_mean, layer.running_var)
            arrays = [_array(cast(Tensor, tensor)) for tensor in tensors]
            return graph.add("BatchNormalization", x, *arrays, epsilon=layer.eps)
        case nn.ReLU():
            return graph.add("Relu", x)
        case nn.LeakyReLU():
            return graph.add("LeakyRelu", x, alpha=layer.negative_slope)
        case nn.Tanh():
            return graph.add("Tanh", x)
        case nn.SiLU():
            return graph.add("Mul", x, graph.add("Sigmoid", x))
        case nn.GELU():
            erf = graph.add("Erf", graph.add("Div", x, math.sqrt(2)))
            return graph.add("Mul", graph.add("Mul", x, graph.add("Add", erf, 1.0)), 0.5)
    raise NotImplementedError(f"{type(layer).__name__} has no ONNX form")


def _log_sigmoid(graph: Graph, x: Value) -> Value:
    return graph.add("Neg", graph.add("Softplus", graph.add("Neg", x)))


def _array(tensor: Tensor) -> NDArray[Any]:
    return tensor.detach().numpy()
