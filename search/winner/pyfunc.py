"""The model as MLflow loads it. Logged models name this module, so it stays where it is."""

import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from privtune.core.errors import InputError
from privtune.features.dataset import SCENES, Dataset, Detections, Vectors
from privtune.search.winner.inputs import dataset_for
from privtune.search.winner.model import Model


class _ServedModel:
    """Takes a table with a row per image, and returns each image's `label` and `probability`."""

    def __init__(self, folder: str) -> None:
        self._model = Model(folder)

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        if self._model.card.takes_photos:
            predictions = self._predict_photos([Path(photo) for photo in model_input["photo"]])
        else:
            predictions = self._model.predict(self._as_dataset(model_input))
        return predictions[["label", "probability"]].set_axis(model_input.index)

    def _predict_photos(self, photos: list[Path]) -> pd.DataFrame:
        # The photos are linked into one folder, and numbered because two may have the same name.
        names = [f"{number}-{photo.name}" for number, photo in enumerate(photos)]
        with tempfile.TemporaryDirectory(prefix="privtune-") as folder:
            for name, photo in zip(names, photos, strict=True):
                Path(folder, name).symlink_to(photo.resolve())
            with dataset_for(self._model.card, Path(folder)) as dataset:
                predictions = self._model.predict(dataset).set_index("image")

        for name, photo in zip(names, photos, strict=True):
            if name not in predictions.index:
                raise InputError(f"{photo}: cannot be read as a photo.")
        return predictions.loc[names]

    def _as_dataset(self, table: pd.DataFrame) -> Dataset:
        card = self._model.card
        entities, detections = self._read_detections(table)

        vectors = {}
        if SCENES in card.inputs:
            scene_count = len(card.scenes)
            if any(len(row) != scene_count for row in table[SCENES]):
                raise InputError(f"The input needs {scene_count} scenes in each row.")
            vectors[SCENES] = Vectors.of(np.reshape(list(table[SCENES]), (-1, scene_count)))

        unknown = np.full(len(table), -1, np.int8)
        return Dataset(
            name="The input",
            images=[str(number) for number in range(len(table))],
            classes=None,
            labels=unknown,
            splits=unknown,
            entities=entities,
            detections=detections,
            scenes=card.scenes,
            vectors=vectors,
            synthetic=card.synthetic,
        )

    def _read_detections(self, table: pd.DataFrame) -> tuple[list[str], Detections]:
        """Return the vocabulary, which is the model's plus any new names, and the detections."""
        card = self._model.card
        names_by_image = list(table["entities"]) if "entities" in card.inputs else []
        counts = [len(row) for row in names_by_image]
        names = [name for row in names_by_image for name in row]

        confidences = None
        if "confidences" in card.inputs:
            if [len(row) for row in table["confidences"]] != counts:
                raise InputError("The input needs one confidence for each of its entities.")
            confidences = [confidence for row in table["confidences"] for confidence in row]

        vocabulary = list(dict.fromkeys(card.entities + names))
        index_of = {name: index for index, name in enumerate(vocabulary)}
        images = np.repeat(np.arange(len(counts)), counts)
        entities = [index_of[name] for name in names]
        return vocabulary, Detections.ordered(images, entities, confidences)


def _load_pyfunc(folder: str) -> _ServedModel:
    """Load a logged model. MLflow calls this function by its name."""
    return _ServedModel(folder)
