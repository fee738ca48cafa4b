"""Comparing what ONNX Runtime makes of a graph with what the model itself predicts."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from privtune.core.environment import environment
from privtune.dataset.dataset import ENTITIES, Dataset, Detections, Tagging, Vectors
from privtune.dataset.sources.base import SOURCE_VARIANCE
from privtune.inference.model import FittedModel
from privtune.inference.onnx.encoders import CONFIDENCES, PADDING, parts_of
from privtune.models.inputs.nodes import NodeEncoder
from privtune.models.inputs.tags import TagEncoder

_BATCH = 128
_MADE_UP_IMAGES = 1000
_MEAN_NAMES = 3
"""How many entities, and how many words of each source, a made-up image has on average."""

Feed = dict[str, NDArray[Any]]


def open_session(content: bytes) -> Any:
    # ONNX Runtime reports its use to its makers, unless this is set as it starts.
    with environment(ORT_DISABLE_TELEMETRY="1"):
        import onnxruntime

        return onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])


def largest_difference(content: bytes, model: FittedModel, dataset: Dataset) -> float:
    """Return the largest difference in any probability, which is NaN if either side gives that.

    The dataset's columns must be in the model's order, as those of its training data are.
    """
    session = open_session(content)
    names = [one.name for one in session.get_inputs()]
    answers = [session.run(["probability"], feed)[0] for feed in feeds(dataset, names)]
    expected = model.card.target.probabilities(model.margins(dataset))
    return float(np.abs(np.concatenate(answers) - expected).max())


def feeds(dataset: Dataset, names: list[str]) -> Iterator[Feed]:
    """Yield the inputs of these names for each batch of a dataset's images."""
    found = dataset.detections
    lists = {ENTITIES: (found.image, np.array(dataset.entities, object)[found.entity])}
    if found.confidence is not None:
        lists[CONFIDENCES] = found.image, found.confidence
    for name, tagging in dataset.words.items():
        lists[name] = tagging.image, np.array(tagging.names, object)[tagging.tag]
    vectors = {name: dataset.vectors[name].array() for name in names if name not in lists}

    for start in range(0, len(dataset.images), _BATCH):
        stop = min(start + _BATCH, len(dataset.images))
        yield {
            name: vectors[name][start:stop]
            if name in vectors
            else _padded(*lists[name], start, stop)
            for name in names
        }


def _padded(image: NDArray[Any], values: NDArray[Any], start: int, stop: int) -> NDArray[Any]:
    """Return a row for each image from `start` to `stop`, of values that are sorted by image."""
    bounds = np.searchsorted(image, np.arange(start, stop + 1, dtype=image.dtype))
    counts = np.diff(bounds)
    padding = PADDING if values.dtype == object else 0
    rows = np.full((len(counts), counts.max()), padding, values.dtype)
    rows[np.arange(counts.max()) < counts[:, None]] = values[bounds[0] : bounds[-1]]
    return rows


def made_up_dataset(model: FittedModel) -> Dataset:
    """Return images with a few of the model's names each, and numbers of about the usual size."""
    card, rng = model.card, np.random.default_rng(0)
    images = _MADE_UP_IMAGES

    def draw(choices: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        image = np.repeat(np.arange(images), rng.poisson(_MEAN_NAMES, images))
        return image, rng.integers(choices, size=len(image))

    detections, words, vectors = Detections.ordered([], []), {}, {}
    for part in parts_of(model.network.encoder):
        if isinstance(part, NodeEncoder):
            image, entity = draw(len(card.entities))
            detections = Detections.ordered(image, entity, rng.random(len(image)))
        elif isinstance(part, TagEncoder):
            words[part.source.name] = Tagging.ordered(part.tags, *draw(len(part.tags)))
        else:
            width = len(part.shift)
            noise = rng.normal(0, np.sqrt(SOURCE_VARIANCE / width), (images, width))
            rows = part.shift + part.scale * noise
            for name, own in part.columns.items():
                vectors[name] = Vectors.of(rows[:, own], card.names.get(name, ()))

    unknown = np.full(images, -1, np.int8)
    return Dataset(
        name="the made-up images",
        images=[str(number) for number in range(images)],
        classes=None,
        labels=unknown,
        splits=unknown,
        entities=card.entities,
        detections=detections,
        vectors=vectors,
        words=words,
        synthetic=card.synthetic,
        provenance=card.provenance,
    )
