"""`export --onnx`: the graph against `predict`, its refusals, and the manual's examples."""

import dataclasses
import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import sync_playwright
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.core import InputError
from privtune.dataset.sources import SOURCES, VectorSource
from privtune.features import save_dataset
from privtune.inference.model import FittedModel
from privtune.inference.onnx.check import feeds, open_session

from applying_support import TAGS, renamed, with_every_source
from lab import own_network
from serving_support import clean_environment
from support import (
    ROOT,
    program,
    require,
    serving,
    snapshot,
    stored_model,
    with_classes,
    with_labels,
)

DATA = renamed(with_every_source(), "tags", ["family", "été", *TAGS[2:]])
TARGETS = {"two": DATA, "classes": with_classes(DATA), "labels": with_labels(DATA)}
MANUAL = (ROOT / "docs/onnx.md").read_text()
WORDS = {"model": "logistic", "input": "entities+tags", "c": 1}
BRIEFLY = {"max_epochs": 3, "lr": 0.02}
MLP, GA_MLP = {"model": "mlp", **BRIEFLY}, {"model": "ga-mlp", **BRIEFLY}
GMMF = {"model": "gmmf", "c": 1}


def exported(keys, dataset=DATA, **options):
    stored_model(keys, dataset, "out")
    return open_session(
        search.export("out", to="shipped", onnx=True, **options).onnx_file.read_bytes()
    )


def answers(session, dataset):
    batches = feeds(dataset, [one.name for one in session.get_inputs()])
    outputs = zip(*(session.run(None, feed) for feed in batches), strict=True)
    probability, label = map(np.concatenate, outputs)
    if label.ndim > 1:
        label = [";".join(filter(None, row)) for row in label]
    return probability, list(label)


def probability_of(session, entities, tags):
    feed = {"entities": np.array([entities], object), "tags": np.array([tags], object)}
    return session.run(None, feed)[0].item()


@pytest.mark.parametrize(
    ("keys", "target"),
    [
        ({"model": "logistic", "c": 1, "confidence": True, "min_confidence": 0.9}, "two"),
        ({**WORDS, "min_confidence": 0.8}, "classes"),
        (GMMF, "two"),
        ({**GMMF, "input": "tags+concepts"}, "classes"),
        ({"model": "svm", "c": 1, "input": "entities+scenes", "normalize": "zscore"}, "labels"),
        ({"model": "svm", "c": 1, "input": "image_tags", "top_k": 2}, "two"),
        ({**MLP, "batch_norm": True, "normalize": "zscore", "protocol": "released"}, "two"),
        ({**MLP, "input": "all", "activation": "gelu", "tune_threshold": True}, "classes"),
        ({**MLP, "top_entities": 3, "activation": "silu", "tune_threshold": True}, "labels"),
        ({**GA_MLP, "confidence": True, "transform": True, "activation": "tanh"}, "two"),
        ({**GA_MLP, "pooling": "mean", "activation": "leaky_relu"}, "classes"),
    ],
)
def test_the_graph_answers_as_predict_does(keys, target, monkeypatch):
    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", ())
    dataset = TARGETS[target]
    session = exported(keys, dataset)
    expected = search.predict("shipped", dataset)
    probability, label = answers(session, dataset)
    columns = expected[dataset.target.probability_columns].to_numpy()
    assert probability == pytest.approx(columns.reshape(-1, *dataset.target.shape), abs=1e-5)
    assert label == expected["label"].tolist()


@pytest.mark.parametrize(("target", "accuracy"), [("two", 0.85), ("classes", 0.75)])
def test_the_graph_is_unsure_where_predict_is(target, accuracy):
    dataset = TARGETS[target]
    session = exported(WORDS, dataset, accuracy=accuracy, data=dataset)
    expected = search.predict("shipped", dataset)["label"].tolist()
    assert {"unsure", "private", "public"} <= set(expected)
    assert answers(session, dataset)[1] == expected
    stored = json.loads(session.get_modelmeta().custom_metadata_map["unsure_range"])
    assert tuple(stored) == FittedModel.load(Path("shipped")).card.unsure_range


def test_the_inputs_and_the_metadata_describe_the_model():
    keys = {"model": "logistic", "input": "entities+tags+concepts", "c": 1, "confidence": True}
    session = exported(keys, recall=0.8, data=DATA)
    assert [(one.name, one.type) for one in session.get_inputs()] == [
        ("entities", "tensor(string)"),
        ("confidences", "tensor(float)"),
        ("tags", "tensor(string)"),
        ("concepts", "tensor(float)"),
    ]
    assert [one.name for one in session.get_outputs()] == ["probability", "label"]
    stored = session.get_modelmeta().custom_metadata_map
    metadata = {name: json.loads(value) for name, value in stored.items()}
    assert metadata["classes"] == ["public", "private"]
    assert metadata["columns"] == {"concepts": DATA.vectors["concepts"].names}
    assert metadata["threshold"] == FittedModel.load(Path("shipped")).card.threshold
    assert answers(session, DATA)[1] == search.predict("shipped", DATA)["label"].tolist()


