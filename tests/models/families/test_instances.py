"""Graphs of each photo's own objects."""

import dataclasses

import numpy as np
import pandas as pd
import pytest
import torch

from privtune import search
from privtune.core import InputError
from privtune.features import import_tables, open_dataset
from privtune.inference.serving import flavor
from privtune.models.config import Run
from privtune.models.families.gnn import GNN
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.instances import MAX_OBJECTS, InstanceFeatures
from privtune.models.training.trainer import train

from own_support import configs_of, own_module
from support import real_data, small_dataset
from winner_support import trained_search

GRAPH = {"model": "gnn", "nodes": "instances", "conv": "sage", "max_epochs": 2}


def overlap_tables(photos):
    """Synthetic photos of the same three objects, private if the person overlaps the bed."""
    rng = np.random.default_rng(0)
    corners = rng.uniform(0, 70, (photos, 3, 2)).round()
    is_private = (np.abs(corners[:, 0] - corners[:, 1]) < 30).all(axis=1)
    images = [f"{number:04}.jpg" for number in range(photos)]
    labels = pd.DataFrame({"image": images, "label": np.where(is_private, "private", "public")})
    objects = pd.DataFrame(
        {
            "image": np.repeat(images, 3),
            "instance": np.tile([1, 2, 3], photos),
            "entity": np.tile(["person", "bed", "lamp"], photos),
            "left": corners[..., 0].ravel(),
            "top": corners[..., 1].ravel(),
            "width": 30,
            "height": 30,
        }
    )
    relations = labels[is_private].assign(subject=1, object=2, relation="on").drop(columns="label")
    return labels, objects, relations


def overlap_dataset(photos=120, out=None):
    labels, objects, relations = overlap_tables(photos)
    # The first photo has no objects.
    objects, relations = (table[table["image"] != "0000.jpg"] for table in (objects, relations))
    return import_tables(labels, entities=objects, relations=relations, out=out)


def edges_of(kind, examples, image):
    graphs, _ = InstanceFeatures(kind, None).fit(examples).encode(examples)
    return set(map(tuple, graphs[np.array([image])].edge_index.T.tolist()))


def test_edges_equal_those_of_a_loop_over_pairs():
    rng = np.random.default_rng(1)
    data = small_dataset(entities=30, people=4)
    box = rng.uniform(1, 50, (len(data.detections.image), 4)).astype(np.float32)
    detections = dataclasses.replace(data.detections, box=box)
    examples = Examples.of(dataclasses.replace(data, detections=detections))
    examples = dataclasses.replace(examples, sizes=np.full((len(data.images), 2), 100, np.float32))

    for image in range(25):
        boxes = box[data.detections.image == image]
        starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
        centres = (starts + ends) / 2
        pairs = {(a, b) for a in range(len(boxes)) for b in range(len(boxes)) if a != b}
        overlap = {(a, b) for a, b in pairs if (starts[[a, b]] < ends[[b, a]]).all()}
        nearest = {
            (a, b)
            for b in range(len(boxes))
            for a in np.argsort(np.linalg.norm(centres - centres[b], axis=1))[1:4].tolist()
        }
        expected = {"full": pairs, "overlap": overlap, "nearest": nearest, "none": set()}
        assert {kind: edges_of(kind, examples, image) for kind in expected} == expected


@pytest.mark.parametrize("conv", ["gcn", "gat", "sage", "gin", "gated"])
def test_a_photos_logits_do_not_depend_on_its_batch(conv):
    examples = Examples.of(overlap_dataset())
    config = GNN(nodes="instances", edges="overlap", conv=conv, pooling="mean", skip="sum")
    encoder = config.features().fit(examples)
    graphs, _ = encoder.encode(examples)
    module = config.build(encoder).eval()

    def logits(*rows):
        return module(*map(torch.from_numpy, graphs[np.array(rows)]))

    alone = torch.cat([logits(row) for row in (5, 0, 7)])
    torch.testing.assert_close(logits(5, 0, 7), alone)


def test_only_edges_tell_synthetic_photos_with_the_same_objects_apart():
    labels, objects, _ = overlap_tables(1200)
    examples = Examples.of(import_tables(labels, entities=objects))
    training = {"max_epochs": 15, "lr": 0.01, "weighted_loss": True}
    graph = GNN(nodes="instances", edges="overlap", conv="sage", width=32, **training)
    with_edges, counts = (train([Run(one, 1)], examples)[0] for one in (graph, MLP(**training)))
    assert with_edges.test.balanced_accuracy >= 0.95
    assert counts.test.balanced_accuracy == 0.5


