"""GPA over a `Stack`. It computes what `GraphNodes` and `GraphReasoning` do."""

from collections.abc import Sequence
from typing import ClassVar, cast

import torch
from torch import Tensor

from privtune.dataset.target import Target
from privtune.models.backends.stacked.activations import STACKED_ACTIVATIONS
from privtune.models.backends.stacked.autograd_net import AutogradNet, add_product
from privtune.models.backends.stacked.batches import Batch
from privtune.models.backends.stacked.layers import Dropout
from privtune.models.backends.stacked.stack import Stack, pad
from privtune.models.config import Run
from privtune.models.fast_forms import ANY, SHARED_KEYS, Supported
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.inputs.tables import Table
from privtune.models.networks.graph_nodes import GraphNodes
from privtune.models.networks.grm import GATES, GraphReasoning

_NODE_LANES = 2
"""With the slots a multiple of 16, this makes a member's elements a multiple of 32."""


class StackedGPA(AutogradNet):
    """States are `[members, width, nodes × slots]`: with a width of 1 to 3, the nodes and the
    images are what fills the vector lanes. Members may differ in their prior graph."""

    supported: ClassVar[Supported] = {
        **SHARED_KEYS,
        "privacy_features": {"trained", "pretrained", "random", "zero"},
        "confidence": ANY,
        "flag": ANY,
        "prior": ANY,
        "reshape": ANY,
        "steps": ANY,
        "output_width": ANY,
        "classifier_width": ANY,
        "attention": ANY,
        "dropout": ANY,
        "activation": STACKED_ACTIVATIONS,
    }

    def __init__(self, stack: Stack, runs: Sequence[Run], target: Target) -> None:
        super().__init__(stack, runs, target)
        designs = [cast(GraphReasoning, module.reasoning).design for module in stack.modules]
        self._design = designs[0]
        self._node_design = cast(GraphNodes, stack.modules[0].nodes).design
        self._nodes = self.weights["reasoning.attended"].shape[2]
        self._directions = self.weights["reasoning.directions"].flatten(1, 2)[:, None]

        # Each linear layer of the classifier has a dropout before it.
        seeds = [run.seed for run in runs]
        probabilities = [design.dropout for design in designs]
        self._classifier = {}
        for layer, name in enumerate(("reasoning.classifier.1", "reasoning.classifier.4")):
            units = PRIVACY_NODES * self.weights[f"{name}.weight"].shape[2]
            self._classifier[name] = Dropout(stack, layer, units, seeds, probabilities)

    @staticmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        if name == "reasoning.directions":
            return 2, pad(shape[1], _NODE_LANES), pad(shape[2], _NODE_LANES)
        return shape

    @staticmethod
    def lay_out(rows: Table) -> tuple[Table, ...]:
        return (rows,)

    def margins(self, x: Tensor, batch: Batch | None) -> Tensor:
        slots = x.shape[2]
        nodes = self._node_features(x)
        state = self._propagate(nodes, slots)
        output = self.linear("reasoning.output", torch.cat([state, nodes], dim=1)).tanh()
        output = output.unflatten(2, (-1, slots)).transpose(1, 2)

        # [members, 1 + entities, output width, privacy node, slots]
        own = output[:, None, :PRIVACY_NODES].transpose(2, 3)
        entities = slice(PRIVACY_NODES, self._nodes)
        weights = self.weights["reasoning.attended"][:, :, entities, None]
        if self._design.attention:
            weights = weights * self._attention(state, slots)[:, :, entities]
        weighted = output[:, entities, :, None] * weights.transpose(1, 2)[:, :, None]
        x = torch.cat([own, weighted], dim=1).reshape(self.members, -1, PRIVACY_NODES * slots)

        if self._design.reshape:
            x = self.linear("reasoning.reshape", x)
        for position, (name, dropout) in enumerate(self._classifier.items()):
            if position > 0:
                x = self.activate(x)
            if batch:
                x = x * dropout.mask(batch, x.dtype).view_as(x)
            x = self.linear(name, x)
        # The slots of the negative privacy node come first.
        return x[:, 0, slots:] - x[:, 0, :slots]

    def _node_features(self, x: Tensor) -> Tensor:
        """Map `[members, size, slots]` to `[members, width, padded nodes × slots]`."""
        design = self._node_design
        slots = x.shape[2]
        padded_nodes = self._directions.shape[3]
        features = 2 if design.confidence else 1
        node_inputs, privacy_inputs = x.tensor_split([self._nodes * features], dim=1)

        nodes = x.new_zeros(self.members, design.width, padded_nodes, slots)
        entities = node_inputs.unflatten(1, (self._nodes, -1))[:, PRIVACY_NODES:].transpose(1, 2)
        count_feature = 1 if design.flag else 0
        nodes[:, count_feature:, PRIVACY_NODES : self._nodes] = entities
        if design.flag:
            nodes[:, 0, :PRIVACY_NODES] = 1

        if design.privacy_features == "random":
            salts = self.weights["nodes.salts"][..., None]
            nodes[:, count_feature, :PRIVACY_NODES] = design.random_feature(privacy_inputs, salts)
        elif design.privacy_features != "zero":
            nodes[:, count_feature, :PRIVACY_NODES] = self.linear("nodes.s2p.head", privacy_inputs)
        return nodes.flatten(2)

    def _propagate(self, state: Tensor, slots: int) -> Tensor:
        """Take the gated steps. The update and the reset gate are computed together."""

        def joined(source: str, gates: Sequence[str], part: str) -> Tensor:
            tensors = [self.weights[f"reasoning.{source}.{gate}_gate.{part}"] for gate in gates]
            return torch.cat(tensors, dim=1)

        def affine(parts: Sequence[Tensor], message: Tensor, own: Tensor) -> Tensor:
            bias, message_weight, state_weight = parts
            return add_product(add_product(bias, message_weight, message), state_weight, own)

        width = self._design.node_width
        state_gates = ("update", "update", "candidate") if self._design.shared_reset else GATES
        biases = joined("on_message", GATES, "bias") + joined("on_state", state_gates, "bias")
        # Messages come out by feature and then direction, and the weights are the other way round.
        on_message = joined("on_message", GATES, "weight").unflatten(2, (2, width)).mT.flatten(2)
        on_state = joined("on_state", state_gates, "weight")
        all_parts = biases[..., None], on_message, on_state
        split_parts = [part.split(2 * width, dim=1) for part in all_parts]
        gate_parts, candidate_parts = zip(*split_parts, strict=True)

        directions = self._directions.expand(-1, width, -1, -1).flatten(0, 1).contiguous()
        for _ in range(self._design.steps):
            by_node = state.view(len(directions), -1, slots)
            message = torch.bmm(directions, by_node).view(self.members, 2 * width, -1)
            update, reset = affine(gate_parts, message, state).sigmoid_().chunk(2, dim=1)
            candidate = affine(candidate_parts, message, reset * state).tanh_()
            state = torch.lerp(state, candidate, update)
        return state

    def _attention(self, state: Tensor, slots: int) -> Tensor:
        """Return `[members, privacy node, nodes, slots]`."""
        entities = self.linear("reasoning.of_entity", state).tanh().unflatten(2, (1, -1, slots))
        privacy = self.linear("reasoning.of_privacy", state[..., : PRIVACY_NODES * slots]).tanh()
        privacy = privacy * self.weights["reasoning.score.weight"].mT
        privacy = privacy.unflatten(2, (-1, 1, slots))
        bias = self.weights["reasoning.score.bias"][..., None, None]
        return torch.sigmoid((entities * privacy).sum(1) + bias)
