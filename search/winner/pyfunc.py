"""The model as MLflow loads it. Logged models name this module, so it stays where it is."""

import dataclasses
import logging
import math
import threading
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privtune.features.importing.tags import clean_tag
from privtune.features.photos.decoding import UnreadableError
from privtune.features.spelling import clean_name
from privtune.models.inputs.examples import Examples, Tagging
from privtune.models.training.measures import probability
from privtune.search.winner.card import TAGS
from privtune.search.winner.model import Model
from privtune.search.winner.serving.networks import with_carried_networks
from privtune.search.winner.serving.payloads import install_parser
from privtune.search.winner.serving.photos import PhotoExtractor
from privtune.search.winner.serving.rows import (
    RequestError,
    Row,
    checked_rows,
    checked_threshold,
    shown,
)
from privtune.search.winner.serving.signature import PHOTO, THRESHOLD, input_columns
from privtune.search.winner.serving.single_image import examples_of_row, margin_of
from privtune.search.winner.stored import StoredModel

_log = logging.getLogger("privtune")

# The server answers in several threads, and torch's settings belong to the whole process.
_one_image_at_a_time = threading.Lock()


class _ServedModel:
    """Takes a table with a row per image, and returns each image's `label` and `probability`.

    A row's answer depends on that row and the threshold, and on nothing else.
    """

    def __init__(self, folder: str) -> None:
        stored = StoredModel.read(Path(folder))
        self._card = with_carried_networks(stored.card, Path(folder))
        self._model = Model(dataclasses.replace(stored, card=self._card))
        self._known_entities = frozenset(self._card.entities)
        self._entity_spellings = {clean_name(name): name for name in self._card.entities}
        self._extractor = PhotoExtractor(self._card) if self._card.takes_photos else None

    def predict(
        self, model_input: pd.DataFrame, params: Mapping[str, Any] | None = None
    ) -> pd.DataFrame:
        card = self._card
        threshold = checked_threshold((params or {}).get(THRESHOLD, card.threshold))
        rows = checked_rows(model_input.to_dict("records"), input_columns(card), len(card.scenes))

        if self._extractor:
            answers = self._answer_photos(self._extractor, rows, threshold)
        else:
            answers = self._answer_features(rows, threshold)
        return answers.set_axis(model_input.index)

    def _answer_features(self, rows: list[Row], threshold: float) -> pd.DataFrame:
        if "entities" in self._card.inputs:
            rows = [
                {**row, "entities": list(map(self._respelled, row["entities"]))} for row in rows
            ]
            self._log_unknown_entities(rows)

        answers = []
        for number, row in enumerate(rows, 1):
            with _one_image_at_a_time:
                margin = margin_of(self._model, _with_tags(examples_of_row(row), row))
            if math.isnan(margin):
                raise RequestError(f"Row {number}: its values are too large for the model.")
            answers.append(self._answer(margin, threshold))
        return pd.DataFrame(answers, columns=["label", "probability"])

    def _answer_photos(
        self, extractor: PhotoExtractor, rows: list[Row], threshold: float
    ) -> pd.DataFrame:
        """A photo that cannot be read gets an `error`, and the others still get their answers."""
        answers: list[tuple[str | None, float | None, str | None]] = []
        for row in rows:
            try:
                with _one_image_at_a_time:
                    image = _with_tags(extractor.examples(row[PHOTO]), row)
                    margin = margin_of(self._model, image)
                if math.isnan(margin):
                    raise UnreadableError("the model's output for it is not a number")
                answers.append((*self._answer(margin, threshold), None))
            except UnreadableError as error:
                _log.warning("The photo %s has no answer: %s.", shown(row[PHOTO]), error)
                answers.append((None, None, f"{error}."))

        # With pandas' default types a missing value would be NaN, which JSON does not have.
        table = pd.DataFrame(answers, columns=["label", "probability", "error"], dtype=object)
        return table.astype({"probability": "Float64"})

    def _answer(self, margin: float, threshold: float) -> tuple[str, float]:
        """Return the label and the probability."""
        card = self._card
        positive_share = float(probability(np.float64(margin)))
        # The stored threshold is rounded from a margin. Comparing the margins repeats the search's
        # decision even where their probabilities round to the same number, such as 1.
        is_stored = threshold == card.threshold
        is_positive = margin > card.cut if is_stored else positive_share > threshold
        return card.classes[is_positive], positive_share

    def _respelled(self, entity: str) -> str:
        if entity in self._known_entities:
            return entity
        return self._entity_spellings.get(clean_name(entity), entity)

    def _log_unknown_entities(self, rows: list[Row]) -> None:
        names = [name for row in rows for name in row["entities"]]
        unknown = Counter(name for name in names if name not in self._known_entities)
        if unknown:
            ((most_common, _),) = unknown.most_common(1)
            _log.warning(
                "%s of a request's %s entities are unknown, such as %s. They play no part.",
                f"{unknown.total():,}",
                f"{len(names):,}",
                shown(most_common),
            )


def _with_tags(image: Examples, row: Row) -> Examples:
    """Give one image the tags of its row, in the spelling that an import gives them."""
    if TAGS not in row:
        return image
    # The encoder finds a tag by its name, and leaves out those that it does not know.
    names = sorted({clean_tag(tag) for tag in row[TAGS]})
    tagging = Tagging(names, np.zeros(len(names), np.int32), np.arange(len(names), dtype=np.int32))
    return dataclasses.replace(image, tagging=tagging)


def _load_pyfunc(folder: str) -> _ServedModel:
    """Load a logged model. MLflow calls this function by its name."""
    install_parser()
    return _ServedModel(folder)
