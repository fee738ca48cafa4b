"""Applying and serving models of tags, concepts and embeddings. The data is synthetic."""

import dataclasses
import json
import logging
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
from mlflow.exceptions import MlflowException

from privtune import search
from privtune.core import InputError
from privtune.dataset.dataset import Tagging, Vectors
from privtune.features import save_dataset
from privtune.inference.card import ModelCard
from privtune.inference.serving.signature import input_columns, input_example

from applying_support import CONCEPTS, TAGS, renamed, tags_of, with_every_source
from serving_support import rows_of, saved_model
from support import privtune, stored_model
from winner_support import open_model

DATA = with_every_source()
SCORES = DATA.vectors["concepts"].array()


def with_concepts(names, scores):
    vectors = DATA.vectors | {"concepts": Vectors.of(scores, names)}
    return dataclasses.replace(DATA, vectors=vectors)


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    """A search whose model reads every source."""
    out = tmp_path_factory.mktemp("sources") / "out"
    stored_model({"input": "all", "max_epochs": 3, "lr": 0.01}, DATA, out)
    return out


@pytest.mark.parametrize(
    "keys",
    [
        {"input": "tags"},
        {"input": "concepts+image"},
        {"model": "svm", "input": "entities+tags", "c": 1},
        {"model": "svm", "input": "concat", "c": 1},
        {"model": "logistic", "input": "all"},
        {"model": "gmmf"},
        {"model": "dmfp"},
    ],
    ids=lambda keys: "-".join(map(str, keys.values())),
)
def test_a_model_gives_the_margins_of_its_run_and_is_explained(keys):
    trained = stored_model(keys | {"max_epochs": 3}, DATA, "out")
    margins = search.evaluate("out", DATA).predictions["margin"]
    np.testing.assert_array_equal(margins, trained.margins["test"])

    one = search.explain("out", data=DATA)
    assert one.output == pytest.approx(
        open_model("out").margins(DATA)[DATA.images.index(one.image)], abs=1e-4
    )
    change = one.output - one.baseline_output
    assert one.of_image["attribution"].sum() == pytest.approx(change, abs=0.002)
    assert set(one.sources["source"]) == set(ModelCard.read(Path("out/model")).inputs)


def test_the_card_of_all_names_the_sources_that_the_dataset_had(out):
    card = ModelCard.read(out / "model")
    assert card.inputs == ["entities", "scenes", "tags", "image", "imagenet", "concepts"]
    assert card.names["concepts"] == CONCEPTS
    assert input_columns(card) == list(input_example(card)) == ["photo", "tags"]

    fewer = dataclasses.replace(DATA, vectors={})
    stored_model({"input": "all", "max_epochs": 1}, fewer, "fewer")
    card = ModelCard.read(Path("fewer/model"))
    assert (card.inputs, card.widths, card.names) == (["entities", "tags"], {}, {})
    assert search.predict("fewer", DATA).equals(search.predict("fewer", fewer))


def test_unknown_tags_and_images_without_any_are_normal(out, caplog):
    untagged = dataclasses.replace(DATA, words={"tags": Tagging.ordered([], [], [])})
    unknown = renamed(DATA, "tags", [f"new {tag}" for tag in TAGS])
    with caplog.at_level(logging.WARNING):
        predictions = search.predict(out, unknown)
        assert predictions.equals(search.predict(out, untagged))
    assert not predictions.equals(search.predict(out, DATA))
    assert "tag" not in caplog.text


@pytest.mark.system  # The command imports torch anew.
def test_a_command_takes_the_tags_from_a_file(out):
    save_dataset(dataclasses.replace(DATA, words={}, provenance={}), "untagged")
    cells = ["~".join(tags_of(DATA, image)).upper() for image in range(len(DATA.images))]
    pd.DataFrame({"image": DATA.images, "tags": cells}).to_csv("tags.csv", index=False)
    options = ["--tags", "tags.csv", "--tag-separator", "~", "--json"]
    done = privtune("evaluate", out, "untagged", *options)
    assert json.loads(done.stdout)["loss"] == search.evaluate(out, DATA).measures["loss"].value


def test_tags_and_concepts_are_matched_by_name(out):
    more = with_concepts(["a screen", *CONCEPTS[::-1]], np.c_[SCORES[:, 0], SCORES[:, ::-1]])
    tags = DATA.words["tags"]
    tagging = Tagging.ordered(TAGS[::-1], tags.image, len(TAGS) - 1 - tags.tag)
    turned = dataclasses.replace(more, words={"tags": tagging})
    assert search.predict(out, turned).equals(search.predict(out, DATA))


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        (dataclasses.replace(DATA, words={}), "no tags, .* with tags=FILE"),
        (with_concepts(["a visa", *CONCEPTS[1:]], SCORES), "it has no concept 'a passport'"),
        (with_concepts(CONCEPTS[:1], SCORES[:, :1]), "it has no concept 'person', 'a tree'"),
        (
            dataclasses.replace(DATA, provenance={"image": {"model": "hf:two", "weights": "2"}}),
            "from hf:two, not the weights of hf:one",
        ),
    ],
)
def test_a_dataset_without_the_models_sources_is_refused(out, dataset, message):
    for command in (search.predict, search.evaluate):
        with pytest.raises(InputError, match=message):
            command(out, dataset)


def test_models_of_different_sources_are_compared_and_exported(out):
    stored_model({"model": "svm", "input": "tags", "c": 1}, DATA, "tags")
    search.export("tags/model", to="shipped", recall=0.7, data=DATA)
    compared = search.compare(out, "shipped", data=DATA, measure="auc")
    for model, value in ((out, compared.first), ("shipped", compared.second)):
        assert value == search.evaluate(model, DATA).measures["auc"].value


def test_the_logged_model_takes_tags_and_carries_only_its_vocabulary():
    folder = saved_model({"input": "entities+tags", "max_epochs": 3, "lr": 0.01}, DATA, "model")
    model = mlflow.pyfunc.load_model(folder, suppress_warnings=True)
    assert model.metadata.get_input_schema().input_names() == ["entities", "tags"]

    rows = pd.DataFrame(rows_of(DATA, 30))
    assert [] in rows["tags"].tolist()
    served = model.predict(rows)
    expected = search.predict("model/search", DATA)[:30]
    np.testing.assert_allclose(served["probability"], expected["probability"], atol=1e-6)
    typed = [
        [*(f" #{tag.upper()}" for tag in tags), *tags[:1], "yeti", ""] for tags in rows["tags"]
    ]
    retyped = model.predict(rows.assign(tags=typed))
    assert retyped["probability"].equals(served["probability"])
    assert retyped["unknown_tags"].equals(served["unknown_tags"] + 1)
    with pytest.raises(MlflowException, match="tags"):
        model.predict(rows.drop(columns="tags"))

    card = json.loads((folder / "data/model/model.json").read_text())
    assert card["encoder"]["tags"] == sorted(TAGS[:-2])
    content = b"".join(file.read_bytes() for file in folder.rglob("*") if file.is_file())
    assert not [tag for tag in TAGS[-2:] if tag.encode() in content]
    assert set(TAGS).isdisjoint(tag for tags in model.input_example["tags"] for tag in tags)
    assert len(model.predict(model.input_example)) == 2
