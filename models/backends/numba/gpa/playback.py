"""Playing a tape for one tile of images: forwards for the values, backwards for the gradients."""

from typing import NamedTuple

import numpy as np

from privtune.models.backends.numba.activations import activate, activate_backward
from privtune.models.backends.numba.algebra import Array, kernel
from privtune.models.backends.numba.dropout import keeps
from privtune.models.backends.numba.gpa.linear import (
    add_bias_grads,
    add_weight_grads,
    add_wide_weight_grads,
    product,
)
from privtune.models.backends.numba.gpa.tape import (
    ACTIVATE,
    FIRST,
    GATHER,
    HEADER,
    LERP,
    LINEAR,
    MASK,
    MULTIPLY,
    NO_BIAS,
    OUT,
    SECOND,
    SIGMOID,
    TANH,
    THIRD,
    Header,
    Tape,
    View,
)
from privtune.models.backends.numba.gpa.tiles import (
    TILE,
    add_to,
    constant,
    expm1,
    load,
    spread,
    store,
)


class Workspace(NamedTuple):
    """The memory that the kernels work in, since they cannot allocate any."""

    values: Array
    grads: Array
    """The gradient of each value. A tape adds to them, so they start at 0."""
    scratch: Array
    """Room for two squares of `TILE`."""
    image_keys: Array
    """The dropout keys of the tile's images."""


@kernel
def place(view: View, unit: int, node: int) -> int:
    return view.start + unit * view.unit_step + node * view.node_step


@kernel
def _read(operation: Array) -> tuple[Header, View, View, View, View]:
    row = operation[HEADER]
    return (
        Header(row[0], row[1], row[2], row[3], row[4]),
        _view(operation[OUT]),
        _view(operation[FIRST]),
        _view(operation[SECOND]),
        _view(operation[THIRD]),
    )


@kernel
def _view(row: Array) -> View:
    return View(row[0], row[1], row[2], row[3], row[4])


@kernel
def _gather(values: Array, out: View, x: View, tape: Tape, graph: int) -> None:
    for unit in range(out.units):
        for node in range(out.nodes):
            # Two sums grow side by side, since each must wait for its own last addition.
            total = other_total = constant(values, 0.0)
            for edge in range(tape.starts[graph + node], tape.starts[graph + node + 1]):
                # An unsigned index spares the check for a negative one.
                sent = load(values, place(x, unit, tape.senders[np.uint64(edge)]))
                total, other_total = other_total, total + spread(tape.edge_weights, edge) * sent
            store(values, place(out, unit, node), total + other_total)


@kernel
def _gather_backward(grads: Array, out: View, x: View, tape: Tape, graph: int) -> None:
    for unit in range(out.units):
        for node in range(out.nodes):
            grad = load(grads, place(out, unit, node))
            for edge in range(tape.starts[graph + node], tape.starts[graph + node + 1]):
                sender = place(x, unit, tape.senders[np.uint64(edge)])
                add_to(grads, sender, spread(tape.edge_weights, edge) * grad)


@kernel
def _elementwise(kind: int, values: Array, out: View, x: View, y: View, share: View) -> None:
    zero, one, two = constant(values, 0.0), constant(values, 1.0), constant(values, 2.0)
    for unit in range(out.units):
        for node in range(out.nodes):
            at = place(out, unit, node)
            if kind == SIGMOID:
                result = one / (two + expm1(zero - load(values, at)))
            elif kind == TANH:
                growth = expm1(two * load(values, at))
                result = growth / (growth + two)
            elif kind == MULTIPLY:
                result = load(values, place(x, unit, node)) * load(values, place(y, unit, node))
            else:
                start = load(values, place(x, unit, node))
                end = load(values, place(y, unit, node))
                result = start + load(values, place(share, unit, node)) * (end - start)
            store(values, at, result)


