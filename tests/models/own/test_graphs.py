"""A user's own graph network."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from privtune import search
from privtune.core import InputError
from privtune.features import import_tables, open_dataset
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train

from own_support import built, configs_of, own_module, write_manuals_files
from serving_support import clean_environment, predict_in, rows_of, saved_model
from support import real_data, small_dataset

DATA = small_dataset()
EXAMPLES = Examples.of(DATA)
POOL = "return Tensor.index_add(x.new_zeros(int(batch[-1]) + 1, 2), 0, batch, super().forward(x))"


@pytest.mark.parametrize("normalize", ["none", "zscore"])
@pytest.mark.parametrize("prior", ["bipartite", "cooccurrence", "none"])
def test_the_batch_is_each_images_part_of_the_prior(prior, normalize):
    model = own_module("", "batch, edge_weight, edge_index, x", f"self.seen = locals()\n{POOL}")
    (config,) = configs_of(model=model, prior=prior, confidence=True, normalize=normalize)
    encoder = config.features().fit(EXAMPLES)
    rows, row_of = encoder.encode(EXAMPLES)
    module = config.build(encoder)
    assert module(torch.from_numpy(rows[row_of[:40]])).shape == (40, 2)

    node_count = 2 + len(DATA.entities)
    adjacency = getattr(encoder.priors, prior, np.zeros((node_count, node_count)))
    x, batch, edges = [], [], {}
    for image in range(40):
        nodes = [0, 1, *(2 + EXAMPLES.entity[EXAMPLES.image == image])]
        for source, target in zip(*adjacency[np.ix_(nodes, nodes)].nonzero(), strict=True):
            edges[len(x) + source, len(x) + target] = adjacency[nodes[source], nodes[target]]
        values = rows[row_of[image]].reshape(node_count, 2)
        x += [[*values[node], *np.eye(node_count)[node]] for node in nodes]
        batch += [image] * len(nodes)

    seen = module.net.seen
    assert module.net.in_features == seen["x"].shape[1]
    assert (seen["x"].tolist(), seen["batch"].tolist()) == (x, batch)
    assert list(map(tuple, seen["edge_index"].T.tolist())) == list(edges)
    assert seen["edge_weight"].tolist() == list(edges.values())
    assert bool(edges) == (prior != "none")


@pytest.mark.parametrize(
    "forward",
    ["x, edge_index", "h, edge_index, batch", "x, adj", "x, edge_index, batch, edge_attr"],
)
def test_a_forward_that_half_matches_is_refused(forward):
    with pytest.raises(InputError, match=r"write forward\(self, x, edge_index, batch\)"):
        configs_of(model=own_module("", forward))


@pytest.mark.parametrize(
    ("forward", "body", "message"),
    [
        ("x, edge_index, batch", "return super().forward(x)", "global_mean_pool(x, batch)"),
        ("x, edge_index, batch=None", "return x, x", "Return only the logits"),
        ("data", "return data.x", "write forward(self, x, edge_index, batch)"),
    ],
)
def test_a_forward_that_cannot_work_says_what_to_write(forward, body, message):
    (config,) = configs_of(model=own_module("", forward, body), max_epochs=1)
    with pytest.raises(ValueError, match=re.escape(message)):
        train([Run(config, 1)], EXAMPLES)


def test_optional_arguments_do_not_make_a_graph_network():
    (config,) = configs_of(model=own_module("", "x, batch=None"), max_epochs=1)
    assert train([Run(config, 1)], EXAMPLES)[0].error is None


@pytest.mark.system
def test_two_versions_of_a_message_passing_layer_work_in_one_process():
    def version(name):
        Path("layers.py").write_text(
            "from torch_geometric.nn import MessagePassing\n"
            "class Net(MessagePassing):\n"
            "    def __init__(self, inputs):\n"
            "        super().__init__()\n"
            "    def forward(self, x, edge_index, batch):\n"
            f"        return self.propagate(edge_index, {name}=x)\n"
            f"    def message(self, {name}_j):\n"
            f"        return {name}_j\n"
        )
        return configs_of(model="layers:Net")[0]

    for config in [version("first"), version("second")]:
        layer = built(config, EXAMPLES).net
        assert layer(torch.eye(2), torch.tensor([[0], [1]]), None).tolist() == [[0, 0], [1, 0]]


@pytest.mark.system
@pytest.mark.usefixtures("no_tracking")
def test_it_is_exported_evaluated_explained_and_served():
    write_manuals_files()
    keys = {"model": "my_graphs:GCN", "hidden": [[8, 4]], "lr": 0.03, "max_epochs": 20}
    logged = saved_model(keys | {"activation": "tanh"}, DATA, "gcn")
    Path("my_graphs.py").unlink()

    search.export("gcn/search/model", to="exported")
    expected = search.predict("exported", DATA).probability
    assert search.evaluate("exported", DATA).measures["auc"].value > 0.75

    explanation = search.explain("exported", data=DATA)
    assert explanation.overall["entity"][0] == "person"
    change = explanation.output - explanation.baseline_output
    assert explanation.of_image["attribution"].sum() == pytest.approx(change, abs=1e-5)

    assert "torch-geometric==" in (logged / "requirements.txt").read_text()
    (served,) = predict_in(clean_environment(logged, "environment"), {logged: rows_of(DATA, 12)})
    np.testing.assert_allclose(pd.DataFrame(served).probability, expected[:12], atol=1e-5)


@pytest.mark.system
def test_the_manuals_network_learns_picalert_tags_in_little_memory():
    folder = real_data("picalert-tags")
    import_tables(folder / "labels.csv", entities=folder / "entities.csv", out="picalert")
    examples = Examples.of(open_dataset("picalert"))
    write_manuals_files()
    keys = {"lr": 0.01, "max_epochs": 2, "weighted_loss": True}
    for config in configs_of(model="my_graphs:GCN", prior=["bipartite", "cooccurrence"], **keys):
        assert config.memory(examples) < 200e6
        (result,) = train([Run(config, 1)], examples)
        assert result.test.balanced_accuracy > 0.75
