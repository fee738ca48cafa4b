"""The stored model: predictions, explanations and MLflow."""

import dataclasses
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

from privtune import search
from privtune.core import InputError
from privtune.dataset.dataset import Detections, Vectors
from privtune.dataset.measures import Confusion, count_measures
from privtune.features import open_dataset, save_dataset

from applying_support import renamed
from support import mlflow_runs, privtune, small_dataset, stored_model

DATA = small_dataset(people=3)
REGIONS = np.random.default_rng(0).normal(size=(len(DATA.detections.image), 5))
DEEP = dataclasses.replace(DATA, vectors={**DATA.vectors, "regions": Vectors.of(REGIONS)})
BOTH = {"input": "entities+scenes", "confidence": True, "tune_threshold": True, "top_entities": 5}


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    folder = tmp_path_factory.mktemp("winner")
    spec = {"name": "winner", "seeds": 3, "space": BOTH | {"lr": [1e-7, 0.01], "max_epochs": 20}}
    data = save_dataset(DATA, folder / "data")
    return search.run(spec, data=data, out=folder / "out", register="privacy", workers=0)


def measures_on_test(predictions, dataset=DATA):
    test = dataset.splits == 2
    private = (predictions["label"] == "private").to_numpy()
    return count_measures(Confusion.of(dataset.labels[test], private[test]))


def test_the_command_gives_the_measures_of_the_best_run(result):
    shutil.copytree(result.out / "model", "alone")
    done = privtune("predict", "alone", result.out.parent / "data", "--to", "new/p.csv")
    assert "synthetic" in done.stdout
    predictions = pd.read_csv("new/p.csv")
    assert list(predictions) == ["image", "label", "probability"]
    runs = result.runs[result.runs["configuration"] == result.summary["configuration"][0]]
    best = runs.loc[runs["val_balanced_accuracy"].idxmax()]
    for name, value in measures_on_test(predictions).items():
        assert best[f"test_{name}"] == value
    assert (predictions["probability"] > best.threshold).equals(predictions["label"] == "private")
    assert len(list((result.out / "weights").iterdir())) == 2


@pytest.mark.system  # It starts two more processes that import MLflow.
def test_mlflow_loads_it_in_a_new_process(result):
    found = DATA.detections
    images = range(20)
    table = {
        "entities": [[DATA.entities[e] for e in found.entity[found.image == i]] for i in images],
        "confidences": [found.confidence[found.image == i].tolist() for i in images],
        "scenes": DATA.vectors["scenes"].array()[images].tolist(),
    }
    code = (
        "import json, sys, mlflow, pandas as pd; model = mlflow.pyfunc.load_model(sys.argv[1]);"
        "assert model.metadata.signature.outputs.input_names()[:2] == ['label', 'probability'];"
        "model.predict(pd.DataFrame(json.load(sys.stdin))).to_csv('loaded.csv')"
    )
    assert result.model_uri == "models:/privacy/1"
    command = [sys.executable, "-c", code, result.model_uri]
    subprocess.run(command, input=json.dumps(table), text=True, check=True)
    loaded = pd.read_csv("loaded.csv")
    expected = search.predict(result.out, DATA)[:20]
    assert loaded["label"].tolist() == expected["label"].tolist()
    np.testing.assert_allclose(loaded["probability"], expected["probability"], atol=1e-6)
    assert search.report(result.out, register="privacy").model_uri == result.model_uri
    assert not Path("mlruns").exists()


def test_the_statistics_are_in_the_summary_the_report_and_mlflow(result):
    best, worst = pd.read_csv(result.out / "summary.csv").itertuples()
    assert (best.within_noise, best.smallest_within_noise, worst.within_noise) == (1, 1, 0)
    for kind in ("ci", "boot"):
        low, high = (getattr(best, f"test_balanced_accuracy_{kind}_{e}") for e in ("low", "high"))
        assert low < best.test_balanced_accuracy_mean < high
    assert best.importance_lr > 0.8 > best.seed_variance_share > 0
    page = (result.out / "report.html").read_text()
    assert f"{worst.configuration}, is behind" in page
    assert "The leading configurations" in page
    assert f"{100 * low:.1f} to {100 * high:.1f}" in page
    _, runs = mlflow_runs(result.experiment)
    metrics = {run.info.run_name: run.data.metrics for run in runs["configuration"]}
    assert metrics[worst.configuration]["p_value"] == pytest.approx(worst.p_value)
    assert metrics[best.configuration]["test_balanced_accuracy_boot_low"] == pytest.approx(low)
    assert runs["summary"][0].data.metrics["importance_lr"] == pytest.approx(best.importance_lr)


