"""What stays out of an MLflow that other people may read, which is any but the default store.

The process that uses this never imports torch, so it knows a model only by its card.
"""

import re
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from privtune.features.photos.discovery import PHOTO_SUFFIXES
from privtune.inference.card import ModelCard

_FAMILIES_WITH_TRAINING_ROWS = ("dmfp",)
"""DMFP keeps training images as its neighbours. The other families keep weights and statistics."""

_HIDDEN_NAME = "(an image that is named only in the search folder)"
_NAME_IN_REPORT = re.compile(r'(?<=<td class="text name">)[^<]*')
"""The report lists a model's worst mistakes, each with its true class."""
_SUFFIXES = "|".join(map(re.escape, sorted(PHOTO_SUFFIXES)))
_PHOTO_PATH = re.compile(rf"(?<![\w+/<])/[^\n<]{{0,4096}}(?:{_SUFFIXES})\b", re.IGNORECASE)
"""The absolute path of a photo, as in the error of a run whose photo is gone."""


def private_content(card: ModelCard) -> str | None:
    """Say what a model holds of the people behind its training data, if anything."""
    contents = []
    if card.words:
        contents.append(f"the words of your users' {' and '.join(card.words)}")
    if card.config["model"] in _FAMILIES_WITH_TRAINING_ROWS:
        contents.append("a row for each of many training images")
    return " and ".join(contents) or None


def without_photo_paths(error: str) -> str:
    return _PHOTO_PATH.sub(_HIDDEN_NAME, error)


def without_image_names(file: Path) -> bytes:
    """Return the content of a search's report, table or spec, with no name of an image in it."""
    if file.suffix == ".html":
        page = _NAME_IN_REPORT.sub(_HIDDEN_NAME, file.read_text(encoding="utf-8"))
        return without_photo_paths(page).encode()

    if file.suffix == ".parquet":
        runs = pq.read_table(file)
        column = runs.schema.field("error")
        errors = [error and without_photo_paths(error) for error in runs["error"].to_pylist()]
        position = runs.schema.get_field_index("error")
        content = pa.BufferOutputStream()
        pq.write_table(runs.set_column(position, column, pa.array(errors, column.type)), content)
        return bytes(content.getvalue())

    return file.read_bytes()
