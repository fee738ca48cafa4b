"""The tape of one GPA. It computes what `GraphNodes` and `GraphReasoning` do.

Only what can reach the logits is computed. The nodes are sorted by their distance from those that
the classifier reads, so each step works on the first so many of them.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from privtune.models import randomness
from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.gpa.tape import NO_BIAS, Layer, Recorder, Tape, View
from privtune.models.inputs.nodes import PRIVACY_NODES
from privtune.models.networks.graph_nodes import NodeDesign
from privtune.models.networks.grm import GraphReasoning

LEFT_OUT = -1


class Ports(NamedTuple):
    """Where a tape takes its inputs and leaves its result."""

    nodes: View
    usual: Array
    """`[width, nodes]`: what `nodes` holds for an image with no entity."""
    positions: Array
    """The place in `nodes` of each node's counts, or `LEFT_OUT`."""
    first_feature: int
    """The unit of `nodes` that holds the count."""
    privacy: View
    """`[inputs, 1]`: the scene logits if S2P is trained, and else the privacy nodes' values."""
    logits: View


class Program:
    """Records a member's tape.

    Args:
        layer: returns the place of the member's linear layer of that name.
        empty_image: `[nodes, features]`, the inputs of an image with no entity.
    """

    def __init__(
        self,
        node_design: NodeDesign,
        reasoning: GraphReasoning,
        layer: Callable[[str], Layer],
        empty_image: Array,
        seed: int,
    ) -> None:
        self._design = reasoning.design
        self._layer = layer
        self._seed = seed
        self._recorder = Recorder()
        self._trains_s2p = node_design.privacy_features == "trained"

        directions = reasoning.directions.numpy()
        self._attended = reasoning.attended.numpy()
        self._order, counts = _nodes_that_matter(directions, self._attended, self._design.steps)
        self._graphs = [
            self._recorder.add_graph(direction[np.ix_(self._order, self._order)])
            for direction in directions
        ]

        nodes = self._recorder.allocate(node_design.width, counts[0])
        first_feature = int(node_design.flag)
        privacy = self._privacy_inputs(nodes.units_from(first_feature, 1))
        state = nodes
        for step, count in enumerate(counts[1:]):
            state = self._step(state, count, passes_back=self._trains_s2p or step > 0)
        logits = self._classify(self._read_out(state, nodes.nodes_from(0, state.nodes)))

        usual = np.zeros((nodes.units, nodes.nodes), empty_image.dtype)
        usual[first_feature:, PRIVACY_NODES:] = empty_image[self._order[PRIVACY_NODES:]].T
        usual[:first_feature, :PRIVACY_NODES] = 1
        positions = np.full(len(empty_image), LEFT_OUT)
        positions[self._order[PRIVACY_NODES:]] = np.arange(PRIVACY_NODES, nodes.nodes)
        self.ports = Ports(nodes, usual, positions, first_feature, privacy, logits)
        self.tape: Tape = self._recorder.tape(empty_image.dtype)

    def _privacy_inputs(self, counts: View) -> View:
        """Return `Ports.privacy`. A privacy node has its value in the place of a count."""
        values = counts.nodes_from(0, PRIVACY_NODES).transposed()
        if not self._trains_s2p:
            return values
        head = self._layer("nodes.s2p.head")
        scenes = self._recorder.allocate(head.weight.nodes, 1)
        self._recorder.linear_into(values, head, scenes, passes_back=False, adds=False)
        return scenes

    def _step(self, state: View, count: int, passes_back: bool) -> View:
        """Return the next states of the first `count` nodes."""
        recorder = self._recorder
        width = state.units
        message = recorder.allocate(2 * width, count)
        for direction, graph in enumerate(self._graphs):
            recorder.gather(message.units_from(direction * width, width), graph, state, passes_back)
        state = state.nodes_from(0, count)

        def gate(name: str, state_weights: str, own: View, own_passes_back: bool) -> View:
            on_message = self._layer(f"reasoning.on_message.{name}_gate")
            on_state = self._layer(f"reasoning.on_state.{state_weights}_gate")
            total = recorder.linear(on_message, message, passes_back)
            recorder.linear_into(total, on_state, own, own_passes_back, adds=True)
            return total

        update = gate("update", "update", state, passes_back)
        recorder.sigmoid(update)
        reset_weights = "update" if self._design.shared_reset else "reset"
        reset = gate("reset", reset_weights, state, passes_back)
        recorder.sigmoid(reset)
        candidate = gate("candidate", "candidate", recorder.multiply(state, reset), True)
        recorder.tanh(candidate)
        return recorder.lerp(state, candidate, update)

    def _read_out(self, state: View, nodes: View) -> View:
        """Return the classifier's input, `[parts × output width, privacy nodes]`."""
        recorder = self._recorder
        weight, bias = self._layer("reasoning.output")
        output = recorder.linear(Layer(weight, bias), state)
        on_input = Layer(weight.nodes_from(state.units, nodes.units), NO_BIAS)
        recorder.linear_into(output, on_input, nodes, self._trains_s2p, adds=True)
        recorder.tanh(output)
        if state.nodes == PRIVACY_NODES:
            return output  # nothing is attended to, so all the other parts are 0

        entities = self._order[PRIVACY_NODES : state.nodes]
        parts = 1 + self._attended.shape[1] - PRIVACY_NODES
        joined = recorder.allocate(parts * output.units, PRIVACY_NODES)
        for node, weighted in enumerate(self._attend(state, output)):
            by_part = View(
                joined.start + node,
                output.units,
                parts,
                PRIVACY_NODES,
                PRIVACY_NODES * output.units,
            )
            own = recorder.add_graph(np.eye(1, PRIVACY_NODES, node))
            recorder.gather(by_part.nodes_from(0, 1), own, output)

            edges = np.zeros((parts - 1, len(entities)), self._attended.dtype)
            edges[entities - PRIVACY_NODES, range(len(entities))] = self._attended[node, entities]
            recorder.gather(by_part.nodes_from(1, parts - 1), recorder.add_graph(edges), weighted)
        return joined

    def _attend(self, state: View, output: View) -> list[View]:
        """Return the entities' outputs as each privacy node weighs them."""
        recorder = self._recorder
        entities = state.nodes - PRIVACY_NODES
        output = output.nodes_from(PRIVACY_NODES, entities)
        if not self._design.attention:
            return [output] * PRIVACY_NODES

        entity_states = state.nodes_from(PRIVACY_NODES, entities)
        of_entity = recorder.linear(self._layer("reasoning.of_entity"), entity_states)
        recorder.tanh(of_entity)
        privacy_states = state.nodes_from(0, PRIVACY_NODES)
        of_privacy = recorder.linear(self._layer("reasoning.of_privacy"), privacy_states)
        recorder.tanh(of_privacy)

        weighted = []
        for node in range(PRIVACY_NODES):
            pairs = recorder.multiply(of_entity, of_privacy.nodes_from(node, 1))
            score = recorder.linear(self._layer("reasoning.score"), pairs)
            recorder.sigmoid(score)
            weighted.append(recorder.multiply(output, score))
        return weighted

    def _classify(self, x: View) -> View:
        recorder = self._recorder
        if self._design.reshape:
            x = recorder.linear(self._layer("reasoning.reshape"), x)
        hidden, last = (self._layer(f"reasoning.classifier.{at}") for at in (1, 4))
        x = recorder.activated_linear(hidden, self._dropout(x, 0, hidden))
        return recorder.linear(last, self._dropout(x, 1, last))

    def _dropout(self, x: View, number: int, before: Layer) -> View:
        if not self._design.dropout:
            return x
        keys = randomness.unit_keys(self._seed, number, PRIVACY_NODES * before.weight.nodes)
        return self._recorder.dropout(x, keys)


def _nodes_that_matter(directions: Array, attended: Array, steps: int) -> tuple[Array, list[int]]:
    """Return the nodes that can reach the logits, and how many do before each step and at the end.

    The privacy nodes come first, and those that matter for longer come before the others.
    """
    needed: Array = np.asarray(attended.any(axis=0))
    needed[:PRIVACY_NODES] = True
    order = np.flatnonzero(needed)
    counts = [len(order)]
    edges: Array = np.asarray(directions.any(axis=0))
    for _ in range(steps):
        new_senders = edges[needed].any(axis=0) & ~needed
        needed = needed | new_senders
        order = np.concatenate([order, np.flatnonzero(new_senders)])
        counts.insert(0, len(order))
    return order, counts