def test_the_order_of_entities_and_scenes_plays_no_part(result):
    found = DATA.detections
    turned = dataclasses.replace(
        DATA,
        entities=DATA.entities[::-1],
        detections=Detections.ordered(found.image, 8 - found.entity, found.confidence),
        vectors={"scenes": Vectors.of(DATA.vectors["scenes"].array()[:, ::-1], DATA.scenes[::-1])},
    )
    assert search.predict(result.out, turned).equals(search.predict(result.out, DATA))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"vectors": {}}, "it has no scenes"),
        ({"detections": Detections(DATA.detections.image, DATA.detections.entity)}, "confidences"),
        ({"entities": ["Mensch", *DATA.entities[1:]]}, "does not have, such as 'Mensch'"),
        (
            {"vectors": renamed(DATA, "scenes", ["other", *DATA.scenes[1:]]).vectors},
            "it has no scene 'scene-0'",
        ),
        ({"vectors": {"scenes": Vectors.of(np.zeros((281, 2)))}}, "have 2 values, not 6"),
        ({"synthetic": False}, "trained on synthetic data, and this is real"),
    ],
)
def test_other_features_are_refused_with_the_cause(result, change, message):
    with pytest.raises(InputError, match=f"small: does not match the model: .*{message}"):
        search.predict(result.out, dataclasses.replace(DATA, **change))


def test_bad_arguments_are_refused(result):
    Path("labels.csv").write_text("image,label\n")
    with pytest.raises(InputError, match="holds something other than predictions"):
        search.predict(result.out, DATA, to="labels.csv")
    with pytest.raises(InputError, match="is synthetic, so photos cannot be extracted"):
        search.predict(result.out, ".")
    with pytest.raises(InputError, match="Did you mean 'image-0001'"):
        search.explain(result.out, image="image-0001.jpg")
    shutil.copytree(result.out / "model", "truncated")
    Path("truncated/weights.safetensors").write_bytes(b"short")
    with pytest.raises(InputError, match=r"truncated/weights\.safetensors: damaged"):
        search.predict("truncated", DATA)


@pytest.mark.system  # The command imports torch, Captum and Matplotlib anew.
def test_the_command_prints_the_planted_entity_first(result):
    assert "person" in privtune("explain", result.out).stdout.split("when present")[1].split()[:2]


def test_the_planted_entity_explains_the_output(result):
    data = open_dataset(result.out.parent / "data")
    index = data.detections.image[0]
    explained = search.explain(result.out, image=data.images[index])
    assert explained.overall["entity"][0] == "person"
    files = {file.name for file in (result.out / "explanation").iterdir()}
    assert files == {"overall.csv", "overall.png", "image.csv", "image.png", "sources.csv"}

    baseline = dataclasses.replace(data, detections=Detections.ordered([], [], []))
    before = search.predict(result.out, baseline)["probability"][index]
    after = search.predict(result.out, data)["probability"][index]
    change = logit(after) - logit(before)
    assert explained.of_image["attribution"].sum() == pytest.approx(change, abs=0.002)
    assert set(explained.of_image["source"]) == {"entities"}


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "mlp", "batch_norm": True, "dropout": 0.2},
        {"model": "ga-mlp", "normalize": "pooled"},
        {"model": "gpa", "classifier_width": 8},
        {"model": "gpa-hybrid", "prior": "bipartite", "classifier_width": 8},
        {"model": "gnn", "privacy_features": "trained"},
        {"model": "gip", "width": 4, "output_width": 4, "classifier_width": 8, "batch_size": 32},
        {"model": "svm", "input": "entities+scenes", "c": 1},
        {"model": "s2p", "normalize": "zscore"},
        {"model": "person-rule"},
        {"model": "random"},
    ],
    ids=lambda keys: keys["model"],
)
def test_every_family_is_stored_whole(keys):
    trained = stored_model(keys | {"max_epochs": 4, "lr": 0.01}, DEEP, "out")
    assert measures_on_test(search.predict("out", DEEP)) == count_measures(trained.test)
    if keys["model"] in ("person-rule", "random"):
        with pytest.raises(InputError, match="learns nothing from entities"):
            search.explain("out", data=DEEP)
    else:
        one = search.explain("out", data=DEEP)
        change = one.output - one.baseline_output
        assert one.of_image["attribution"].sum() == pytest.approx(change, abs=0.002)
        assert one.overall["attribution"].abs().max() > 0
