"""GIP's inputs: deep features, or the pixels, of a photo and of its objects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from privtune.models.inputs.decoding import PhotoRows
from privtune.models.inputs.examples import Backbone, Examples, Indices
from privtune.models.inputs.features import Features, State, needs
from privtune.models.inputs.nodes import NodeFeatures, most_frequent, node_of
from privtune.models.inputs.pixels import lacking_pixels
from privtune.models.inputs.priors import Priors

Origin = Literal["fixed", "finetuned", "zero"]
"""Stored features, pixels for a network that is trained too, or nothing."""

SQUARE_SIZES = {"image": 448, "regions": 224}
"""The side, in pixels, of what a fine-tuned network reads."""
_NEEDED = {"image": "image", "regions": "region features"}


@dataclass(frozen=True)
class DeepFeatures(Features):
    reads_entities = True

    image: Origin
    regions: Origin
    top_entities: int | None

    @property
    def nodes(self) -> NodeFeatures:
        return NodeFeatures(False, "none", self.top_entities)

    @property
    def vectors(self) -> tuple[str, ...]:
        return tuple(name for name in SQUARE_SIZES if getattr(self, name) == "fixed")

    @property
    def backbones(self) -> tuple[str, ...]:
        return tuple(name for name in SQUARE_SIZES if getattr(self, name) == "finetuned")

    def lacking(self, examples: Examples) -> str | None:
        reasons = []
        for name in self.vectors:
            if name not in examples.vectors:
                reasons.append(needs(_NEEDED[name]))
        for name in self.backbones:
            if reason := lacking_pixels(examples, name):
                reasons.append(reason)
        return "; ".join(reasons) or self.nodes.lacking(examples)

    def widths(self, examples: Examples) -> dict[str, int]:
        """Return the number of features of each source that is not `zero`."""
        fixed = {name: examples.vectors[name].shape[1] for name in self.vectors}
        return fixed | {name: examples.backbones[name].width for name in self.backbones}

    def fit(self, examples: Examples) -> "DeepEncoder":
        entities = most_frequent(examples, self.top_entities)
        backbones = {name: examples.backbones[name] for name in self.backbones}
        return DeepEncoder(
            self, entities, Priors.fit(examples, entities), self.widths(examples), backbones
        )

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "DeepEncoder":
        own = {name: backbones[name] for name in self.backbones}
        return DeepEncoder(self, state["entities"], Priors.restore(state), state["widths"], own)


@dataclass(frozen=True, eq=False)
class DeepEncoder:
    features: DeepFeatures
    entities: list[str]
    priors: Priors
    widths: dict[str, int]
    backbones: dict[str, Backbone]

    def encode(self, examples: Examples) -> tuple["_DeepRows", Indices]:
        return _DeepRows(self, examples), np.arange(len(examples.labels))

    def state(self) -> State:
        return {"entities": self.entities, "widths": self.widths, **self.priors.state()}


class _DeepRows(PhotoRows[tuple[NDArray[Any], ...]]):
    """Gives the arguments of `DeepGraph`: a row per image, a row per region, and each region's
    image and node. The first two are features, pixels or empty."""

    def __init__(self, encoder: DeepEncoder, examples: Examples) -> None:
        self._features = encoder.features
        self._examples = examples
        self._node = node_of(examples, encoder.entities)
        self._bounds = np.searchsorted(examples.image, np.arange(len(examples.labels) + 1))

    def must_decode(self, rows: Indices) -> bool:
        return self._features.reads_pixels

    def load(self, image: int) -> tuple[NDArray[Any], ...]:
        detected = np.arange(self._bounds[image], self._bounds[image + 1])
        detected = detected[self._node[detected] >= 0]
        whole = self._take("image", image, np.array([image]))
        return whole, self._take("regions", image, detected), self._node[detected]

    def join(self, loaded: Sequence[tuple[NDArray[Any], ...]]) -> tuple[NDArray[Any], ...]:
        images, regions, nodes = zip(*loaded, strict=True)
        positions = np.repeat(np.arange(len(nodes)), [len(each) for each in nodes])
        places = np.column_stack([positions, np.concatenate(nodes)])
        return np.concatenate(images), np.concatenate(regions), places

    def _take(self, name: str, image: int, rows: Indices) -> NDArray[Any]:
        examples = self._examples
        source = getattr(self._features, name)
        if source == "finetuned":
            assert examples.photos is not None, "`lacking` rules this out"
            boxes = [None] if name == "image" or examples.box is None else list(examples.box[rows])
            return examples.photos.pixels(image, SQUARE_SIZES[name], boxes)
        if source == "fixed":
            return examples.vectors[name][rows]
        return np.empty((len(rows), 0), np.float32)
