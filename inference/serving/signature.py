"""What a logged model takes and returns, and an example of its input."""

import base64
import io
from typing import Any

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

from privtune.dataset.dataset import ENTITIES
from privtune.dataset.sources import SOURCES
from privtune.inference.card import GRAPH_INPUTS, ModelCard

PHOTO = "photo"
THRESHOLD = "threshold"
_EXAMPLE_TAGS = [["a tag", "another tag"], ["a third tag"]]
"""They are not from the model's vocabulary, because MLflow shows the example to every visitor."""


def input_columns(card: ModelCard) -> list[str]:
    if card.takes_photos:
        # Words, such as tags, are the one thing that is not extracted from a photo.
        return [PHOTO, *card.words]
    # A model that reads nothing, such as the random baseline, still needs a row per image.
    return card.inputs or ["entities"]


def name_columns(card: ModelCard) -> list[str]:
    """Return the columns in which a client sends names that the model may not know."""
    return [
        name
        for name in input_columns(card)
        if holds_text(name) and name in {*card.inputs} & {*SOURCES}
    ]


def holds_text(column: str) -> bool:
    """Say whether a request's column has lists of words."""
    return column == "relation_kinds" or (column in SOURCES and SOURCES[column].holds_text)


def unknown_count(column: str) -> str:
    """Return the column of the answer that counts the unknown names in one of the request."""
    return f"unknown_{column}"


def output_columns(card: ModelCard) -> list[ColSpec]:
    # A photo that cannot be read gets an error in place of a label and a probability.
    always_answers = not card.takes_photos
    return [
        ColSpec("string", "label", required=always_answers),
        *(
            ColSpec("double", name, required=always_answers)
            for name in card.target.probability_columns
        ),
        *(ColSpec("long", unknown_count(name)) for name in name_columns(card)),
        ColSpec("string", "warning" if always_answers else "error", required=False),
    ]


def default_threshold(card: ModelCard) -> float | None:
    """Return the parameter's value that leaves a model to decide as it did in its search."""
    if card.unsure_range:
        return None  # Any threshold, even its own, asks such a model to answer every image.
    return card.threshold if isinstance(card.threshold, float) else None


def signature(card: ModelCard) -> ModelSignature:
    inputs = [ColSpec(_column_type(name), name) for name in input_columns(card)]
    outputs = output_columns(card)
    params = [ParamSpec(THRESHOLD, DataType.double, default_threshold(card))]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)), ParamSchema(params))


def input_example(card: ModelCard) -> pd.DataFrame:
    """Return rows that the model accepts. They are made up, so no image of the user's is logged."""
    entities = card.names_read(ENTITIES)
    detected = [entities[:1] + entities[:2], entities[-1:]]

    def cells(column: str) -> list[Any]:
        if column == PHOTO:
            return [_grey_photo()]
        if column == ENTITIES:
            return detected
        if column == "confidences":
            return [[0.9] * len(row) for row in detected]
        if column == "boxes":
            return [[0.25, 0.25, 0.5, 0.5] * len(row) for row in detected]
        if column in GRAPH_INPUTS:
            relation = {"relations": [0.0, 0.0], "relation_weights": [1.0]}.get(column, ["on"])
            return [relation] * 2
        return _EXAMPLE_TAGS if holds_text(column) else [[0.0] * card.widths[column]] * 2

    rows = 1 if card.takes_photos else 2
    return pd.DataFrame({column: cells(column)[:rows] for column in input_columns(card)})


def _column_type(column: str) -> Array | DataType:
    if column == PHOTO:
        return DataType.string
    return Array(DataType.string if holds_text(column) else DataType.double)


def _grey_photo() -> str:
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (32, 32), "grey").save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
