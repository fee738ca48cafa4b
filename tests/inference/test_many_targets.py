"""Applying, measuring, explaining, exporting and serving models of many classes or labels."""

import json
import logging
from dataclasses import replace

import mlflow
import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from privtune import search
from privtune.cli.output import model as output
from privtune.core.errors import InputError
from privtune.dataset.measures import Answers
from privtune.inference.card import ModelCard
from privtune.inference.collapse import warn_if_collapsed
from privtune.inference.evaluation.intervals import estimate_measures
from privtune.inference.serving import flavor

from serving_support import rows_of
from support import small_dataset, stored_model, with_classes, with_labels

CLASSES = with_classes(small_dataset(people=0.9))
LABELS = with_labels(small_dataset(people=0.9))
IS_TEST = CLASSES.splits == 2
KEYS = {"model": "mlp", "max_epochs": 40, "lr": 0.03, "tune_threshold": True}


def reordered(dataset):
    """Move the first class to the end, and write the names in capitals."""
    count = len(dataset.classes)
    labels = dataset.labels
    labels = np.roll(labels, -1, axis=1) if labels.ndim > 1 else (labels - 1) % count
    names = (*dataset.classes[1:], dataset.classes[0])
    return replace(dataset, classes=tuple(map(str.upper, names)), labels=labels)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("targets")
    datasets = {"classes": CLASSES, "labels": LABELS}
    datasets |= {f"reordered {name}": reordered(one) for name, one in datasets.items()}
    for name, dataset in datasets.items():
        stored_model(KEYS, dataset, folder / name)
    return {name: folder / name / "model" for name in datasets}


def test_many_classes_are_predicted_and_measured_as_scikit_learn_does(models, capsys):
    predictions = search.predict(models["classes"], CLASSES)
    assert list(predictions)[2:] == [f"probability_{name}" for name in CLASSES.classes]
    truth = np.take(CLASSES.classes, CLASSES.labels[IS_TEST])
    said, shares = predictions["label"][IS_TEST], predictions.iloc[IS_TEST, 2:]

    result = search.evaluate(models["classes"], reordered(CLASSES), split="all")
    assert (result.images, result.seen) == (60, 221)
    assert result.predictions["true_label"].tolist() == truth.tolist()
    expected = {
        "balanced_accuracy": metrics.balanced_accuracy_score(truth, said),
        "f1": metrics.f1_score(truth, said, average="macro"),
        "auc": metrics.roc_auc_score(CLASSES.labels[IS_TEST], shares, multi_class="ovr"),
    }
    for name, value in expected.items():
        estimate = result.measures[name]
        assert estimate.low < estimate.value == pytest.approx(value)
        assert ModelCard.read(models["classes"]).metrics[f"test_{name}"] == pytest.approx(value)
    matrix = metrics.confusion_matrix(truth, said, labels=CLASSES.classes)
    assert json.loads(output.evaluation_json(result))["confusion"] == matrix.tolist()
    output.print_evaluation(result, None)
    assert "truly things" in capsys.readouterr().out


def test_many_labels_have_their_own_thresholds_and_absent_ones_are_left_out(models, caplog, capsys):
    predictions = search.predict(models["labels"], LABELS)[IS_TEST]
    shares = predictions.iloc[:, 2:].to_numpy()
    result = search.evaluate(models["labels"], reordered(LABELS))
    said = shares > result.threshold
    assert len(set(result.threshold)) > 1
    assert predictions["label"].tolist() == [";".join(np.array(LABELS.classes)[on]) for on in said]

    truth = LABELS.labels[IS_TEST, :2]
    precisions = metrics.average_precision_score(truth, shares[:, :2], average=None)
    assert result.measures["average_precision"].value == pytest.approx(precisions.mean())
    f1 = metrics.f1_score(truth, said[:, :2], average="macro")
    assert result.measures["f1"].low < result.measures["f1"].value == pytest.approx(f1)
    assert "'rare' or 'never'" in caplog.text
    rows = json.loads(output.evaluation_json(result))["by_class"]
    assert [row["average_precision"] for row in rows] == pytest.approx([*precisions, None, None])
    output.print_evaluation(result, None)
    assert "2 of the 4 labels" in capsys.readouterr().out


def test_the_prior_does_not_pull_a_mean_of_rare_labels_towards_guessing():
    rng = np.random.default_rng(0)
    labels = (rng.random((200, 20)) < 0.04).astype(np.int8)
    answers = Answers.at(0, labels, 6.0 * labels - 3)
    assert estimate_measures(answers, resamples=200)["recall"].low > 0.93


