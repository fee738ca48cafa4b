"""The prior graphs and the Graph Reasoning Model, against the paper's equations."""

import dataclasses

import numpy as np
import pytest
import torch

from privtune.dataset.dataset import Detections
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.priors import Priors
from privtune.models.networks.grm import Design, GraphReasoning

from support import small_dataset

# Training images: 0 {a, a, b} and 1 {a} are private; 2 {b, c}, 3 {} and 4 {b} are public.
# The validation and the test image each hold a, c and d.
FOUND = [(0, 0), (0, 0), (0, 1), (1, 0), (2, 1), (2, 2), (4, 1)]
FOUND += [(image, entity) for image in (5, 6) for entity in (0, 2, 3)]
DATASET = dataclasses.replace(
    small_dataset(5, 1),
    labels=np.array([1, 1, 0, 0, 0, 1, 0], np.int8),
    entities=list("abcd"),
    detections=Detections.ordered(*zip(*FOUND, strict=True)),
)
PRIORS = Priors.fit(Examples.of(DATASET), list("abcd"))
BLOCK = np.array([[0, 1, 0, 0], [1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]])


def test_the_bipartite_graph_is_equation_2_on_the_training_split():
    expected = np.zeros((6, 6))
    expected[:2, 2:] = [[0, 2 / 3, 1 / 3, 0], [2 / 2, 1 / 2, 0, 0]]
    np.testing.assert_allclose(PRIORS.bipartite, expected + expected.T, atol=1e-7)


def test_the_cooccurrence_graph_is_equation_3_on_the_training_split():
    np.testing.assert_array_equal(PRIORS.cooccurrence, np.pad(BLOCK, ((2, 0), (2, 0))))


def test_entities_that_are_not_neighbours_in_the_vocabulary_cooccur():
    all_training = dataclasses.replace(DATASET, splits=np.zeros(7, np.int8))
    assert Priors.fit(Examples.of(all_training), list("abcd")).cooccurrence[2, 5] == 1


def test_the_misplaced_graph_is_two_rows_too_high():
    misplaced = np.pad(BLOCK, ((0, 2), (2, 0)))
    np.testing.assert_array_equal(PRIORS.directions("misplaced"), [misplaced, misplaced.T])
    assert not PRIORS.attended("misplaced").any()


def node_by_node(model, prior, x):
    """Return one image's logits, computed as the equations are written."""
    nodes = range(len(x))
    matrix = torch.tensor(getattr(PRIORS, prior)).double()
    on_message, on_state = model.on_message, model.on_state
    h = list(x)
    for _ in range(model.design.steps):
        following = []
        for v in nodes:
            incoming = sum(matrix[v, u] * h[u] for u in nodes if u <= v)
            outgoing = sum(matrix[v, u] * h[u] for u in nodes if u >= v)
            a = torch.cat([incoming, outgoing])
            own = on_state["update_gate" if model.design.shared_reset else "reset_gate"]
            z = torch.sigmoid(on_message["update_gate"](a) + on_state["update_gate"](h[v]))
            r = torch.sigmoid(on_message["reset_gate"](a) + own(h[v]))
            new = torch.tanh(on_message["candidate_gate"](a) + on_state["candidate_gate"](r * h[v]))
            following.append((1 - z) * h[v] + z * new)
        h = following
    out = [torch.tanh(model.output(torch.cat([h[v], x[v]]))) for v in nodes]

    logits = []
    for j in (0, 1):
        parts = [out[j]]
        for i in nodes[2:]:
            alpha = 1.0
            if model.design.attention:  # equation 7
                fused = torch.tanh(model.of_entity(h[i])) * torch.tanh(model.of_privacy(h[j]))
                alpha = torch.sigmoid(model.score(fused))
            parts.append(alpha * out[i] * (matrix[j, i] > 0))
        first, last = model.classifier[1], model.classifier[4]
        logits.append(last(torch.relu(first(model.reshape(torch.cat(parts))))))  # equations 8 and 9
    return torch.cat(logits)


@pytest.mark.parametrize("prior", ["bipartite", "cooccurrence"])
@pytest.mark.parametrize(
    "change", [{}, {"shared_reset": True, "reshape": False}, {"attention": False, "steps": 1}]
)
def test_the_model_is_its_equations(prior, change):
    torch.manual_seed(0)
    design = Design(
        3,
        2,
        16,
        steps=3,
        attention=True,
        reshape=True,
        dropout=0.5,
        shared_reset=False,
        activation="relu",
    )
    model = GraphReasoning(dataclasses.replace(design, **change), PRIORS, prior).double().eval()
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    x = torch.randn(4, 6, 3, dtype=torch.float64)
    expected = torch.stack([node_by_node(model, prior, image) for image in x])
    assert expected.std(0).min() > 0.001
    torch.testing.assert_close(model(x), expected, rtol=0, atol=1e-12)
