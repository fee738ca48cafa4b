"""The Graph Reasoning Model and its classifier (sections 5.3 and 5.4 of the paper)."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from privtune.models.config import ELEMENTWISE_COST, Size
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.inputs.priors import Prior, Priors
from privtune.models.networks.layers import make_activation, xavier

GATES = ("update", "reset", "candidate")


@dataclass(frozen=True)
class Design:
    """The shape of a `GraphReasoning`."""

    node_width: int
    output_width: int
    classifier_width: int
    steps: int
    attention: bool
    reshape: bool
    """Whether a linear layer comes before the classifier."""
    dropout: float
    shared_reset: bool
    """Whether the reset gate reads the state with the update gate's weights, as released."""
    activation: str

    def size(self, nodes: int) -> Size:
        width = self.node_width
        output = self.output_width
        gates = 9 * width**2
        readout = 4 * width * output
        first_width = nodes if self.reshape else self.classifier_width
        classifier = nodes * (output * first_width + nodes)

        activations = nodes * (12 * width * self.steps + 10 * output)
        products = nodes * (self.steps * (gates + 2 * nodes * width) + readout) + 2 * classifier
        return Size(
            gates + readout + classifier, activations, products + ELEMENTWISE_COST * activations
        )


class GraphReasoning(nn.Module):
    """Maps `[images, nodes, node_width]` to the logit of each privacy node, `[images, 2]`."""

    directions: Tensor
    attended: Tensor

    def __init__(self, design: Design, priors: Priors, prior: Prior) -> None:
        super().__init__()
        self.design = design
        self.register_buffer("directions", torch.from_numpy(priors.directions(prior)))
        self.register_buffer("attended", torch.from_numpy(priors.attended(prior)))

        width = design.node_width
        output = design.output_width
        self.on_message = nn.ModuleDict(
            {f"{gate}_gate": nn.Linear(2 * width, width) for gate in GATES}
        )
        self.on_state = nn.ModuleDict({f"{gate}_gate": nn.Linear(width, width) for gate in GATES})
        # The released code never uses these weights, but the paper counts them.
        self.on_state["reset_gate"].requires_grad_(not design.shared_reset)
        self.output = nn.Linear(2 * width, output)
        if design.attention:
            self.of_entity = xavier(nn.Linear(width, output))
            self.of_privacy = xavier(nn.Linear(width, output))
            self.score = xavier(nn.Linear(output, 1))

        # The classifier reads a privacy node's own output and that of each entity.
        parts = 1 + self.attended.shape[1] - PRIVACY_NODES
        self.reshape = _near_zero_linear(parts * output, parts) if design.reshape else nn.Identity()
        self.classifier = nn.Sequential(
            nn.Dropout(design.dropout),
            _near_zero_linear(parts if design.reshape else parts * output, design.classifier_width),
            make_activation(design.activation),
            nn.Dropout(design.dropout),
            _near_zero_linear(design.classifier_width, 1),
        )

    def forward(self, nodes: Tensor) -> Tensor:
        state = nodes
        for _ in range(self.design.steps):
            state = self._step(state)
        output = self.output(torch.cat([state, nodes], dim=2)).tanh()

        weights = self.attended[:, PRIVACY_NODES:, None]
        if self.design.attention:
            entities = self.of_entity(state[:, None, PRIVACY_NODES:]).tanh()
            privacy = self.of_privacy(state[:, :PRIVACY_NODES, None]).tanh()
            weights = weights * self.score(entities * privacy).sigmoid()
        # [images, privacy node, 1 + entities, output width]
        joined = torch.cat(
            [output[:, :PRIVACY_NODES, None], weights * output[:, None, PRIVACY_NODES:]], dim=2
        )
        logits: Tensor = self.classifier(self.reshape(joined.flatten(2)))
        return logits.squeeze(2)

    def _step(self, state: Tensor) -> Tensor:
        """Update the states `[images, nodes, node_width]` as a gated recurrent unit does."""
        message = torch.cat([direction @ state for direction in self.directions], dim=2)
        update, reset, candidate = (layer(message) for layer in self.on_message.values())
        reset_weights = "update_gate" if self.design.shared_reset else "reset_gate"
        update = (update + self.on_state["update_gate"](state)).sigmoid()
        reset = (reset + self.on_state[reset_weights](state)).sigmoid()
        candidate = (candidate + self.on_state["candidate_gate"](reset * state)).tanh()
        return torch.lerp(state, candidate, update)


def _near_zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.normal_(layer.weight, std=0.001)
    nn.init.zeros_(layer.bias)
    return layer
