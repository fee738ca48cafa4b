"""Rewriting a graph's 3 × 3 convolutions so that they need a quarter of the multiplications.

These convolutions are most of a detector's work, and ONNX Runtime already computes them near the
processor's peak rate. So the only way to be faster is to multiply less. Winograd's F(4 × 4, 3 × 3)
gets a tile of 4 × 4 outputs from 36 products for each pair of channels, in place of 144. It is the
same function in exact arithmetic, and it stays in float32.
"""

from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper, parser
from onnx.external_data_helper import set_external_data

from privtune.dataset.dataset import Floats

OPSET = 18
_DOMAIN = "privtune"
_MIN_CHANNELS = 80
"""With fewer, transforming the tiles costs as much as the products save."""
_BLOCK = 16
"""ONNX Runtime reads a matrix in blocks of this many columns, and faster if it is stored so."""
_ALIGNMENT = 65_536
"""ONNX Runtime maps weights that start on a page, so a machine's workers share one copy."""

# The three transforms along one axis, for the interpolation points 0, ±1, ±2 and infinity.
_OF_INPUT = np.array(
    [
        [4, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_KERNEL = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]])
_OF_KERNEL = _OF_KERNEL / 24
_OF_OUTPUT = np.array(
    [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)

# `image` is `[1, channels, height, width]`, and `kernels` is `[36, blocks, channels, _BLOCK]`.
# `sources` says which pixel goes to each of the 36 places of each tile. `targets` says where each
# block of each output pixel lies in `output_tiles`, which is `[16, blocks, tiles, _BLOCK]`.
_CONVOLUTION = f"""
<domain: "{_DOMAIN}", opset_import: ["": {OPSET}]>
Winograd (image, kernels, bias, of_input, of_output) => (output) {{
    zero = Constant <value_int = 0> ()
    one = Constant <value_int = 1> ()
    two = Constant <value_int = 2> ()
    three = Constant <value_int = 3> ()
    four = Constant <value_int = 4> ()
    rest = Constant <value_ints = [-1]> ()
    as_column = Constant <value_ints = [-1, 1]> ()
    as_layers = Constant <value_ints = [1, -1, 1]> ()
    as_tiles = Constant <value_ints = [36, -1]> ()
    plane = Constant <value_ints = [1, 2]> ()
    margin_before = Constant <value_ints = [1, 1]> ()
    as_last_axis = Constant <value_ints = [1, 0, 0, 1]> ()
    as_blocks = Constant <value_ints = [-1, {_BLOCK}]> ()
    as_image = Constant <value_ints = [1, 0, 0, -1]> ()
    places = Constant <value_ints = [36, 1]> ()
    channels = Shape <start = 2, end = 3> (kernels)
    kernel_shape = Shape (kernels)
    block_count = Gather (kernel_shape, one)

    size = Shape <start = 2> (image)
    rounded_up = Add (size, three)
    grid = Div (rounded_up, four)
    covered = Mul (grid, four)
    overhang = Sub (covered, size)
    margin_after = Add (overhang, one)
    margins = Concat <axis = 0> (margin_before, margin_after)
    covered_height = Gather (covered, zero)
    covered_width = Gather (covered, one)
    padded_width = Add (covered_width, two)

    tops = Range (zero, covered_height, four)
    lefts = Range (zero, covered_width, four)
    top_column = Reshape (tops, as_column)
    row_starts = Mul (top_column, padded_width)
    corners = Add (row_starts, lefts)
    down = Constant <value = int64[6, 1, 1, 1] {{0, 1, 2, 3, 4, 5}}> ()
    across = Constant <value = int64[6, 1, 1] {{0, 1, 2, 3, 4, 5}}> ()
    row_offsets = Mul (down, padded_width)
    offsets = Add (row_offsets, across)
    sources = Add (offsets, corners)

    tile_count = Size (corners)
    place_size = Mul (block_count, tile_count)
    tiles_in_row = Gather (grid, one)
    height = Gather (size, zero)
    width = Gather (size, one)
    rows = Range (zero, height, one)
    row_in_tile = Mod (rows, four)
    row_place = Mul (row_in_tile, four)
    row_place_start = Mul (row_place, place_size)
    tile_row = Div (rows, four)
    tile_row_start = Mul (tile_row, tiles_in_row)
    by_row = Add (row_place_start, tile_row_start)
    columns = Range (zero, width, one)
    column_in_tile = Mod (columns, four)
    column_place_start = Mul (column_in_tile, place_size)
    tile_column = Div (columns, four)
    by_column = Add (column_place_start, tile_column)
    by_layer = Reshape (by_row, as_layers)
    by_pixel = Add (by_layer, by_column)
    first_blocks = Reshape (by_pixel, as_last_axis)
    by_block = Range (zero, place_size, tile_count)
    targets = Add (first_blocks, by_block)

    channels_last = Transpose <perm = [0, 2, 3, 1]> (image)
    padded = Pad (channels_last, margins, , plane)
    as_pixels = Concat <axis = 0> (rest, channels)
    pixels = Reshape (padded, as_pixels)
    gathered = Gather (pixels, sources)
    tiles = Reshape (gathered, as_tiles)
    transformed = MatMul (of_input, tiles)
    as_factors = Concat <axis = 0> (places, rest, channels)
    factors = Reshape (transformed, as_factors)
    products = MatMul (factors, kernels)
    product_tiles = Reshape (products, as_tiles)
    output_tiles = MatMul (of_output, product_tiles)
    output_blocks = Reshape (output_tiles, as_blocks)
    blocks_in_place = Gather (output_blocks, targets)
    in_place = Reshape (blocks_in_place, as_image)
    biased = Add (in_place, bias)
    output = Transpose <perm = [0, 3, 1, 2]> (biased)
}}
"""


def rewrite_convolutions(model: onnx.ModelProto, kernel_file: Path) -> None:
    """Rewrite a graph that takes one image at a time.

    Args:
        kernel_file: gets the transformed kernels, which are four times as large. The graph must be
            saved beside it.
    """
    graph = model.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    with kernel_file.open("wb") as file:
        for number, node in enumerate(graph.node):
            if not _is_worth_rewriting(node, weights):
                continue
            image, weight_name, *bias_name = node.input
            kernels = _transformed_kernels(numpy_helper.to_array(weights[weight_name]))
            tensor = numpy_helper.from_array(kernels, f"winograd_kernels_{number}")
            offset = file.seek(-file.tell() % _ALIGNMENT, 1)
            file.write(tensor.raw_data)
            set_external_data(tensor, kernel_file.name, offset, kernels.nbytes)
            tensor.ClearField("raw_data")
            graph.initializer.append(tensor)

            node.domain, node.op_type = _DOMAIN, "Winograd"
            node.ClearField("attribute")
            bias = bias_name[0] if bias_name else "winograd_no_bias"
            node.input[:] = [image, tensor.name, bias, "winograd_of_input", "winograd_of_output"]

    graph.initializer.extend(
        [
            numpy_helper.from_array(_on_both_axes(_OF_INPUT), "winograd_of_input"),
            numpy_helper.from_array(_on_both_axes(_OF_OUTPUT), "winograd_of_output"),
            numpy_helper.from_array(np.zeros(1, np.float32), "winograd_no_bias"),
        ]
    )
    used = {name for node in graph.node for name in node.input}
    for position in reversed(range(len(graph.initializer))):
        tensor = graph.initializer[position]
        if tensor.name not in used and len(tensor.dims) == 4:
            del graph.initializer[position]
    model.functions.append(parser.parse_function(_CONVOLUTION))
    model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))