def test_other_classes_are_refused(models):
    renamed = replace(CLASSES, classes=("public", "private", "pets"))
    with pytest.raises(InputError, match="'pets'"):
        search.evaluate(models["classes"], renamed)
    with pytest.raises(InputError, match="'never'"):
        search.evaluate(models["labels"], replace(LABELS, classes=(*LABELS.classes[:3], "pets")))
    with pytest.raises(InputError, match="4 labels, and the model 3 classes"):
        search.evaluate(models["classes"], LABELS)
    with pytest.raises(InputError, match="cannot be compared"):
        search.compare(models["classes"], models["labels"], data=CLASSES)


@pytest.mark.parametrize(("kind", "dataset"), [("classes", CLASSES), ("labels", LABELS)])
@pytest.mark.parametrize("measure", ["f1", "auc"])
def test_compare_matches_the_models_classes_by_name(models, kind, dataset, measure):
    pair = models[kind], models[f"reordered {kind}"]
    result = search.compare(*pair, data=dataset, measure=measure)
    own = [ModelCard.read(model).metrics[f"test_{measure}"] for model in pair]
    assert [result.first, result.second] == pytest.approx(own)
    assert result.low < result.difference < result.high


@pytest.mark.system
@pytest.mark.parametrize(("kind", "dataset"), [("classes", CLASSES), ("labels", LABELS)])
def test_explain_divides_the_margin_of_one_column(models, kind, dataset, caplog):
    result = search.explain(models[kind], data=dataset, towards="Things")
    assert result.overall["entity"][0] in ("thing-1", "thing-2")
    predictions = search.predict(models[kind], dataset).set_index("image")
    share = predictions.loc[result.image, "probability_things"]
    assert 1 / (1 + np.exp(-result.output)) == pytest.approx(share, abs=1e-5)
    change = result.output - result.baseline_output
    assert result.of_image["attribution"].sum() == pytest.approx(change, abs=0.02)
    assert set(pd.read_csv(result.folder / "overall.csv")["towards"]) == {"things"}

    caplog.set_level(logging.INFO, "privtune")
    image = predictions["probability_private"].idxmax()
    assert search.explain(models[kind], data=dataset, image=image).positive == "private"
    assert "Explaining 'private'" in caplog.text
    with pytest.raises(InputError, match="no output"):
        search.explain(models[kind], data=dataset, towards="pets")


def test_recall_moves_the_thresholds_of_labels_with_enough_images(models, tmp_path, caplog, capsys):
    result = search.export(models["labels"], to=tmp_path / "moved", recall=0.6, data=LABELS)
    assert list(result.assured_recalls) == ["private", "things"]
    assert result.threshold[2:] == result.threshold_before[2:]
    assert "rare (0), never (0)" in caplog.text
    is_val = LABELS.splits == 1
    said = search.predict(result.folder, LABELS)["label"][is_val].str.get_dummies(";")
    recalls = metrics.recall_score(
        LABELS.labels[is_val, :2], said[["private", "things"]], average=None
    )
    assert recalls.min() > result.assured_recall >= 0.6
    assert result.metrics["val_recall"] == pytest.approx(recalls.mean())
    output.print_export(result)
    assert "never" in capsys.readouterr().out

    with pytest.raises(InputError, match="No label has enough"):
        search.export(models["labels"], to=tmp_path / "none", recall=0.99, data=LABELS)
    with pytest.raises(InputError, match="3 classes"):
        search.export(models["classes"], to=tmp_path / "none", recall=0.6)


def test_collapse_is_noticed(models, caplog):
    classes, labels = (ModelCard.read(models[kind]) for kind in ("classes", "labels"))
    warn_if_collapsed(classes)
    warn_if_collapsed(labels)
    assert not caplog.text
    warn_if_collapsed(replace(classes, val_confusion=((1, 0, 9), (0, 0, 0), (0, 0, 5))))
    assert "'things' for 90% or more" in caplog.text
    warn_if_collapsed(replace(labels, metrics={"val_recall": 0, "val_recall_negative": 1}))
    assert "has collapsed: on average it withholds" in caplog.text


@pytest.mark.system
@pytest.mark.parametrize(("kind", "dataset"), [("classes", CLASSES), ("labels", LABELS)])
def test_a_served_model_answers_as_predict_does(models, kind, dataset, tmp_path):
    flavor.save_model(tmp_path / "mlflow", models[kind])
    served = mlflow.pyfunc.load_model(str(tmp_path / "mlflow"))
    rows = pd.DataFrame(rows_of(dataset, 20))[["entities"]]
    expected = search.predict(models[kind], dataset).drop(columns="image")[:20]
    answers = served.predict(rows)
    pd.testing.assert_frame_equal(answers[list(expected)], expected, atol=1e-5)
    assert len(served.predict(served.input_example)) == 2

    if kind == "classes":
        with pytest.raises(InputError, match="no threshold"):
            served.predict(rows, params={"threshold": 0.5})
    else:
        said = served.predict(rows, params={"threshold": 0.0})["label"]
        assert set(said) == {"private;things;rare;never"}
