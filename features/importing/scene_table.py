"""A user's table of scene scores."""

import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from privtune.core.errors import InputError
from privtune.features.dataset import Floats
from privtune.features.importing.columns import Columns
from privtune.features.importing.tables import Table

log = logging.getLogger("privtune")
_SCORE = re.compile(r"[-+−]?([.,]?\d[\d.,]*(e[-+]?\d+)?%?|nan|inf)", re.IGNORECASE)


def read_scenes(
    path: Path, positions: Mapping[str, int], headers: Columns
) -> tuple[list[str], Floats]:
    """Return the scenes' names and `[images, scenes]`. A column with no number is left out."""
    table = Table(path, ("image",), headers)
    image_at = table.required_column("image")
    columns = _named_columns(table, image_at)
    rows: dict[int, Floats] = {}
    # For each column that starts with text, the error that it is if a number follows.
    texts: dict[str, InputError] = {}
    for cells in table:
        image = table.position(cells[image_at], positions)
        if not rows:
            texts = {
                name: table.not_a_number(cells[at], name)
                for name, at in columns.items()
                if not _SCORE.fullmatch(cells[at])
            }
        for name, error in texts.items():
            if _SCORE.fullmatch(cells[columns[name]]) or len(texts) == len(columns):
                raise error
        scores = [table.number(cells[at], n) for n, at in columns.items() if n not in texts]
        row = np.array(scores, np.float32)
        if not np.array_equal(rows.setdefault(image, row), row):
            raise table.error(
                f"image {cells[image_at]!r} has other scores on an earlier {table.unit}."
            )
    if missing := [image for image, position in positions.items() if position not in rows]:
        raise InputError(
            f"{path}: no row for {len(missing):,} of the labelled images, such as {missing[0]!r}."
        )
    for name in texts:
        log.warning("%s: the column %r holds no number, so it is no scene.", path, name)
    names = [name for name in columns if name not in texts]
    return names, np.stack([rows[at] for at in range(len(positions))])


def _named_columns(table: Table, image_at: int) -> dict[str, int]:
    """Return positions by sorted name. A name keeps its capitals only to differ from another."""
    # A column with no name is a row index or a trailing separator.
    written = {at: name for at, name in enumerate(table.header) if name and at != image_at}
    name, times = Counter(written.values()).most_common(1)[0]
    if times > 1:
        raise InputError(f"{table.path}: two columns are called {name!r}.")
    alike = Counter(name.lower() for name in written.values())
    return dict(sorted((n if alike[n.lower()] > 1 else n.lower(), at) for at, n in written.items()))
