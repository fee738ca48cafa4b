"""Attributions to every source, against the exact ones of a linear model. The data is synthetic."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privtune import search
from privtune.cli.output.model import print_explanation
from privtune.inference.matching import matching_examples

from applying_support import CONCEPTS, with_every_source
from support import stored_model
from winner_support import open_model

DATA = with_every_source()
VAL = np.flatnonzero(DATA.splits == 1)
STEPPED = """
from torch import nn

class Net(nn.Linear):
    def __init__(self, inputs: int, detached: bool = False):
        super().__init__(inputs, 1)
        self.detached = detached

    def forward(self, x):
        steps = (4 * x).round()
        return super().forward(steps.detach() if self.detached else steps)
"""


def exact_attributions(model, rows, empty, weights):
    """Return each weight times the change in its input, with a column for each source and name."""
    card, columns = model.card, model.network.encoder.columns
    names = {
        "entities": ["", "", *card.encoder["entities"]],
        "scenes": card.names.get("scenes"),
        "tags": card.encoder["tags"],
        "image": ["embedding"] * 8,
        "imagenet": ["ImageNet logits"] * 5,
        "concepts": CONCEPTS,
    }
    parts = pd.MultiIndex.from_tuples([(s, name) for s in columns for name in names[s]])
    return pd.DataFrame((rows - empty) * weights, columns=parts).T.groupby(level=[0, 1]).sum().T


def rows_and_empty(model):
    rows, row_of = model.network.encoder.encode(matching_examples(model.card, DATA))
    return rows[row_of], model.network.encoder.empty_image()


def test_a_linear_models_attributions_are_exact(capsys):
    stored_model({"model": "svm", "input": "all", "c": 1}, DATA, "out")
    model = open_model("out")
    exact = exact_attributions(
        model, *rows_and_empty(model), model.network.module.normal.detach().numpy()
    )
    image = next(i for i in VAL if exact["tags", "person"][i] and exact["entities", "person"][i])
    explained = search.explain("out", data=DATA, image=DATA.images[image])
    assert explained.method == "integrated gradients"

    of_image = explained.of_image.set_index(["source", "entity"])
    expected = exact.drop(columns="scenes").loc[image]
    assert of_image["attribution"].to_dict() == pytest.approx(
        expected[expected != 0].to_dict(), abs=1e-4
    )
    has_count = of_image["count"].xs("person", level="entity").notna()
    assert has_count.to_dict() == {"entities": True, "tags": True, "concepts": False}

    overall = explained.overall.set_index(["source", "entity"])
    scores = DATA.vectors["concepts"].array()[:, 0]
    holds = scores[VAL] > scores[DATA.splits == 0].mean()
    passport = exact["concepts", "a passport"][VAL[holds]]
    assert overall.loc["concepts", "a passport"].tolist() == pytest.approx(
        [holds.sum(), passport.sum() / len(VAL), passport.mean()], abs=1e-4
    )
    for tag in model.card.encoder["tags"]:
        mean = exact["tags", tag][VAL].mean()
        assert overall["attribution"]["tags", tag] == pytest.approx(mean, abs=1e-4)

    totals = exact.T.groupby(level=0).sum().T
    sources = pd.read_csv("out/explanation/sources.csv", index_col="source").sort_index()
    np.testing.assert_allclose(sources["attribution"], totals.loc[VAL].mean(), atol=1e-4)
    np.testing.assert_allclose(sources["magnitude"], totals.loc[VAL].abs().mean(), atol=1e-4)
    np.testing.assert_allclose(sources["of_image"], totals.loc[image], atol=1e-4)
    assert sources["share"].sum() == pytest.approx(1)

    written = pd.read_csv("out/explanation/overall.csv")
    assert " ".join(written) == "entity images attribution when_present synthetic source"
    assert {"'=1+1", "家族"} <= set(written["entity"])
    print_explanation(explained)
    printed = " ".join(capsys.readouterr().out.split())
    assert "without its objects and tags and with neutral embedding" in printed
    assert "a passport concepts" in printed


@pytest.mark.parametrize("detached", [False, True], ids=["zero gradients", "no gradients"])
def test_a_model_without_useful_gradients_gets_shapley_values(detached):
    """The model is a sum over its columns, so its Shapley values are known."""
    Path("stepped_net.py").write_text(STEPPED)
    keys = {"model": "stepped_net:Net", "input": "entities+tags+image+concepts", "max_epochs": 2}
    stored_model(keys | {"detached": detached}, DATA, "out")
    explained = search.explain("out", data=DATA)
    assert explained.method == "sampled Shapley values"

    model = open_model("out")
    rows, empty = (np.round(4 * values) for values in rows_and_empty(model))
    exact = exact_attributions(model, rows, empty, model.network.module.net.weight.detach().numpy())
    of_image = explained.of_image.set_index(["source", "entity"])["attribution"]
    expected = exact.loc[DATA.images.index(explained.image)]
    np.testing.assert_allclose(of_image.reindex(expected.index, fill_value=0), expected, atol=1e-4)


def test_scenes_get_their_names_in_a_model_without_entities():
    stored_model({"model": "svm", "input": "scenes", "c": 1}, DATA, "out")
    explained = search.explain("out", data=DATA)
    assert explained.overall.loc[0, ["entity", "source"]].tolist() == ["scene-0", "scenes"]
    assert set(explained.of_image["entity"]) == set(DATA.scenes)