def test_spelling_padding_repeated_tags_and_unknown_names_change_nothing():
    session = exported(WORDS)
    clean = probability_of(session, ["person"], ["family", "new york", "été"])
    for tags in (
        ["#FaMily", "New York", "Été", "", "unknown"],
        ["ÉTÉ", "family", "family", "#new york"],
        ["family", "new york", "e\u0301te\u0301"],
    ):
        assert probability_of(session, ["", "person", "Person", "yeti"], tags) == clean
    assert probability_of(session, ["person"], ["family", "new york"]) != clean
    assert probability_of(session, ["person"] * 2, ["family", "new york", "été"]) > clean
    assert 0 < probability_of(session, [], []) == probability_of(session, [""], ["unknown"]) < 0.5


def test_the_command_says_what_it_checked_on_and_a_later_export_leaves_no_old_graph(caplog):
    save_dataset(DATA, "data")
    stored_model(WORDS, "data", "out")
    with caplog.at_level("INFO", "privtune"):
        search.export("out", to="shipped", onnx=True)
        assert "on the 281 images of" in caplog.text
        shutil.rmtree("data")
        search.export("shipped", to="again", onnx=True)
        assert "made-up images" in caplog.text

    done = CliRunner().invoke(app, ["export", "out", "--to", "shipped", "--onnx"])
    assert "shipped/model.onnx" in done.stdout
    assert Path("shipped/model.onnx").read_bytes() == Path("again/model.onnx").read_bytes()
    assert search.export("out", to="shipped").onnx_file is None
    assert not Path("shipped/model.onnx").exists()


@pytest.mark.parametrize(
    ("keys", "named"),
    [
        ({"model": "person-rule"}, "person-rule"),
        ({"model": "svm", "input": "concat", "c": 1}, "concat"),
    ],
)
def test_a_model_without_a_graph_is_refused_by_name(keys, named):
    stored_model(keys, dataclasses.replace(DATA, vectors={}), "out")
    with pytest.raises(InputError, match=named):
        search.export("out", to="shipped", onnx=True)
    assert not Path("shipped").exists()


@pytest.mark.parametrize("data", [DATA, None])
def test_a_graph_that_differs_is_not_written(data, monkeypatch):
    class Squashed(VectorSource):
        def encode(self, values, shift, scale):
            return np.tanh(super().encode(values, shift, scale))

    monkeypatch.setitem(SOURCES._own, "concepts", Squashed("concepts"))
    stored_model({"model": "logistic", "input": "concepts", "c": 1}, DATA, "out")
    search.export("out", to="shipped")
    before = snapshot("shipped")
    with pytest.raises(InputError, match="concepts has an `encode` of its own"):
        search.export("out", to="shipped", onnx=True, data=data)
    assert snapshot("shipped") == before


def example(language):
    return re.search(f"^```{language}\n(.*?)^```", MANUAL, re.DOTALL | re.MULTILINE)[1]


@pytest.mark.system
def test_the_python_example_needs_only_onnx_runtime():
    session = exported(WORDS)
    Path("requirements.txt").write_text("onnxruntime\nnumpy\n")
    variables = clean_environment(".", "environment") | {"ORT_DISABLE_TELEMETRY": "1"}
    lacks_torch = "import importlib.util\nassert not importlib.util.find_spec('torch')\n"
    command = ["python", "-c", lacks_torch + example("python")]
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    expected = [
        probability_of(session, ["person", "person"], ["family", "new york"]),
        probability_of(session, [], ["lake"]),
    ]
    labels, _, probabilities = done.stdout.partition("] ")
    assert labels == "['private', 'public'", done.stderr
    assert json.loads(probabilities) == pytest.approx(expected, abs=1e-6)


@pytest.mark.system
def test_the_web_page_runs_in_chromium(monkeypatch):
    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", ())
    packages = ROOT / ".tools/node_modules"
    require((packages / "onnxruntime-web").is_dir(), "onnxruntime-web in .tools")
    Path("node_modules").symlink_to(packages)
    Path("index.html").write_text(example("html"))

    with (
        own_network(),
        serving(Path.cwd(), like_zenodo=False) as (address, _),
        sync_playwright() as playwright,
    ):
        browser = playwright.chromium.launch(executable_path=program("chromium"))
        both = {"input": "entities+tags"}
        for keys, target in ((GMMF, "two"), ({**MLP, "batch_norm": True}, "classes")):
            shutil.rmtree("out", ignore_errors=True)
            session = exported(keys | both, TARGETS[target])
            feed = {"entities": [["person", "person"]], "tags": [["family", "new york"]]}
            probability, label = session.run(None, {name: np.array(feed[name]) for name in feed})

            page = browser.new_page()
            page.on("pageerror", lambda error: print(error))
            page.goto(address)
            shown = page.locator("output:not(:empty)").inner_text().split()
            assert shown[0] == label[0]
            assert float(shown[1]) == pytest.approx(probability.flat[0], abs=1e-5)
