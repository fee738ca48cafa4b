"""The keys for the node features, which GPA and the GNNs share."""

from dataclasses import dataclass

from torch import nn

from privtune.models.config import Config, Weights
from privtune.models.families.s2p import S2P
from privtune.models.inputs.graph import GraphFeatures
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.inputs.vectors import KeyFeatures, LogitFeatures
from privtune.models.networks.graph_nodes import NodeDesign, PrivacyFeatures


@dataclass(frozen=True)
class GraphConfig(Config):
    """A family whose module has a `GraphNodes` under the name `nodes`."""

    privacy_features: PrivacyFeatures = "zero"
    confidence: bool = False
    flag: bool = False

    def features(self) -> GraphFeatures:
        nodes = NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)
        if self.privacy_features == "zero":
            return GraphFeatures(nodes, None)
        if self.privacy_features == "random":
            return GraphFeatures(nodes, KeyFeatures())
        return GraphFeatures(nodes, LogitFeatures())

    def node_design(self) -> NodeDesign:
        return NodeDesign(self.privacy_features, self.confidence, self.flag, self.released)

    def prerequisite(self) -> Config | None:
        if self.privacy_features != "pretrained":
            return None
        return S2P.of(max_epochs=self.max_epochs, protocol=self.protocol)

    def adopt(self, module: nn.Module, weights: Weights) -> None:
        module.get_submodule("nodes.s2p").load_state_dict(weights)
