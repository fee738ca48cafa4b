"""The kernel: each program takes one run over its images, in training or in scoring."""

from types import FunctionType
from typing import Any

import triton.language as tl

from privtune.models import update_rules
from privtune.models.backends.triton import norm
from privtune.models.backends.triton.arguments import (
    Factors,
    Job,
    Layer,
    Member,
    Rows,
    Share,
    Tables,
)
from privtune.models.backends.triton.batches import (
    Step,
    count_nodes,
    gather_images,
    gather_nodes,
    with_dropout,
)
from privtune.models.backends.triton.elementwise import activate
from privtune.models.backends.triton.tiles import (
    ALIGNMENT,
    COLUMNS,
    ROWS,
    Number,
    Pointer,
    Tile,
    aligned,
    columns_from,
    fields_of,
    jit,
    load_row,
    multiply,
    rows_from,
    sum_rows,
)
from privtune.models.update_rules import Coefficients

OPTIONS = {"num_warps": 8, "num_stages": 2, "maxnreg": 255}
"""How the kernel is compiled. Left to choose, the assembler spills to stay at 128 registers."""

_SHARE = fields_of(Share)
_MEMBER = fields_of(Member)
_FACTORS = fields_of(Factors)
_LAYER = fields_of(Layer)
_COEFFICIENTS = fields_of(Coefficients)
_STEP_BLOCK = tl.constexpr(2048)
"""How many parameters the optimiser moves at once."""

# Triton wants to find its language among a function's globals.
_update = jit(FunctionType(update_rules.update.__code__, globals()))


@jit
def visit_images(
    memory: Pointer, table: Rows, tables: Tables, job: Job, has_nodes: tl.constexpr
) -> None:
    """Take one member through its batches. Sizes and choices are data, so packs share the code.

    **The rule for barriers.** A program's threads share its memory, and the compiler decides which
    of them loads or stores a number. It may even load one in several threads. So *between two
    barriers, a place that is stored to is neither loaded nor stored to a second time.* Every
    function that stores ends with a barrier, and one that updates in place has another between its
    loads and its stores. Programs share nothing that is written. The tests hold each access of the
    interpreter to this rule, since its results alone would not show a fault.

    Args:
        has_nodes: whether the members are GA-MLPs, and not perceptrons.
    """
    share = Share(*load_row(job.shares, tl.program_id(0), _SHARE))
    member = Member(*load_row(tables.members, share.member, _MEMBER))
    factors = Factors(*load_row(tables.factors, share.member, _FACTORS))
    own_memory = memory + member.start.to(tl.int64) * ALIGNMENT
    nodes = count_nodes(table) if has_nodes else None

    total_loss = tl.zeros((), memory.dtype.element_ty)
    for first in range(0, share.images, member.batch_size):
        step = Step(
            own_memory,
            member,
            factors,
            tables.unit_keys,
            job.order + share.start + first,
            job.image_keys + share.start + first,
            tl.minimum(member.batch_size, share.images - first),
            share.is_training,
        )
        if has_nodes:
            node_rows = gather_nodes(step, _layer(step, tables, 0), table, job.rows)
        else:
            gather_images(step, _layer(step, tables, 0), table, job.rows)
            node_rows = 0
        _forward(step, tables, node_rows, nodes)

        head = _layer(step, tables, member.layers - 1)
        if share.is_training:
            total_loss += _loss(step, head, tables)
            _backward(step, tables, node_rows, nodes)
            number = share.first_step + first // member.batch_size
            _optimize(
                step, tables, Coefficients(*load_row(job.coefficients, number, _COEFFICIENTS))
            )
        else:
            earlier_images = tl.program_id(0).to(tl.int64) * share.images + first
            _store_logits(job.results + earlier_images * head.units, step, head)
    if share.is_training:
        tl.store(job.results + tl.program_id(0), total_loss)


@jit
def _layer(step: Step, tables: Tables, number: Number) -> Layer:
    stored = Layer(*load_row(tables.layers, step.member.first_layer + number, _LAYER))
    return Layer(
        aligned(stored.inputs),
        aligned(stored.outputs),
        aligned(stored.weight),
        aligned(stored.bias),
        aligned(stored.x),
        aligned(stored.z),
        aligned(stored.y),
        aligned(stored.x_grad),
        aligned(stored.z_grad),
        aligned(stored.y_grad),
        aligned(stored.norm),
        aligned(stored.channels),
        stored.units,
        aligned(stored.unit_keys),
    )


