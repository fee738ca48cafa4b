"""Reading a user's table with a column for each scene, or for each score of another source."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from privtune.core.errors import InputError
from privtune.dataset.dataset import Floats, Vectors
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource
from privtune.features.importing.tabular.tables import Table
from privtune.features.photos.names import LabelledImageMatcher

log = logging.getLogger("privtune")
_NUMBER = re.compile(r"[-+−]?([.,]?\d[\d.,]*(e[-+]?\d+)?%?|nan|inf)", re.IGNORECASE)


def read_score_table(
    source: TableSource, positions: Mapping[str, int], headers: Columns
) -> Vectors:
    """Return a row for each image. A column with no number is left out."""
    table = Table(source, ("image",), headers)
    image_column = table.required_column("image")
    columns = _columns_by_name(table, table.feature_columns())
    matcher = LabelledImageMatcher(positions)

    rows: dict[int, Floats] = {}
    # A column whose first cell is text is taken for a column of notes. If a number follows, that
    # first cell was a mistake, so its error is kept here with its line.
    text_columns: dict[str, InputError] = {}
    for cells in table:
        written = table.image_name(cells[image_column])
        image = matcher.match(written, table.place())
        if image is None:
            raise table.error(f"image {written!r} is not in the labels.")
        is_first_row = not rows
        if is_first_row:
            text_columns = {
                name: table.not_a_number(cells[column], name)
                for name, column in columns.items()
                if not _NUMBER.fullmatch(cells[column])
            }
        has_only_text = len(text_columns) == len(columns)
        for name, error in text_columns.items():
            if has_only_text or _NUMBER.fullmatch(cells[columns[name]]):
                raise error

        scores = [
            table.number(cells[column], name)
            for name, column in columns.items()
            if name not in text_columns
        ]
        row = np.array(scores, np.float32)
        earlier_row = rows.setdefault(positions[image], row)
        if not np.array_equal(earlier_row, row):
            raise table.error(f"image {written!r} has other scores on an earlier {table.unit}.")

    missing = [image for image, position in positions.items() if position not in rows]
    if missing:
        raise InputError(
            f"{source}: no row for {len(missing):,} of the labelled images, such as "
            f"{missing[0]!r}. Add their rows, or take them out of the labels."
        )
    for name in text_columns:
        log.info("%s: the column %r holds no number, so it is left out.", source, name)
    names = [name for name in columns if name not in text_columns]
    return Vectors.of(np.stack([rows[position] for position in range(len(positions))]), names)


def _columns_by_name(table: Table, positions: Sequence[int]) -> dict[str, int]:
    """Return the position of each of these columns, sorted by name.

    Names are put in lower case, unless two of them would then be the same.
    """
    headers = {column: table.header[column] for column in positions}
    if not headers:
        raise InputError(f"{table.source}: has no column of scores.")
    commonest, count = Counter(headers.values()).most_common(1)[0]
    if count > 1:
        raise InputError(f"{table.source}: two columns are called {commonest!r}. Rename one.")

    lower_case_counts = Counter(header.lower() for header in headers.values())
    columns = {}
    for column, header in headers.items():
        needs_its_case = lower_case_counts[header.lower()] > 1
        name = header if needs_its_case else header.lower()
        columns[name] = column
    return dict(sorted(columns.items()))
