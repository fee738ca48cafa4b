"""An ONNX graph that is written one operator at a time.

It is not traced by torch, because the words' lookup and the preprocessing are not torch's code.
"""

import importlib.metadata
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx import helper, numpy_helper

Value = str
"""The name of a tensor in the graph."""
Shape = Sequence[int | str]
"""A name stands for an axis of any length."""

IMAGES = "images"
_ML = "ai.onnx.ml"
_OPERATOR_SETS = {"": 18, _ML: 3}
"""18 is the first in which `ScatterElements` can take a maximum."""
_IR_VERSION = 8


class Graph:
    def __init__(self) -> None:
        self._graph = onnx.GraphProto(name="privtune")

    def input(self, name: str, element_type: int, shape: Shape) -> Value:
        self._graph.input.append(helper.make_tensor_value_info(name, element_type, shape))
        return name

    def output(self, name: str, value: Value, element_type: int, shape: Shape) -> None:
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        self._graph.output.append(helper.make_tensor_value_info(name, element_type, shape))

    def add(self, operator: str, *inputs: ArrayLike, **attributes: Any) -> Value:
        """Add an operator with one output. An input that is no `Value` becomes a constant."""
        return self.add_with_outputs(1, operator, *inputs, **attributes)[0]

    def add_with_outputs(
        self, count: int, operator: str, *inputs: ArrayLike, **attributes: Any
    ) -> list[Value]:
        values = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        # No source has a capital letter in its name, so these names are free.
        outputs = [f"{operator}_{len(self._graph.node)}_{number}" for number in range(count)]
        self._graph.node.append(helper.make_node(operator, values, outputs, **attributes))
        return outputs

    def look_up(self, words: Value, number_of: Mapping[str, int], default: int) -> Value:
        return self.add(
            "LabelEncoder",
            words,
            domain=_ML,
            keys_strings=list(number_of),
            values_int64s=list(number_of.values()),
            default_int64=default,
        )

    def columns(self, table: Value, start: int, stop: int) -> Value:
        """Return `table[:, start:stop]`."""
        return self.add("Slice", table, [start], [stop], [1])

    def to_bytes(self, metadata: Mapping[str, Any]) -> bytes:
        """Return the content of the file, with each value of `metadata` as JSON."""
        model = helper.make_model(
            self._graph,
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid(*one) for one in _OPERATOR_SETS.items()],
            producer_name="privtune",
            producer_version=importlib.metadata.version("privtune"),
        )
        helper.set_model_props(model, {name: json.dumps(one) for name, one in metadata.items()})
        onnx.checker.check_model(model, full_check=True)
        content: bytes = model.SerializeToString()
        return content

    def _constant(self, value: ArrayLike) -> Value:
        array = np.asarray(value)
        dtype = {"f": np.float32, "i": np.int64, "U": object}[array.dtype.kind]
        name = f"Constant_{len(self._graph.initializer)}"
        self._graph.initializer.append(numpy_helper.from_array(array.astype(dtype), name))
        return name