@jit
def _forward(step: Step, tables: Tables, node_rows: Number, nodes: Number) -> None:
    memory, member = step.memory, step.member
    for number in range(member.layers):
        layer = _layer(step, tables, number)
        rows = tl.where(number < member.node_layers, node_rows, step.images)
        if nodes is not None:  # noqa: SIM102 - the compiler settles the first
            if number == member.node_layers:
                states = memory + _layer(step, tables, number - 1).y
                multiply(
                    memory + layer.x,
                    memory + aligned(member.membership),
                    (aligned(member.most_rows), 1),
                    states,
                    (layer.inputs, 1),
                    step.images,
                    node_rows,
                    layer.inputs,
                )

        multiply(
            memory + layer.z,
            memory + layer.x,
            (layer.inputs, 1),
            memory + layer.weight,
            (layer.outputs, 1),
            rows,
            layer.inputs,
            layer.outputs,
            memory + layer.bias,
        )
        if number < member.layers - 1:
            if layer.channels * step.is_training:
                norm.measure_batch(step, layer, rows, nodes)
            _pass_activation(step, layer, rows, nodes is not None, False)


@jit
def _backward(step: Step, tables: Tables, node_rows: Number, nodes: Number) -> None:
    memory, member = step.memory, step.member
    grads = memory + aligned(member.size)
    for number in range(member.layers - 1, -1, -1):
        layer = _layer(step, tables, number)
        rows = tl.where(number < member.node_layers, node_rows, step.images)
        if number < member.layers - 1:
            _pass_activation(step, layer, rows, nodes is not None, True)
            if layer.channels:
                norm.backward(step, layer, rows, nodes)

        z_grad = memory + layer.z_grad
        sum_rows(grads + layer.bias, z_grad, rows, layer.outputs)
        multiply(
            grads + layer.weight,
            memory + layer.x,
            (1, layer.inputs),
            z_grad,
            (layer.outputs, 1),
            layer.inputs,
            rows,
            layer.outputs,
        )
        if number > 0:
            multiply(
                memory + layer.x_grad,
                z_grad,
                (layer.outputs, 1),
                memory + layer.weight,
                (1, layer.outputs),
                rows,
                layer.outputs,
                layer.inputs,
            )

        if nodes is not None:
            if number == member.node_layers:
                multiply(
                    memory + _layer(step, tables, number - 1).y_grad,
                    memory + aligned(member.membership),
                    (1, aligned(member.most_rows)),
                    memory + layer.x_grad,
                    (layer.inputs, 1),
                    node_rows,
                    step.images,
                    layer.inputs,
                )
            if (number == 0) & (member.block > 0):
                _keep_features_apart(grads + layer.weight, layer, member.block)


@jit
def _pass_activation(
    step: Step, layer: Layer, rows: Number, by_node: tl.constexpr, backwards: tl.constexpr
) -> None:
    """Fill `layer.y` with the layer's output or, backwards, with the gradient before it."""
    for first_row in range(0, rows, ROWS):
        row = rows_from(first_row)
        for first in range(0, layer.outputs, COLUMNS):
            column = columns_from(first)
            is_inside = (row < rows) & (column < layer.outputs)
            is_unit = column < layer.units
            places = row * layer.outputs + column

            z = tl.load(step.memory + layer.z + places, is_inside, 0)
            z = norm.normalize(step, layer, z, row, column, rows, by_node)
            y, slope = activate(z, step.member.activation)
            if backwards:
                y = slope * tl.load(step.memory + layer.y_grad + places, is_inside, 0)
            if not by_node:
                y = with_dropout(step, y, row, layer.unit_keys + column, is_unit)
            tl.store(step.memory + layer.y + places, tl.where(is_unit, y, 0), is_inside)
    tl.debug_barrier()


@jit
def _keep_features_apart(weight_grad: Pointer, layer: Layer, block: Number) -> None:
    """Clear the gradient from each feature to the outputs of the others."""
    feature = rows_from(0)
    for first in range(0, layer.outputs, COLUMNS):
        column = columns_from(first)
        is_foreign = (feature < layer.inputs) & (column < layer.outputs)
        is_foreign &= column // block != feature
        tl.store(weight_grad + feature * layer.outputs + column, 0, is_foreign)
    tl.debug_barrier()


@jit
def _loss(step: Step, head: Layer, tables: Tables) -> Number:
    """Return the batch's cross-entropy, and store its gradient."""
    dtype: tl.constexpr = step.memory.dtype.element_ty
    weights = tl.zeros((ROWS, 1), dtype)
    for first in range(0, step.images, ROWS):
        image = rows_from(first)
        at = step.member.loss_table + tl.load(step.order + image, image < step.images, 0)
        weights += tl.load(tables.image_weights + at, image < step.images, 0)
    total_weight = tl.sum(weights)

    if step.member.has_labels:
        loss = _loss_of_labels(step, head, tables, total_weight)
    else:
        loss = _loss_of_classes(step, head, tables, total_weight)
    tl.debug_barrier()
    return loss


