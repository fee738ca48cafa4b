"""GPA's `GraphNodes` and `GraphReasoning` as a `Program`, which takes a tile of images at a time.

Only what can reach the logits is computed. The nodes are sorted by their distance from those that
the classifier reads, so each step works on the first so many of them.
"""

from typing import Any

import numpy as np

from privtune.models import randomness
from privtune.models.backends.numba.algebra import Array
from privtune.models.backends.numba.graphs.operations import TILE, Program
from privtune.models.backends.numba.graphs.recorder import Member, Recorder, Value
from privtune.models.inputs.nodes import PRIVACY_NODES


class GPARecorder(Recorder):
    """Records a GPA. `Program.privacy` takes the scene logits if S2P is trained, and else the
    values of the privacy nodes."""

    def __init__(self, member: Member) -> None:
        super().__init__(member, images=TILE)
        self._nodes = member.module.nodes
        self._reasoning = member.module.reasoning
        self._design = self._reasoning.design
        self._seed = member.run.seed

        directions = self._reasoning.directions.numpy()
        self._attended = self._reasoning.attended.numpy()
        self._order, self._counts = _nodes_that_matter(
            directions, self._attended, self._design.steps
        )
        self._directions = []
        for direction in directions:
            matrix = direction[np.ix_(self._order, self._order)]
            edges = matrix.nonzero()
            self._directions.append(self.graph(len(matrix), edges[0], edges[1], matrix[edges]))

    def record(self) -> Program:
        features = self.node_features(self._nodes.design, self._order)
        if self._nodes.design.privacy_features == "trained":
            head = self._nodes.s2p.head
            privacy = self.new(1, head.in_features * TILE)._replace(needs_grad=False)
            values = self.linear(head, privacy)
        else:
            privacy = values = self.new(1, PRIVACY_NODES * TILE)._replace(needs_grad=False)

        state = features = self._with_privacy_values(features, values)
        for count in self._counts[1:]:
            state = self._step(state, count)
        logits = self._classify(self._read_out(state, features))
        return self.program(logits, privacy.start)

    def _with_privacy_values(self, features: Value, values: Value) -> Value:
        """A privacy node has its value in the place of a count."""
        counts = features._replace(start=self._nodes.design.flag * TILE, rows=PRIVACY_NODES)
        nodes = np.arange(PRIVACY_NODES)
        self.add_messages(counts, values.in_rows_of(TILE), self.graph(len(nodes), nodes, nodes))
        return features._replace(needs_grad=values.needs_grad)

    def _step(self, state: Value, count: int) -> Value:
        """Return the next states of the first `count` nodes."""
        message = self.new(count, 2 * state.size)._replace(needs_grad=state.needs_grad)
        for half, graph in enumerate(self._directions):
            out = message._replace(start=message.start + half * state.size)
            self.add_messages(out, state, graph)
        state = state.rows_from(0, count)

        def gate(name: str, state_weights: str, own: Value) -> Value:
            from_message = self.linear(self._reasoning.on_message[f"{name}_gate"], message)
            on_state = self._reasoning.on_state[f"{state_weights}_gate"]
            return self.add_linear(from_message, own, on_state.weight, on_state.bias)

        update = self.sigmoid(gate("update", "update", state))
        reset_weights = "update" if self._design.shared_reset else "reset"
        reset = self.sigmoid(gate("reset", reset_weights, state))
        candidate = self.tanh(gate("candidate", "candidate", self.multiply(state, reset)))
        return self.lerp(state, candidate, update)

    def _read_out(self, state: Value, features: Value) -> Value:
        """Return the classifier's input, `[privacy nodes, parts × output width]`."""
        layer = self._reasoning.output
        output = self.linear(layer, state)
        self.add_linear(output, features, layer.weight, None, first_input=self._design.node_width)
        self.tanh(output)
        if state.rows == PRIVACY_NODES:
            return output  # nothing is attended to, so all the other parts are 0

        entities = self._order[PRIVACY_NODES : state.rows]
        parts = 1 + self._attended.shape[1] - PRIVACY_NODES
        joined = self.new(PRIVACY_NODES * parts, output.size)
        own = self.graph(1, np.zeros(1, int), np.zeros(1, int))
        for node, weighted in enumerate(self._attend(state, output)):
            self.add_messages(joined.rows_from(node * parts, 1), output.rows_from(node, 1), own)
            edges = entities - PRIVACY_NODES, np.arange(len(entities))
            graph = self.graph(parts - 1, *edges, self._attended[node, entities])
            self.add_messages(joined.rows_from(node * parts + 1, parts - 1), weighted, graph)
        return joined.in_rows_of(parts * output.size)

    def _attend(self, state: Value, output: Value) -> list[Value]:
        """Return the entities' outputs as each privacy node weighs them."""
        reasoning = self._reasoning
        entities = state.rows - PRIVACY_NODES
        output = output.rows_from(PRIVACY_NODES, entities)
        if not self._design.attention:
            return [output] * PRIVACY_NODES

        entity_states = state.rows_from(PRIVACY_NODES, entities)
        of_entity = self.tanh(self.linear(reasoning.of_entity, entity_states))
        of_privacy = self.tanh(self.linear(reasoning.of_privacy, state.rows_from(0, PRIVACY_NODES)))

        weighted = []
        for node in range(PRIVACY_NODES):
            pairs = self.multiply(of_entity, self.gather(of_privacy, np.full(entities, node)))
            score = self.sigmoid(self.linear(reasoning.score, pairs))
            by_unit = self.gather(score, np.arange(entities).repeat(self._design.output_width))
            weighted.append(self.multiply(output, by_unit))
        return weighted

    def _classify(self, x: Value) -> Value:
        if self._design.reshape:
            x = self.linear(self._reasoning.reshape, x)
        _, hidden, _, _, last = self._reasoning.classifier
        x = self.activate(self.linear(hidden, self._dropout(x, 0, hidden)))
        return self.linear(last, self._dropout(x, 1, last))

    def _dropout(self, x: Value, number: int, next_layer: Any) -> Value:
        if not self._design.dropout:
            return x
        keys = randomness.unit_keys(self._seed, number, next_layer.in_features * PRIVACY_NODES)
        return self.dropout(x, keys.reshape(-1, PRIVACY_NODES).T[:, : x.size // TILE])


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