def _is_worth_rewriting(node: onnx.NodeProto, weights: dict[str, onnx.TensorProto]) -> bool:
    if node.op_type != "Conv" or node.input[1] not in weights:
        return False
    attributes = {item.name: helper.get_attribute_value(item) for item in node.attribute}
    keeps_the_size = attributes == {
        "kernel_shape": [3, 3],
        "strides": [1, 1],
        "pads": [1, 1, 1, 1],
        "dilations": [1, 1],
        "group": 1,
    }
    outputs, inputs = weights[node.input[1]].dims[:2]
    return keeps_the_size and min(outputs, inputs) >= _MIN_CHANNELS and outputs % _BLOCK == 0


def _transformed_kernels(weight: Floats) -> Floats:
    """Turn `[outputs, inputs, 3, 3]` into `[36, blocks of outputs, inputs, _BLOCK]`."""
    in_blocks = weight.reshape(-1, _BLOCK, weight.shape[1], 9).transpose(3, 0, 2, 1)
    kernels: Floats = np.tensordot(_on_both_axes(_OF_KERNEL), in_blocks, 1)
    return kernels


def _on_both_axes(transform: NDArray[Any]) -> Floats:
    """Return the matrix that applies a transform to the rows and columns of a flattened tile."""
    return np.kron(transform, transform).astype(np.float32)