@kernel
def _elementwise_backward(
    kind: int, values: Array, grads: Array, out: View, x: View, y: View, share: View
) -> None:
    one = constant(values, 1.0)
    for unit in range(out.units):
        for node in range(out.nodes):
            at = place(out, unit, node)
            grad = load(grads, at)
            if kind == SIGMOID:
                result = load(values, at)
                store(grads, at, grad * result * (one - result))
            elif kind == TANH:
                result = load(values, at)
                store(grads, at, grad * (one - result * result))
            elif kind == MULTIPLY:
                left, right = place(x, unit, node), place(y, unit, node)
                add_to(grads, left, grad * load(values, right))
                add_to(grads, right, grad * load(values, left))
            elif kind == LERP:
                start, end = place(x, unit, node), place(y, unit, node)
                share_at = place(share, unit, node)
                end_grad = grad * load(values, share_at)
                add_to(grads, start, grad - end_grad)
                add_to(grads, end, end_grad)
                add_to(grads, share_at, grad * (load(values, end) - load(values, start)))


@kernel
def _fill_mask(
    mask: Array, image_keys: Array, unit_keys: Array, threshold: int, scale: float
) -> None:
    """Fill `[units, TILE]` with `scale` where dropout keeps a unit, and else with 0."""
    kept, dropped = mask.dtype.type(scale), mask.dtype.type(0)
    for unit in range(len(mask) // TILE):
        lanes, unit_key = mask[unit * TILE :], unit_keys[unit]
        for image in range(len(image_keys)):
            lanes[image] = kept if keeps(image_keys[image], unit_key, threshold) else dropped


@kernel
def play(
    tape: Tape, workspace: Workspace, weights: Array, activation: int, threshold: int, scale: float
) -> None:
    """Compute every value from the inputs. `threshold` and `scale` are those of a `Dropout`."""
    values = workspace.values
    for at in range(len(tape.operations)):
        header, out, x, second, third = _read(tape.operations[at])
        start, size = TILE * out.start, TILE * out.units * out.nodes
        if header.kind == LINEAR:
            product(values, out, x, weights, second, header.table_start, header.adds)
        elif header.kind == GATHER:
            _gather(values, out, x, tape, header.table_start)
        elif header.kind == ACTIVATE:
            activate(activation, values[start : start + 2 * size], size)
        elif header.kind == MASK:
            unit_keys = tape.unit_keys[header.table_start :]
            mask = values[start : start + size]
            _fill_mask(mask, workspace.image_keys, unit_keys, threshold, scale)
        else:
            _elementwise(header.kind, values, out, x, second, third)


@kernel
def play_backwards(
    tape: Tape, workspace: Workspace, weights: Array, weight_grads: Array, activation: int
) -> None:
    """Take the gradient of the last result back, and add to those of the weights."""
    values, grads = workspace.values, workspace.grads
    for at in range(len(tape.operations) - 1, -1, -1):
        header, out, x, second, third = _read(tape.operations[at])
        if header.kind == LINEAR:
            _linear_backward(workspace, header, out, x, weights, weight_grads, second)
        elif header.kind == GATHER:
            if header.passes_back:
                _gather_backward(grads, out, x, tape, header.table_start)
        elif header.kind == ACTIVATE:
            start, size = TILE * out.start, TILE * out.units * out.nodes
            activate_backward(activation, grads[start:], values[start : start + 2 * size], size)
        elif header.kind != MASK:
            _elementwise_backward(header.kind, values, grads, out, x, second, third)


@kernel
def _linear_backward(
    workspace: Workspace,
    header: Header,
    out: View,
    x: View,
    weights: Array,
    weight_grads: Array,
    weight: View,
) -> None:
    values, grads = workspace.values, workspace.grads
    if header.table_start != NO_BIAS:
        add_bias_grads(grads, out, weight_grads, header.table_start)
    if out.units >= TILE and x.units > out.nodes:
        add_wide_weight_grads(values, grads, out, x, weight_grads, weight, workspace.scratch)
    else:
        add_weight_grads(values, grads, out, x, weight_grads, weight)
    if header.passes_back:
        turned = View(weight.start, weight.nodes, weight.units, weight.node_step, weight.unit_step)
        product(grads, x, out, weights, turned, np.int64(NO_BIAS), np.int64(True))
