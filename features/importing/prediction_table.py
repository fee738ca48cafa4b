"""Reading a table of predictions, which any tool may have written, for a dataset's images."""

import re
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import NamedTuple

from privtune.core.errors import InputError
from privtune.core.files import spreadsheet_text
from privtune.dataset.spelling import class_key
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource
from privtune.features.importing.tabular.tables import MissingColumnError, Table
from privtune.features.photos.names import LabelledImageMatcher

_OTHER_IMAGE_HEADERS = ("file", "path", "image path", "file path", "filepath", "id")
_DECISION_HEADERS = (
    ("prediction", "predicted", "pred", "y pred", "predicted label", "predicted class"),
    ("label", "labels", "privacy", "class"),
)
"""Beside a header of the first kind, one of the second is over the true labels."""
_PROBABILITY_HEADER = re.compile(r"(?:probability|proba|prob|score)(?: (.+))?")
_NO_VALUE = {"", "na", "n/a", "nan", "null"}


class Prediction(NamedTuple):
    line: int
    label: str
    """It is empty if the table has no labels."""
    probabilities: tuple[float, ...]
    """In the order of `PredictionTable.probability_columns`."""


def header_key(text: str) -> str:
    """Return what all spellings of a header, or of a class within one, share."""
    return class_key(text.replace("_", " "))


class PredictionTable:
    """A table with an image column, and a label, probabilities or both.

    Attributes:
        probability_columns: their positions, by the `header_key` of the class that each names. A
            plain `probability` has an empty key.
    """

    def __init__(self, source: TableSource) -> None:
        self.table = _open_table(source)
        headers = [header_key(header) for header in self.table.header]

        found = (
            [position for position, header in enumerate(headers) if header in spellings]
            for spellings in _DECISION_HEADERS
        )
        self.label_column: int | None = None
        if positions := next(filter(None, found), None):
            self.label_column = self._only(positions)

        by_class: dict[str, list[int]] = {}
        for position, header in enumerate(headers):
            if match := _PROBABILITY_HEADER.fullmatch(header):
                by_class.setdefault(class_key(match[1] or ""), []).append(position)
        self.probability_columns = {name: self._only(at) for name, at in by_class.items()}

        if self.label_column is None and not self.probability_columns:
            raise self.table.error(
                "no column is called 'label', 'probability' or 'probability_NAME'. Give the "
                "predictions such a header."
            )
        self.header_line = self.table.line

    def labels(self) -> set[str]:
        """Return the `class_key` of each different label."""
        if self.label_column is None:
            return set()
        return {class_key(_text(cells[self.label_column])) for cells in self.table} - _NO_VALUE

    def read(
        self, images: Collection[str], multi_label: bool
    ) -> tuple[dict[str, Prediction], list[str]]:
        """Return the prediction for each of `images` that has one, and the names that fit none."""
        matcher = LabelledImageMatcher(set(images))
        predictions: dict[str, Prediction] = {}
        unmatched: dict[str, None] = {}
        for name, prediction in self._rows(multi_label):
            image = matcher.match(name, self.table.place())
            if image is None:
                unmatched[name] = None
                continue
            earlier = predictions.setdefault(image, prediction)
            is_same_label = class_key(earlier.label) == class_key(prediction.label)
            if not is_same_label or earlier.probabilities != prediction.probabilities:
                raise self.table.error(
                    f"image {name!r} has another prediction on {self.table.unit} {earlier.line}."
                )
        return predictions, list(unmatched)

    def _rows(self, multi_label: bool) -> Iterator[tuple[str, Prediction]]:
        image_column = self.table.required_column("image")
        positions = self.probability_columns.values()
        for cells in self.table:
            name = _text(self.table.image_name(cells[image_column]))
            label = "" if self.label_column is None else _text(cells[self.label_column])

            # A tool that failed on an image leaves its row empty. Of many labels, none may apply.
            values = [label, *(cells[position] for position in positions)]
            is_empty = all(value.casefold() in _NO_VALUE for value in values)
            if is_empty and (positions or not multi_label):
                continue
            probabilities = tuple(self._probability(cells, position) for position in positions)
            yield name, Prediction(self.table.line, label, probabilities)

    def _probability(self, cells: list[str], position: int) -> float:
        header, cell = self.table.header[position], cells[position]
        value = self.table.number(cell, header)
        if not 0 <= value <= 1:
            raise self.table.error(f"{header} is {cell!r}, and a probability is from 0 to 1.")
        return value

    def _only(self, positions: list[int]) -> int:
        if len(positions) > 1:
            first, second = (self.table.header[position] for position in positions[:2])
            raise self.table.error(
                f"both {first!r} and {second!r} could hold the predictions. Rename one."
            )
        return positions[0]


def _open_table(source: TableSource) -> Table:
    for header in (None, *_OTHER_IMAGE_HEADERS):
        with suppress(MissingColumnError):
            return Table(source, ("image",), Columns({"image": header}))
    raise InputError(
        f"{source}: no column is called 'image'. A table of predictions needs a header with "
        "'image', and 'label' or 'probability'."
    )


def _text(cell: str) -> str:
    """Take off the apostrophe with which `predict` keeps a name from being a formula."""
    return cell[1:] if spreadsheet_text(cell[1:]) == cell else cell
