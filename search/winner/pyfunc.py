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


class _Served:
    def __init__(self, folder: str) -> None:
        self._model = Model(folder)

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> pd.DataFrame:
        if self._model.card.takes_photos:
            predictions = self._of_photos([Path(photo) for photo in model_input["photo"]])
        else:
            predictions = self._model.predict(self._dataset(model_input))
        return predictions[["label", "probability"]].set_axis(model_input.index)

    def _of_photos(self, photos: list[Path]) -> pd.DataFrame:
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

    def _dataset(self, table: pd.DataFrame) -> Dataset:
        card, unknown = self._model.card, np.full(len(table), -1, np.int8)
        found = list(table["entities"]) if "entities" in card.inputs else []
        names = [name for own in found for name in own]
        position = {name: at for at, name in enumerate(dict.fromkeys(card.entities + names))}
        confidences, vectors = None, {}
        if "confidences" in card.inputs:
            if list(map(len, table["confidences"])) != list(map(len, found)):
                raise InputError("The input needs one confidence for each of its entities.")
            confidences = [value for own in table["confidences"] for value in own]
        if SCENES in card.inputs:
            if set(map(len, table[SCENES])) - {len(card.scenes)}:
                raise InputError(f"The input needs {len(card.scenes)} scenes in each row.")
            vectors[SCENES] = Vectors.of(np.reshape(list(table[SCENES]), (-1, len(card.scenes))))
        image = np.repeat(np.arange(len(found)), list(map(len, found)))
        return Dataset(
            name="The input",
            images=[str(number) for number in range(len(table))],
            classes=None,
            labels=unknown,
            splits=unknown,
            entities=list(position),
            detections=Detections.ordered(image, [position[n] for n in names], confidences),
            scenes=card.scenes,
            vectors=vectors,
            synthetic=card.synthetic,
        )


def _load_pyfunc(folder: str) -> _Served:
    return _Served(folder)
