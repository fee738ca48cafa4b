"""A table of relations, each between two of an image's objects."""

import logging
from collections.abc import Mapping, Sequence

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.dataset import Relations
from privtune.dataset.spelling import class_key, clean_name
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource
from privtune.features.importing.tabular.tables import Table
from privtune.features.photos.names import LabelledImageMatcher

log = logging.getLogger("privtune")


def read_relations(
    source: TableSource,
    images: Sequence[str],
    instances: Mapping[tuple[str, str], int],
    columns: Columns,
) -> Relations:
    """Read the table.

    Args:
        instances: the position among the detections, by an image and its `instance`.
    """
    if not instances:
        raise InputError(
            f"{source}: its objects cannot be found, because no table in --entities has a column "
            "`instance`. Add one that numbers the objects within each image."
        )
    table = Table(source, ("image", "subject", "object"), columns, images=images)
    image_column, *end_columns = map(table.required_column, ("image", "subject", "object"))
    kind_column, weight_column = table.column("relation"), table.column("weight")
    matcher = LabelledImageMatcher(dict.fromkeys(images))

    matches: dict[str, str | None] = {}
    weights: dict[tuple[int, int, str], float] = {}
    rows = 0
    for rows, cells in enumerate(table, 1):  # noqa: B007
        name = cells[image_column]
        if name not in matches:
            matches[name] = matcher.match(table.image_name(name), table.place())
        if (image := matches[name]) is None:
            raise table.error(f"image {name!r} is not in the labels.")

        ends = []
        for column in end_columns:
            if (instance := (image, class_key(cells[column]))) not in instances:
                raise table.error(
                    f"its {table.header[column]} is {cells[column]!r}, and {name!r} has no such "
                    "instance among its entities."
                )
            ends.append(instances[instance])
        kind = "" if kind_column is None else clean_name(cells[kind_column]).casefold()
        weight = 1 if weight_column is None else _weight(table, cells[weight_column])
        if weights.setdefault((ends[0], ends[1], kind), weight) != weight:
            raise table.error("this relation was given before, with another weight.")

    if not weights:
        raise InputError(f"{source}: holds no relation.")
    if repeats := rows - len(weights):
        log.info("%s: left out %s that was given before.", source, counted(repeats, "relation"))
    subjects, objects, kinds = zip(*weights, strict=True)
    return Relations.ordered(
        subjects,
        objects,
        kinds if kind_column is not None else None,
        list(weights.values()) if weight_column is not None else None,
    )


def _weight(table: Table, cell: str) -> float:
    weight = table.number(cell, "the weight")
    if weight < 0:
        raise table.error(f"the weight is {cell!r}, and it cannot be below 0.")
    return weight
