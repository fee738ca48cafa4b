"""Gathering a batch into a member's memory.

A perceptron has a row for each image. GA-MLP has a row for each node at its usual value, which
stands for all images that lack the entity, and then one for each entity of each image.
"""

from typing import Any, NamedTuple

import triton.language as tl

from privtune.models.backends.triton.arguments import Layer, Member, Rows, Shape
from privtune.models.backends.triton.elementwise import drop
from privtune.models.backends.triton.tiles import (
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
    rows_from,
)

_SHAPE = fields_of(Shape)


class Step(NamedTuple):
    """What every phase of a step knows."""

    memory: Pointer
    """The start of the member's own."""
    member: Member
    factors: Any
    unit_keys: Pointer
    order: Pointer
    """The batch's first place in `Job.order`."""
    image_keys: Pointer
    images: Number
    is_training: Number


@jit
def with_dropout(step: Step, x: Tile, image: Tile, key_places: Tile, is_unit: Tile) -> Tile:
    """Apply any dropout to a tile, whose units have their keys at `key_places`."""
    if step.is_training * step.member.drops:
        image_keys = tl.load(step.image_keys + image, image < step.images, 0)
        unit_keys = tl.load(step.unit_keys + key_places, is_unit, 0)
        x = drop(x, image_keys, unit_keys, step.member.dropout_threshold, step.factors.dropout)
    return x


@jit
def gather_images(step: Step, layer: Layer, table: Rows, row_of: Pointer) -> None:
    """Fill the first layer's input: the empty image, and over it what each image has."""
    shape = Shape(*load_row(table.shape, 0, _SHAPE))
    keys = step.member.input_keys
    for first_image in range(0, step.images, ROWS):
        image = rows_from(first_image)
        is_image = image < step.images
        out = step.memory + layer.x + image * layer.inputs
        row = tl.load(row_of + tl.load(step.order + image, is_image, 0))

        if shape.dense_width < shape.width:
            for first in range(0, shape.width, COLUMNS):
                column = columns_from(first)
                is_column = column < shape.width
                empty = tl.load(table.empty + column, is_column, 0).broadcast_to(ROWS, COLUMNS)
                empty = with_dropout(step, empty, image, keys + column, is_column)
                tl.store(out + column, empty, is_image & is_column)
            tl.debug_barrier()

        for first in range(0, shape.dense_width, COLUMNS):
            at = columns_from(first)
            is_dense = at < shape.dense_width
            dense_column = tl.load(table.dense_columns + at, is_dense, 0)
            dense = tl.load(table.dense + row * shape.dense_width + at, is_dense, 0)
            dense = with_dropout(step, dense, image, keys + dense_column, is_dense)
            tl.store(out + dense_column, dense, is_image & is_dense)

        start = tl.load(table.starts + row)
        end = tl.load(table.starts + row + 1)
        for first in range(0, shape.most_entries, COLUMNS):
            entry = start + columns_from(first)
            is_entry = is_image & (entry < end)
            its_column = tl.load(table.columns + entry, is_entry, 0)
            value = tl.load(table.exceptions + entry, is_entry, 0)
            value = with_dropout(step, value, image, keys + its_column, is_entry)
            tl.store(out + its_column, value, is_entry)
    tl.debug_barrier()


@jit
def count_nodes(table: Rows) -> Number:
    shape = Shape(*load_row(table.shape, 0, _SHAPE))
    return shape.width // shape.features


@jit
def gather_nodes(step: Step, layer: Layer, table: Rows, row_of: Pointer) -> Number:
    """Fill the first layer's input and the member's account of its rows. Return their number."""
    shape = Shape(*load_row(table.shape, 0, _SHAPE))
    nodes = count_nodes(table)
    memory, member = step.memory, step.member
    most_rows = aligned(member.most_rows)
    ones = tl.full((ROWS, COLUMNS), 1, memory.dtype.element_ty)

    # At first, every image has every node at its usual value.
    for first_image in range(0, step.images, ROWS):
        image = rows_from(first_image)
        for first in range(0, most_rows, COLUMNS):
            column = columns_from(first)
            weight = tl.where(column < nodes, step.factors.pooling * ones, 0)
            is_inside = (image < step.images) & (column < most_rows)
            tl.store(memory + member.membership + image * most_rows + column, weight, is_inside)
    for first in range(0, nodes, ROWS):
        usual = rows_from(first)
        feature = columns_from(0)
        is_value = (usual < nodes) & (feature < shape.features)
        values = tl.load(table.empty + usual * shape.features + feature, is_value, 0)
        tl.store(memory + layer.x + usual * layer.inputs + feature, values, is_value)
        tl.store(memory + member.row_nodes + usual, usual, usual < nodes)
    tl.debug_barrier()

    rows = nodes
    for first_image in range(0, step.images, ROWS):
        image = rows_from(first_image)
        is_image = image < step.images
        table_row = tl.load(row_of + tl.load(step.order + image, is_image, 0))
        start = tl.load(table.starts + table_row)
        entries = tl.load(table.starts + table_row + 1) - start
        entities = tl.where(is_image, entries // shape.features, 0).to(tl.int32)
        first_row = rows + tl.cumsum(entities, 0) - entities
        rows += tl.sum(entities)

        membership = memory + member.membership + image * most_rows
        for first in range(0, shape.most_entries // shape.features, COLUMNS):
            entity = columns_from(first)
            is_entity = entity < entities
            entry = start + entity * shape.features
            row = first_row + entity
            node = tl.load(table.columns + entry, is_entity, 0) // shape.features
            for at in range(shape.features):
                value = tl.load(table.exceptions + entry + at, is_entity, 0)
                tl.store(memory + layer.x + row * layer.inputs + at, value, is_entity)
            tl.store(memory + member.row_nodes + row, node, is_entity)
            tl.store(membership + node, 0 * ones, is_entity)
            tl.store(membership + row, step.factors.pooling * ones, is_entity)
    tl.debug_barrier()

    for first in range(0, rows, COLUMNS):
        column = columns_from(first)
        counts = 0 * ones
        for first_image in range(0, step.images, ROWS):
            image = rows_from(first_image)
            is_inside = (image < step.images) & (column < rows)
            places = member.membership + image * most_rows + column
            counts += tl.where(tl.load(memory + places, is_inside, 0) > 0, ones, 0)
        total = tl.sum(counts, 0, keep_dims=True)
        tl.store(memory + member.row_counts + column, total, column < rows)
    tl.debug_barrier()
    return rows
