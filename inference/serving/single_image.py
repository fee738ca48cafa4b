"""Applying a model to one image at a time, so that nothing else can affect its answer."""

import dataclasses
import json
import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from numpy.typing import NDArray

from privtune.dataset.dataset import Dataset, Detections, Floats, Relations, Vectors
from privtune.dataset.sources import SOURCES, VectorSource
from privtune.inference.model import FittedModel
from privtune.inference.serving.rows import Row
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.vectors import KeyFeatures
from privtune.models.randomness import seeded
from privtune.models.training.module_pack import arguments
from privtune.models.training.numerics import repeatable


def examples_of_row(row: Row) -> Examples:
    """Return a row of entities, confidences or scores as the encoders take it."""
    names = row.get("entities", [])
    # The encoders find an entity by its name.
    vocabulary, entities = np.unique(np.array(names, object), return_inverse=True)
    fields = [0] * len(names), entities, row.get("confidences")
    detections = Detections.ordered(*fields, row.get("boxes"))
    relations = None
    if "relations" in row:
        position_of = np.argsort(Detections.order(*fields))
        ends = position_of[np.array(row["relations"], np.int64)]
        kinds, weights = row.get("relation_kinds"), row.get("relation_weights")
        relations = Relations.ordered(ends[::2], ends[1::2], kinds, weights)
    vectors = {
        column: np.array([cell], np.float32)
        for column, cell in row.items()
        if isinstance(SOURCES.get(column), VectorSource)
    }
    image = examples_of_one_image(vocabulary.tolist(), detections, vectors)
    return dataclasses.replace(image, sizes=np.ones((1, 2), np.float32), relations=relations)


def examples_of_one_image(
    entities: Sequence[str], detections: Detections, vectors: Mapping[str, Floats]
) -> Examples:
    unknown = np.full(1, -1, np.int8)
    dataset = Dataset(
        name="the request",
        images=["image"],
        classes=None,
        labels=unknown,
        splits=unknown,
        entities=entities,
        detections=detections,
        vectors={name: Vectors.of(matrix) for name, matrix in vectors.items()},
    )
    return Examples.of(dataset, vectors, keeps_every_region=True)


@torch.no_grad()
def margins_of(model: FittedModel, image: Examples) -> NDArray[np.float64]:
    """Return the margins of one image, whose axis is kept.

    In a batch, the rounding would depend on the number of rows and on the image's place among them.
    """
    image = image.above(model.card.encoder.get("min_confidence"))
    rows, row_of = model.network.encoder.encode(image)
    if isinstance(getattr(model.network.encoder, "privacy", model.network.encoder), KeyFeatures):
        # A model that draws random numbers has a key as its last input. In a dataset the key
        # follows from the image's position, but a served row has only its content.
        rows[:, -1] = _content_key(image)

    like = torch.empty(0)  # The inputs take this tensor's device and dtype.
    # A user's module may draw random numbers, which must not follow on from the last image's.
    with repeatable(like.device), seeded(model.card.seed):
        # A copy is always aligned in memory in the same way, which a matrix product can notice.
        inputs = [tensor.clone() for tensor in arguments(rows, row_of, like)]
        logits = model.network.module(*inputs)
    return model.card.target.margins(logits).double().numpy()


def _content_key(image: Examples) -> int:
    """Return a hash of the entities and their counts, in the 24 bits that a float32 holds."""
    names = [image.entities[entity] for entity in image.entity]
    content = sorted(zip(names, image.count.tolist(), strict=True))
    return zlib.crc32(json.dumps(content).encode()) >> 8
