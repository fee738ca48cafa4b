"""The `group` column of a label table.

Version 0.1 ignored such a column, so nothing in it stops an import unless the user has named it
with `--group-column`.
"""

import logging
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from privtune.core.words import counted
from privtune.features.groups import merge_groups, number_equal_keys
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.tables import ROUNDED_ID, Table

log = logging.getLogger("privtune")

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]00?")
"""pandas writes 7 as 7.0 in a column that has empty cells."""
_MISSING_VALUES = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unknown", "\\n", "-", "?"}


@dataclass(frozen=True)
class NamedGroups:
    """The groups that the user gave."""

    source: str = ""
    """What a message calls the table or dataset that they come from."""
    by_image: Mapping[str, str] = field(default_factory=dict)
    """An image without a group is not in here."""
    is_required: bool = False
    """Whether the user named the column, which must then never be ignored."""


class _Cell(NamedTuple):
    name: str
    image: str
    line: int


class GroupColumn:
    """Collects the groups of a table while its rows are read."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self._table = table
        self._is_required = columns.is_named("group")
        self._cells: list[_Cell] = []
        self._placeholders: list[_Cell] = []

        positions = columns.positions(table.header, "group")
        if len(positions) > 1 and not self._is_required:
            header = table.header[positions[0]]
            log.warning("%s: two columns are called %r, so neither is used.", table.source, header)
            self._position = None
        else:
            self._position = table.column("group")

    def read(self, image: str, cells: Sequence[str]) -> None:
        """Take the group from the row that the table has just given."""
        if self._position is None or not cells[self._position]:
            return
        name = " ".join(cells[self._position].split())
        if whole_number := _WHOLE_NUMBER.fullmatch(name):
            name = whole_number[1]
        found = self._placeholders if name.casefold() in _MISSING_VALUES else self._cells
        found.append(_Cell(name, image, self._table.line))

    def groups(self, split_words: Collection[str]) -> NamedGroups:
        """Return each image's group. A column that holds only `split_words` names no groups."""
        self._warn(self._placeholders, "is taken to mean that the image has no group")
        self._warn(
            [cell for cell in self._cells if ROUNDED_ID.fullmatch(cell.name)],
            "may be a number that a spreadsheet rounded, which would join different groups",
        )

        source = str(self._table.source)
        holds_splits = all(cell.name.casefold() in split_words for cell in self._cells)
        if self._cells and holds_splits and not self._is_required:
            log.warning("%s: the group column holds names of splits, so it is ignored.", source)
            return NamedGroups(source)
        return NamedGroups(source, self._name_by_image(), self._is_required)

    def _name_by_image(self) -> dict[str, str]:
        # A group takes the name of its first cell. Sorting makes that independent of the rows.
        cells = sorted(self._cells)
        by_name = number_equal_keys(cell.name.casefold() for cell in cells)
        by_image = number_equal_keys(cell.image for cell in cells)

        in_second_group = np.flatnonzero(by_name != by_name[by_image])
        if len(in_second_group):
            conflicts = [cells[position] for position in in_second_group]
            other = cells[by_image[in_second_group[0]]]
            self._warn(
                conflicts,
                f"holds image {other.image!r}, and so does {other.name!r} on {self._table.unit} "
                f"{other.line}. Groups that share an image become one",
            )
            by_name = merge_groups(by_name, by_image)
        return {cell.image: cells[first].name for cell, first in zip(cells, by_name, strict=True)}

    def _warn(self, cells: Sequence[_Cell], finding: str) -> None:
        if cells:
            first = cells[0]
            cause = f"the group {first.name!r} {finding} ({counted(len(cells), 'such row')})."
            log.warning("%s", self._table.error(cause, first.line))
