"""The input of the graph models that take counts (equation 6 of the paper)."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from privtune.models import randomness
from privtune.models.config import Config
from privtune.models.families.s2p import S2P
from privtune.models.inputs.examples import Backbone, Examples, Floats, Indices
from privtune.models.inputs.features import Features, State
from privtune.models.inputs.joint import side_by_side
from privtune.models.inputs.nodes import PRIVACY_NODES, NodeEncoder, NodeFeatures
from privtune.models.inputs.priors import Priors
from privtune.models.inputs.vectors import KeyFeatures, LogitEncoder, LogitFeatures
from privtune.models.networks.perceptron import Perceptron, xavier
from privtune.models.stacked.stack import Weights

PrivacyFeatures = Literal["trained", "pretrained", "random", "zero"]


@dataclass(frozen=True)
class GraphFeatures(Features):
    """A row is the node features, flat, and then what the privacy nodes are made from."""

    reads_entities = True

    nodes: NodeFeatures
    privacy: LogitFeatures | KeyFeatures | None

    @property
    def vectors(self) -> tuple[str, ...]:
        return self.privacy.vectors if self.privacy else ()

    def lacking(self, examples: Examples) -> str | None:
        privacy = self.privacy.lacking(examples) if self.privacy else None
        return self.nodes.lacking(examples) or privacy

    def fit(self, examples: Examples) -> "GraphEncoder":
        nodes = self.nodes.fit(examples)
        privacy = self.privacy.fit(examples) if self.privacy else None
        return GraphEncoder(nodes, privacy, Priors.fit(examples, nodes.entities))

    def restore(self, state: State, backbones: Mapping[str, Backbone]) -> "GraphEncoder":
        privacy = self.privacy.restore(state, backbones) if self.privacy else None
        return GraphEncoder(self.nodes.restore(state, backbones), privacy, Priors.restore(state))

    def width(self, examples: Examples) -> int:
        scenes = self.privacy.width(examples) if isinstance(self.privacy, LogitFeatures) else 1
        return self.nodes.width(examples) + scenes


@dataclass(frozen=True, eq=False)
class GraphEncoder:
    nodes: NodeEncoder
    privacy: LogitEncoder | KeyFeatures | None
    priors: Priors

    def encode(self, examples: Examples) -> tuple[Floats, Indices]:
        return side_by_side(self.nodes, self.privacy, examples)

    def state(self) -> State:
        privacy = self.privacy.state() if self.privacy else {}
        return self.nodes.state() | privacy | self.priors.state()


@dataclass(frozen=True)
class GraphConfig(Config):
    """The keys for the node features, which GPA and the GNNs share."""

    privacy_features: PrivacyFeatures = "zero"
    confidence: bool = False
    flag: bool = False

    def features(self) -> GraphFeatures:
        sources = {"zero": None, "random": KeyFeatures()}
        nodes = NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)
        return GraphFeatures(nodes, sources.get(self.privacy_features, LogitFeatures()))

    def prerequisite(self) -> Config | None:
        if self.privacy_features != "pretrained":
            return None
        return S2P.of(max_epochs=self.max_epochs, protocol=self.protocol)

    def adopt(self, module: nn.Module, weights: Weights) -> None:
        module.get_submodule("nodes.s2p").load_state_dict(weights)

    @property
    def node_width(self) -> int:
        return self.flag + 1 + self.confidence

    def random_feature(self, keys: Tensor, salts: Tensor) -> Tensor:
        drawn = randomness.uniform(keys, salts)
        return drawn if self.released else 40 * drawn - 20


class GraphNodes(nn.Module):
    """Maps rows to `[images, nodes, width]`: any flag, then the count, then any confidence.

    A privacy node has the flag 1, its own value in place of a count, and the confidence 0.
    """

    salts: Tensor

    def __init__(self, config: GraphConfig, encoder: GraphEncoder) -> None:
        super().__init__()
        self._config, self._shape = config, encoder.nodes.shape
        if isinstance(encoder.privacy, LogitEncoder):
            self.s2p = xavier(Perceptron(encoder.privacy.shape))
            self.s2p.requires_grad_(config.privacy_features == "trained")
        elif encoder.privacy:
            self.register_buffer("salts", randomness.salts(PRIVACY_NODES))

    def forward(self, x: Tensor) -> Tensor:
        counted, rest = x.tensor_split([math.prod(self._shape)], dim=1)
        entities = counted.unflatten(1, self._shape)[:, PRIVACY_NODES:]
        if self._config.privacy_features == "zero":
            values = x.new_zeros(len(x), PRIVACY_NODES)
        elif self._config.privacy_features == "random":
            values = self._config.random_feature(rest, self.salts)
        else:
            values = self.s2p(rest)
        privacy = nn.functional.pad(values[..., None], (0, self._shape[1] - 1))
        if self._config.flag:
            privacy = nn.functional.pad(privacy, (1, 0), value=1)
            entities = nn.functional.pad(entities, (1, 0))
        return torch.cat([privacy, entities], dim=1)
