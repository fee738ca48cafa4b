"""GIP: the Graph Reasoning Model on deep features of the photo and of its objects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from privtune.models.config import Config, Size, key
from privtune.models.inputs.examples import Backbone, Examples, Indices
from privtune.models.inputs.features import Features, Normalization, State, needs
from privtune.models.inputs.nodes import PRIVACY_NODES, NodeFeatures, most_frequent, node_of
from privtune.models.inputs.pixels import lacking_pixels
from privtune.models.inputs.priors import Priors
from privtune.models.networks.grm import Design, GraphReasoning
from privtune.models.registry import register

Source = Literal["fixed", "finetuned", "zero"]

_PAPERS_WIDTH = 4096
_PIXELS = {"image": 448, "regions": 224}
_DESCRIPTIONS = {"image": "image features", "regions": "region features"}


@register("gip")
@dataclass(frozen=True)
class GIP(Config):
    """The defaults are the row of Table 3 that Table 5 compares."""

    max_hours: ClassVar[float] = 72

    batch_size: int = key(2, ge=1, le=1_000_000)
    normalize: Normalization = "none"
    object_features: Source = "fixed"
    privacy_features: Source = "zero"
    node_type: bool = True
    width: int | None = key(None, ge=1, le=65536)
    output_width: int = key(512, ge=1, le=8192)
    classifier_width: int = key(4096, ge=1, le=65536)
    steps: int = key(3, ge=0, le=100)
    attention: bool = True
    dropout: float = key(0.5, ge=0, lt=1)

    def features(self) -> "DeepFeatures":
        return DeepFeatures(self.privacy_features, self.object_features, self.top_entities)

    def build(self, encoder: "DeepEncoder") -> nn.Module:
        return DeepGraph(self, encoder)

    def size(self, examples: Examples) -> Size:
        features = self.features()
        design = self.design(features.widths(examples))
        size = design.size(features.nodes.shape(examples)[0])
        weights = size.weights + sum(features.widths(examples).values()) * design.node_width
        activations = size.activations
        most_regions = np.bincount(examples.image, minlength=1).max()
        for name in features.backbones:
            backbone, squares = examples.backbones[name], most_regions if name == "regions" else 1
            weights += backbone.parameters
            activations += squares * _PIXELS[name] ** 2 * backbone.floats_per_pixel
        return Size(weights, activations, size.cost + 200 * (activations - size.activations))

    def design(self, widths: dict[str, int]) -> Design:
        return Design(
            (self.width or widths.get("regions", _PAPERS_WIDTH)) + 2 * self.node_type,
            self.output_width,
            self.classifier_width,
            self.steps,
            self.attention,
            reshape=False,
            dropout=self.dropout,
            shared_reset=self.released,
        )

    @property
    def eval_rows(self) -> int:
        return self.batch_size


@dataclass(frozen=True)
class DeepFeatures(Features):
    reads_entities = True

    image: Source
    regions: Source
    top_entities: int | None

    @property
    def nodes(self) -> NodeFeatures:
        return NodeFeatures(False, "none", self.top_entities)

    @property
    def vectors(self) -> tuple[str, ...]:
        return tuple(name for name in _PIXELS if getattr(self, name) == "fixed")

    @property
    def backbones(self) -> tuple[str, ...]:
        return tuple(name for name in _PIXELS if getattr(self, name) == "finetuned")

    def lacking(self, examples: Examples) -> str | None:
        reasons = [
            needs(_DESCRIPTIONS[name]) for name in self.vectors if name not in examples.vectors
        ]
        reasons += filter(None, (lacking_pixels(examples, name) for name in self.backbones))
        return "; ".join(reasons) or self.nodes.lacking(examples)

    def widths(self, examples: Examples) -> dict[str, int]:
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


class _DeepRows:
    """Gives the arguments of `DeepGraph`: a row per image, a row per region, and each region's
    image and node. The first two are features, pixels or empty."""

    def __init__(self, encoder: DeepEncoder, examples: Examples) -> None:
        self._features, self._examples = encoder.features, examples
        self._node = node_of(examples, encoder.entities)
        self._bounds = np.searchsorted(examples.image, np.arange(len(examples.labels) + 1))

    def __getitem__(self, rows: Indices) -> tuple[NDArray[Any], ...]:
        images, regions, places = [], [], []
        for position, image in enumerate(rows.tolist()):
            kinds = np.arange(self._bounds[image], self._bounds[image + 1])
            kinds = kinds[self._node[kinds] >= 0]
            images.append(self._take("image", image, np.array([image])))
            regions.append(self._take("regions", image, kinds))
            places.append(np.column_stack([np.full(len(kinds), position), self._node[kinds]]))
        return np.concatenate(images), np.concatenate(regions), np.concatenate(places)

    def _take(self, name: str, image: int, rows: Indices) -> NDArray[Any]:
        examples, source = self._examples, getattr(self._features, name)
        if source == "finetuned":
            assert examples.photos is not None, "`lacking` rules this out"
            boxes = [None] if name == "image" or examples.box is None else list(examples.box[rows])
            return examples.photos.pixels(image, _PIXELS[name], boxes)
        return examples.vectors[name][rows] if source == "fixed" else np.empty((len(rows), 0), "f4")


class DeepGraph(nn.Module):
    """Equation 4 of the paper, and then the Graph Reasoning Model on the bipartite prior."""

    def __init__(self, config: GIP, encoder: DeepEncoder) -> None:
        super().__init__()
        design = config.design(encoder.widths)
        self._typed, self._width = config.node_type, design.node_width - 2 * config.node_type
        self._nodes = PRIVACY_NODES + len(encoder.entities)
        self.sources = nn.ModuleDict()
        for name, width in encoder.widths.items():
            layers = [encoder.backbones[name].load()] if name in encoder.backbones else []
            if name == "image" or width != self._width:
                layers.append(nn.Linear(width, self._width))
            self.sources[name] = nn.Sequential(*layers)
        self.reasoning = GraphReasoning(design, encoder.priors, "bipartite")

    def forward(self, images: Tensor, regions: Tensor, places: Tensor) -> Tensor:
        logits: Tensor = self.reasoning(self.node_features(images, regions, places))
        return logits

    def node_features(self, images: Tensor, regions: Tensor, places: Tensor) -> Tensor:
        nodes = images.new_zeros(len(images), self._nodes, self._width)
        if "image" in self.sources:
            nodes[:, :PRIVACY_NODES] = self.sources["image"](images)[:, None]
        if "regions" in self.sources and len(regions):
            nodes[places[:, 0], places[:, 1]] = self.sources["regions"](regions)
        if self._typed:
            types = nodes.new_zeros(len(images), self._nodes, 2)
            types[:, :PRIVACY_NODES, 0] = types[:, PRIVACY_NODES:, 1] = 1
            nodes = torch.cat([types, nodes], dim=2)
        return nodes
