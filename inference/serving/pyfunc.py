"""The model as MLflow loads it."""

import dataclasses
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from privtune.dataset.dataset import Tagging
from privtune.dataset.decoding import UnreadableError
from privtune.dataset.sources import SOURCES, WordSource
from privtune.inference.model import FittedModel
from privtune.inference.serving.networks import with_carried_networks
from privtune.inference.serving.payloads import install_parser
from privtune.inference.serving.photo_files import owners_photo_folder, read_photo
from privtune.inference.serving.photos import PhotoExtractor
from privtune.inference.serving.rows import RequestError, Row, checked_rows, checked_threshold
from privtune.inference.serving.signature import (
    PHOTO,
    THRESHOLD,
    default_threshold,
    input_columns,
    output_columns,
)
from privtune.inference.serving.single_image import examples_of_row, margins_of
from privtune.inference.serving.vocabulary import Vocabulary
from privtune.models.inputs.examples import Examples

_Answer = dict[str, Any]
"""One image's cells, by the names of the output columns."""

# The server answers in several threads, and torch's settings belong to the whole process.
_one_image_at_a_time = threading.Lock()


class _ServedModel:
    """Takes a table with a row per image, and returns each image's `label` and probabilities.

    A row's answer depends on that row and the threshold, and on nothing else.
    """

    def __init__(self, folder: str) -> None:
        stored = FittedModel.load(Path(folder))
        self._card = with_carried_networks(stored.card, Path(folder))
        self._model = dataclasses.replace(stored, card=self._card).check()
        self._vocabulary = Vocabulary(self._card)
        self._photo_folder = owners_photo_folder() if self._card.takes_photos else None
        self._extractor = PhotoExtractor(self._card) if self._card.takes_photos else None

    def predict(
        self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        card = self._card
        threshold = self._other_threshold(params or {})
        rows = checked_rows(model_input.to_dict("records"), input_columns(card), card.widths)

        answers = []
        for number, row in enumerate(map(self._vocabulary.respelled, rows), 1):
            if self._extractor:
                answer = self._answer_photo(self._extractor, row, threshold)
            else:
                answer = self._answer_features(row, number, threshold)
            answers.append(answer | self._vocabulary.unknown_counts(row))
        return self._as_table(answers).set_axis(model_input.index)

    def _other_threshold(self, params: Mapping[str, Any]) -> float | None:
        """Return the threshold that a request wants in place of the model's own, if any."""
        default = default_threshold(self._card)
        given = params.get(THRESHOLD, default)
        if given == default:
            return None
        if self._card.threshold is None:
            raise RequestError(
                f"The model gives each image one of {self._card.target.summary}, so it has no "
                "threshold. Leave the parameter out."
            )
        return checked_threshold(given)

    def _answer_features(self, row: Row, number: int, threshold: float | None) -> _Answer:
        image = _with_words(examples_of_row(self._vocabulary.without_unknown_entities(row)), row)
        with _one_image_at_a_time:
            margins = margins_of(self._model, image)
        if np.isnan(margins).any():
            raise RequestError(f"Row {number}: its values are too large for the model.")
        return self._answer(margins, threshold) | {"warning": self._vocabulary.warning(row)}

    def _answer_photo(
        self, extractor: PhotoExtractor, row: Row, threshold: float | None
    ) -> _Answer:
        """A photo that cannot be read gets an `error`, and the others still get their answers."""
        try:
            with _one_image_at_a_time:
                photo = read_photo(row[PHOTO], self._photo_folder)
                margins = margins_of(self._model, _with_words(extractor.examples(photo), row))
            if np.isnan(margins).any():
                raise UnreadableError("the model's output for it is not a number")
        except UnreadableError as error:
            unanswered = dict.fromkeys(["label", *self._card.target.probability_columns])
            return unanswered | {"error": f"{error}."}
        return self._answer(margins, threshold) | {"error": None}

    def _answer(self, margins: NDArray[np.float64], threshold: float | None) -> _Answer:
        """Return the label and the probabilities."""
        target = self._card.target
        probabilities = target.probabilities(margins)
        # The stored threshold is rounded from a margin. Comparing the margins repeats the search's
        # decision even where their probabilities round to the same number, such as 1.
        if threshold is None:
            labels = self._model.labels_of(margins)
        else:
            labels = target.names_of(probabilities > threshold)
        by_column = zip(target.probability_columns, probabilities.ravel().tolist(), strict=True)
        return {"label": labels.item(), **dict(by_column)}

    def _as_table(self, answers: list[_Answer]) -> pd.DataFrame:
        # With pandas' default types a missing value would be NaN, which JSON does not have.
        columns = output_columns(self._card)
        table = pd.DataFrame(answers, columns=[column.name for column in columns], dtype=object)
        number_type = "Float64" if self._extractor else "float64"
        table = table.astype(dict.fromkeys(self._card.target.probability_columns, number_type))
        filled = [str(column.name) for column in columns if column.required]
        table[filled] = table[filled].infer_objects()
        return table


def _with_words(image: Examples, row: Row) -> Examples:
    """Give one image the tags and other words of its row."""
    # The encoder finds a word by its name, and leaves out those that it does not know.
    words = {
        column: Tagging.ordered(cell, [0] * len(cell), range(len(cell)))
        for column, cell in row.items()
        if isinstance(SOURCES.get(column), WordSource)
    }
    return dataclasses.replace(image, words=words)


def _load_pyfunc(folder: str) -> _ServedModel:
    """Load a logged model. MLflow calls this function by its name."""
    install_parser()
    return _ServedModel(folder)
