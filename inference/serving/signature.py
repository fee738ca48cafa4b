"""What a logged model takes and returns, and an example of its input."""

import base64
import io

import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, ParamSchema, ParamSpec, Schema

from privtune.inference.card import ENTITIES, TAGS, ModelCard

PHOTO = "photo"
THRESHOLD = "threshold"
UNKNOWN_COUNTS = {ENTITIES: "unknown_entities", TAGS: "unknown_tags"}
"""For each column of names in a request, the column of the answer that counts the unknown ones."""

_COLUMN_TYPES: dict[str, Array | DataType] = {
    "entities": Array(DataType.string),
    "confidences": Array(DataType.double),
    "scenes": Array(DataType.double),
    TAGS: Array(DataType.string),
    PHOTO: DataType.string,
}
_EXAMPLE_TAGS = [["a tag", "another tag"], ["a third tag"]]
"""They are not from the model's vocabulary, because MLflow shows the example to every visitor."""


def input_columns(card: ModelCard) -> list[str]:
    if card.takes_photos:
        # Tags are the one thing that cannot be extracted from a photo.
        return [PHOTO, TAGS] if TAGS in card.inputs else [PHOTO]
    # A model that reads nothing, such as the random baseline, still needs a row per image.
    return card.inputs or ["entities"]


def name_columns(card: ModelCard) -> list[str]:
    """Return the columns in which a client sends names that the model may not know."""
    columns = input_columns(card)
    return [name for name in UNKNOWN_COUNTS if name in columns and name in card.inputs]


def output_columns(card: ModelCard) -> list[ColSpec]:
    # A photo that cannot be read gets an error in place of a label and a probability.
    always_answers = not card.takes_photos
    return [
        ColSpec("string", "label", required=always_answers),
        ColSpec("double", "probability", required=always_answers),
        *(ColSpec("long", UNKNOWN_COUNTS[name]) for name in name_columns(card)),
        ColSpec("string", "warning" if always_answers else "error", required=False),
    ]


def signature(card: ModelCard) -> ModelSignature:
    inputs = [ColSpec(_COLUMN_TYPES[name], name) for name in input_columns(card)]
    outputs = output_columns(card)
    params = [ParamSpec(THRESHOLD, DataType.double, card.threshold)]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)), ParamSchema(params))


def input_example(card: ModelCard) -> pd.DataFrame:
    """Return rows that the model accepts. They are made up, so no image of the user's is logged."""
    if card.takes_photos:
        row = {PHOTO: _grey_photo(), TAGS: _EXAMPLE_TAGS[0]}
        return pd.DataFrame({name: [row[name]] for name in input_columns(card)})

    names = card.encoder.get("entities", card.entities)
    entities = [names[:1] + names[:2], names[-1:]]
    cells = {
        "entities": entities,
        "confidences": [[0.9] * len(row) for row in entities],
        "scenes": [[0.0] * len(card.scenes) for _ in entities],
        TAGS: _EXAMPLE_TAGS,
    }
    return pd.DataFrame({name: cells[name] for name in input_columns(card)})


def _grey_photo() -> str:
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", (32, 32), "grey").save(file, "PNG")
    return f"data:image/png;base64,{base64.b64encode(file.getvalue()).decode()}"