@jit
def _loss_of_classes(step: Step, head: Layer, tables: Tables, total_weight: Number) -> Number:
    """The classes fit in one tile."""
    column = columns_from(0)
    is_class = column < head.units
    losses = tl.zeros((ROWS, COLUMNS), step.memory.dtype.element_ty)
    for first in range(0, step.images, ROWS):
        image = rows_from(first)
        is_image = image < step.images
        places = image * head.outputs + column
        at = step.member.loss_table + tl.load(step.order + image, is_image, 0)
        targets = tl.load(tables.targets + at * head.units + column, is_image & is_class, 0)
        targets /= total_weight

        logits = tl.load(step.memory + head.z + places, is_image & is_class, 0)
        logits -= tl.max(tl.where(is_class, logits, -float("inf")), 1, keep_dims=True)
        odds = tl.where(is_class, tl.exp(logits), 0)
        total_odds = tl.sum(odds, 1, keep_dims=True)
        losses += targets * (tl.log(total_odds) - logits)
        grad = tl.sum(targets, 1, keep_dims=True) * odds / total_odds - targets
        tl.store(step.memory + head.z_grad + places, grad, is_image & (column < head.outputs))
    return tl.sum(losses)


@jit
def _loss_of_labels(step: Step, head: Layer, tables: Tables, total_weight: Number) -> Number:
    losses = tl.zeros((ROWS, COLUMNS), step.memory.dtype.element_ty)
    for first in range(0, step.images, ROWS):
        image = rows_from(first)
        is_image = image < step.images
        at = step.member.loss_table + tl.load(step.order + image, is_image, 0)
        for first_label in range(0, head.outputs, COLUMNS):
            label = columns_from(first_label)
            is_label = is_image & (label < head.units)
            sums = tables.targets + 2 * at.to(tl.int64) * head.units + label
            positive = tl.load(sums, is_label, 0) / total_weight
            weight = positive + tl.load(sums + head.units, is_label, 0) / total_weight

            places = image * head.outputs + label
            logits = tl.load(step.memory + head.z + places, is_label, 0)
            odds = tl.exp(-tl.abs(logits))
            losses += weight * (tl.maximum(logits, 0) + tl.log(1 + odds)) - positive * logits
            grad = weight * tl.where(logits > 0, 1, odds) / (1 + odds) - positive
            tl.store(step.memory + head.z_grad + places, grad, is_image & (label < head.outputs))
    return tl.sum(losses)


@jit
def _store_logits(out: Pointer, step: Step, head: Layer) -> None:
    for first in range(0, step.images, ROWS):
        image = rows_from(first)
        for first_column in range(0, head.units, COLUMNS):
            column = columns_from(first_column)
            is_inside = (image < step.images) & (column < head.units)
            logits = tl.load(step.memory + head.z + image * head.outputs + column, is_inside)
            tl.store(out + image * head.units + column, logits, is_inside)
    tl.debug_barrier()


@jit
def _optimize(step: Step, tables: Tables, by: Coefficients) -> None:
    """Move the linear layers, and then the weight and the bias of each norm."""
    size = aligned(step.member.size)
    _move(step.memory, aligned(step.member.parameters), size, by)
    for number in range(step.member.layers):
        layer = _layer(step, tables, number)
        if layer.channels:
            _move(step.memory + layer.norm, 2 * layer.channels, size, by)


@jit
def _move(parameters: Pointer, count: Number, size: Number, by: Coefficients) -> None:
    """Take the optimiser's step. A parameter's gradient and moments follow it at every `size`."""
    for first in range(0, count, _STEP_BLOCK):
        at = first + tl.arange(0, _STEP_BLOCK)
        is_inside = at < count
        value, mean, square = _update(
            tl.load(parameters + at, is_inside, 0),
            tl.load(parameters + size + at, is_inside, 0),
            tl.load(parameters + 2 * size + at, is_inside, 0),
            tl.load(parameters + 3 * size + at, is_inside, 0),
            by,
            _square_root,
        )
        tl.debug_barrier()
        tl.store(parameters + at, value, is_inside)
        tl.store(parameters + 2 * size + at, mean, is_inside)
        tl.store(parameters + 3 * size + at, square, is_inside)
    tl.debug_barrier()


@jit
def _square_root(x: Tile) -> Any:
    return tl.sqrt(x)
