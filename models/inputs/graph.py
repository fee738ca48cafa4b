"""The inputs of the graph models that take counts: node features and the prior graphs."""

from collections.abc import Mapping
from dataclasses import dataclass

from privtune.models.inputs.examples import Backbone, Examples, Indices
from privtune.models.inputs.features import Features, State
from privtune.models.inputs.nodes import NodeEncoder, NodeFeatures
from privtune.models.inputs.priors import Priors
from privtune.models.inputs.tables import Table, dense_if_small, side_by_side
from privtune.models.inputs.vectors import KeyFeatures, LogitEncoder, LogitFeatures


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

    def stored_share(self, examples: Examples) -> float:
        saved = self.nodes.width(examples) * (1 - self.nodes.stored_share(examples))
        return 1 - saved / self.width(examples)


@dataclass(frozen=True, eq=False)
class GraphEncoder:
    nodes: NodeEncoder
    privacy: LogitEncoder | KeyFeatures | None
    priors: Priors

    def encode(self, examples: Examples) -> tuple[Table, Indices]:
        parts = [self.nodes, self.privacy] if self.privacy else [self.nodes]
        rows, row_of = side_by_side([part.encode(examples) for part in parts])
        return dense_if_small(rows), row_of

    def state(self) -> State:
        privacy = self.privacy.state() if self.privacy else {}
        return self.nodes.state() | privacy | self.priors.state()
