"""GPA over a `Stack`. It computes what `GraphNodes` and `GraphReasoning` do."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from privtune.models.config import Run
from privtune.models.inputs.examples import Floats
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.grm import GATES
from privtune.models.stacked.autograd_net import AutogradNet, add_product
from privtune.models.stacked.layers import Dropout
from privtune.models.stacked.stack import Stack, pad
from privtune.models.training.batches import Batch

if TYPE_CHECKING:
    from privtune.models.families.gpa import GPA

_NODE_LANES = 2
"""With the slots a multiple of 16, this makes a member's elements a multiple of 32."""


class StackedGPA(AutogradNet):
    """States are `[members, width, nodes × slots]`: with a width of 1 to 3, the nodes and the
    images are what fills the vector lanes. Members may differ in their prior graph."""

    def __init__(self, stack: Stack, runs: Sequence[Run]) -> None:
        super().__init__(stack, runs)
        configs = [cast("GPA", run.config) for run in runs]
        self._config, self._design = configs[0], configs[0].design()
        self._nodes = self.weights["reasoning.attended"].shape[2]
        self._directions = self.weights["reasoning.directions"].flatten(1, 2)[:, None]
        seeds, rates = [run.seed for run in runs], [config.dropout for config in configs]
        self._classifier = {}
        for site, name in enumerate(("reasoning.classifier.1", "reasoning.classifier.4")):
            units = PRIVACY_NODES * self.weights[f"{name}.weight"].shape[2]
            self._classifier[name] = Dropout(stack, site, units, seeds, rates)

    @staticmethod
    def padded(name: str, shape: torch.Size) -> tuple[int, ...]:
        if name == "reasoning.directions":
            return 2, pad(shape[1], _NODE_LANES), pad(shape[2], _NODE_LANES)
        return shape

    @staticmethod
    def lay_out(rows: Floats) -> tuple[Floats, ...]:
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
            x = x.relu() if position else x
            if batch:
                x = x * dropout.mask(batch, x.dtype).view_as(x)
            x = self.linear(name, x)
        return x[:, 0, slots:] - x[:, 0, :slots]

    def _node_features(self, x: Tensor) -> Tensor:
        config, slots, padded = self._config, x.shape[2], self._directions.shape[3]
        counted, rest = x.tensor_split([self._nodes * (1 + config.confidence)], dim=1)
        nodes = x.new_zeros(self.members, config.node_width, padded, slots)
        entities = counted.unflatten(1, (self._nodes, -1))[:, PRIVACY_NODES:].transpose(1, 2)
        count_at = int(config.flag)
        nodes[:, count_at:, PRIVACY_NODES : self._nodes] = entities
        nodes[:, :count_at, :PRIVACY_NODES] = 1
        if config.privacy_features == "random":
            salts = self.weights["nodes.salts"][..., None]
            nodes[:, count_at, :PRIVACY_NODES] = config.random_feature(rest, salts)
        elif config.privacy_features != "zero":
            nodes[:, count_at, :PRIVACY_NODES] = self.linear("nodes.s2p.head", rest)
        return nodes.flatten(2)

    def _propagate(self, state: Tensor, slots: int) -> Tensor:
        def joined(on: str, gates: Sequence[str], part: str) -> Tensor:
            return torch.cat(
                [self.weights[f"reasoning.{on}.{g}_gate.{part}"] for g in gates], dim=1
            )

        width = self._design.node_width
        reading = ("update", "update" if self._design.shared_reset else "reset", "candidate")
        biases = (joined("on_message", GATES, "bias") + joined("on_state", reading, "bias"))[
            ..., None
        ]
        # Messages come out by feature and then direction, and the weights are the other way round.
        on_message = joined("on_message", GATES, "weight").unflatten(2, (2, width)).mT.flatten(2)
        gate_parts, candidate_parts = zip(
            *(
                tensor.split(2 * width, dim=1)
                for tensor in (biases, on_message, joined("on_state", reading, "weight"))
            ),
            strict=True,
        )

        def affine(parts: Sequence[Tensor], message: Tensor, own: Tensor) -> Tensor:
            return add_product(add_product(parts[0], parts[1], message), parts[2], own)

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