def test_a_users_network_gets_the_relations_and_their_kinds():
    pool = "Tensor.index_add(x.new_zeros(int(batch[-1]) + 1, 2), 0, batch, super().forward(x))"
    model = own_module(
        "", "x, edge_index, batch, edge_type", f"self.seen = locals()\nreturn {pool}"
    )
    (config,) = configs_of(model=model, nodes="instances", edges="relations")
    examples = Examples.of(overlap_dataset())
    encoder = config.features().fit(examples)
    graphs, _ = encoder.encode(examples)
    module = config.build(encoder)
    private = np.flatnonzero(examples.labels[1:])[0] + 1
    module(*map(torch.from_numpy, graphs[np.array([0, private])]))

    seen = module.net.seen
    assert seen["batch"].tolist() == [0, 1, 1, 1]
    kinds = [encoder.entities[kind] for kind in seen["x"][1:, -3:].argmax(dim=1)]
    edges = zip(*seen["edge_index"].tolist(), seen["edge_type"].tolist(), strict=True)
    named = {(kinds[source - 1], kinds[target - 1], kind) for source, target, kind in edges}
    assert named == {("person", "bed", 0), ("bed", "person", 1)}


def test_a_photo_with_too_many_objects_is_skipped_with_the_limit():
    labels, objects, _ = overlap_tables(40)
    crowd = objects.iloc[[0] * MAX_OBJECTS].assign(left=range(100, 100 + MAX_OBJECTS))
    objects = pd.concat([objects, crowd]).drop(columns="instance")
    examples = Examples.of(import_tables(labels, entities=objects))
    assert "a graph can have 1,000" in InstanceFeatures("full", None).lacking(examples)


def test_a_relation_of_an_unknown_object_is_refused_with_its_line(tmp_path):
    labels, objects, _ = overlap_tables(40)
    file = tmp_path / "relations.csv"
    file.write_text("image,subject,object\n0001.jpg,1,2\n0002.jpg,1,4\n")
    with pytest.raises(InputError, match=r"relations\.csv.*line 3.*'4'"):
        import_tables(labels, entities=objects, relations=file, out=tmp_path / "data")
    assert not (tmp_path / "data").exists()


@pytest.mark.parametrize("edges", ["overlap", "relations"])
def test_the_model_predicts_and_is_served_alike(edges, tmp_path):
    import mlflow.pyfunc

    overlap_dataset(out="data")
    data = open_dataset("data")
    trained_search({"seeds": 1, "space": GRAPH | {"edges": edges}}, data)
    search.export("out", to="exported")
    predicted = search.predict("exported", "data")
    assert search.evaluate("exported", data="data").images == (data.splits == 2).sum()

    image = int(np.flatnonzero(data.labels[1:])[0] + 1)
    found = data.detections.image == image
    names = np.take(data.entities, data.detections.entity[found]).tolist()
    boxes = data.detections.box[found]
    extent = (boxes[:, :2] + boxes[:, 2:]).max(axis=0)
    row = {"entities": names, "boxes": (boxes / np.tile(extent, 2)).ravel().tolist()}
    if edges == "relations":
        row["relations"] = [float(names.index("person")), float(names.index("bed"))]
    flavor.save_model(tmp_path / "mlflow", tmp_path / "exported")
    served = mlflow.pyfunc.load_model(tmp_path / "mlflow").predict(pd.DataFrame([row]))
    assert served["probability"][0] == pytest.approx(predicted["probability"][image], abs=1e-6)


def test_explain_finds_the_two_objects_that_make_a_synthetic_photo_private():
    keys = GRAPH | {"edges": "relations", "max_epochs": 15, "lr": 0.01}
    trained_search({"seeds": 1, "space": keys}, overlap_dataset(400, out="data"))
    explanation = search.explain("out", data="data")
    assert set(explanation.overall["entity"][:2]) == {"person", "bed"}


@pytest.mark.system
def test_the_recipe_says_that_edges_help_where_they_do():
    labels, objects, _ = overlap_tables(2400)
    data = import_tables(labels, entities=objects)
    result = search.reproduce(
        "graph-or-not", data=data, workers=0, seeds=4, overrides={"max_epochs": 4}
    )
    assert result.findings.answer[0].startswith("Edges help")
    assert "edges=overlap" in result.findings.answer[0]
    skipped = result.runs[result.runs["status"] == "skipped"]
    assert set(skipped["edges"]) == {"relations"}


@pytest.mark.system
def test_gin_needs_the_bonds_of_nci1():
    folder = real_data("nci1")
    tables = {name: folder / f"{name}.csv" for name in ("entities", "relations")}
    examples = Examples.of(import_tables(folder / "labels.csv", **tables, positive="class1"))
    network = {"conv": "gin", "depth": 3, "width": 32, "batch_norm": True, "pooling": "sum"}
    gin = GNN(nodes="instances", edges="relations", **network, lr=0.003, max_epochs=60)
    with_bonds, without = (
        train([Run(config, 789)], examples)[0].test.balanced_accuracy
        for config in (gin, dataclasses.replace(gin, edges="none"))
    )
    assert with_bonds >= 0.76
    # Errica et al. (2020) reach 0.698 ± 0.022 without edges.
    assert without < 0.72
