"""The `group` column of a label table."""

import logging
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.groups import merge_groups, number_equal_keys
from privtune.dataset.spelling import SPLIT_SPELLINGS
from privtune.features.importing.tabular.frames import column_option
from privtune.features.importing.tabular.tables import ROUNDED_ID, Table

log = logging.getLogger("privtune")

_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]00?")
"""pandas writes 7 as 7.0 in a column that has empty cells."""
_MISSING_VALUES = {"na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unknown", "\\n", "-", "?"}


class _Cell(NamedTuple):
    name: str
    image: str
    line: int


class GroupColumn:
    """Collects the groups of a table while its rows are read."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._position = table.column("group")
        self._cells: list[_Cell] = []
        self._placeholders: list[_Cell] = []

    def read(self, image: str, cells: Sequence[str]) -> None:
        """Take the group from the row that the table has just given."""
        if self._position is None or not cells[self._position]:
            return
        name = " ".join(cells[self._position].split())
        if ROUNDED_ID.fullmatch(name):
            raise self._table.error(
                f"the group {name!r} is a number that a spreadsheet rounded. Format the column as "
                "text and export it again."
            )
        if whole_number := _WHOLE_NUMBER.fullmatch(name):
            name = whole_number[1]
        found = self._placeholders if name.casefold() in _MISSING_VALUES else self._cells
        found.append(_Cell(name, image, self._table.line))

    def groups(self) -> dict[str, str]:
        """Return the group of each image that has one."""
        source = self._table.source
        if self._cells and all(cell.name.casefold() in SPLIT_SPELLINGS for cell in self._cells):
            raise InputError(
                f"{source}: the group column holds names of splits. Say "
                f"{column_option(source, 'group', 'none')}."
            )
        self._report(self._placeholders, "means that the image has no group")
        return self._name_by_image()

    def _name_by_image(self) -> dict[str, str]:
        # A group takes the name of its first cell. Sorting makes that independent of the rows.
        cells = sorted(self._cells)
        by_name = number_equal_keys(cell.name.casefold() for cell in cells)
        by_image = number_equal_keys(cell.image for cell in cells)

        in_second_group = np.flatnonzero(by_name != by_name[by_image])
        if len(in_second_group):
            conflicts = [cells[position] for position in in_second_group]
            other = cells[by_image[in_second_group[0]]]
            self._report(
                conflicts,
                f"holds image {other.image!r}, and so does {other.name!r} on {self._table.unit} "
                f"{other.line}. Groups that share an image become one",
            )
            by_name = merge_groups(by_name, by_image)
        return {cell.image: cells[first].name for cell, first in zip(cells, by_name, strict=True)}

    def _report(self, cells: Sequence[_Cell], finding: str) -> None:
        if cells:
            first = cells[0]
            cause = f"the group {first.name!r} {finding} ({counted(len(cells), 'such row')})."
            log.info("%s", self._table.error(cause, first.line))
