"""The spec's key `measures`, from a function to the tables, MLflow and `evaluate`."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit
from sklearn.metrics import roc_auc_score

from privtune import search
from privtune.core import InputError
from privtune.dataset.measures import Answers
from privtune.features import save_dataset
from privtune.search.spec.loading import load_spec

from support import mlflow_runs, privtune, small_dataset, with_classes, with_labels

SPACE = {"model": "mlp", "depth": 1, "lr": [0.0001, 0.03], "max_epochs": 6}
RANDOM = np.random.default_rng(0)


def write(body, file="costs.py"):
    Path(file).write_text(f"def saved(labels, probabilities):\n    {body}\n")


def spec(function="costs:saved", name="saved", **keys):
    return {"seeds": 2, "measures": {name: function}, "space": SPACE, **keys}


def measure(function):
    return load_spec(spec(function)).functions[0].measure


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("raise KeyError('prices')", "KeyError: 'prices'"),
        ("return None", "returned None"),
        ("return float('nan')", "returned nan"),
        ("return probabilities", "one finite number"),
        ("return (", "never closed"),
    ],
)
def test_a_function_that_gives_no_number_is_refused_before_anything_trains(body, cause):
    write(body)
    with pytest.raises(InputError, match=f"measure saved.*{cause}"):
        search.run(spec(), data=small_dataset(), out="out", workers=0)
    assert not Path("out").exists()


def test_the_refusal_names_a_label_that_the_split_lacks():
    write("return 1 / int(labels.sum(axis=0).min())")
    with pytest.raises(InputError, match="No validation image has the label rare"):
        search.run(spec(), data=with_labels(small_dataset()), out="out", workers=0)


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"name": "auc"}, "auc is taken"),
        ({"name": "auc_mean"}, "auc_mean is taken"),
        ({"name": "recall_at_precision_75"}, "is taken"),
        ({"name": "../x"}, "cannot be called"),
        ({"function": "costs.py:saved"}, "without .py"),
        ({"function": "costs:lost"}, "no attribute 'lost'"),
        ({"function": lambda labels, probabilities: 1}, "made with def"),
        ({"objective": "val_other"}, "unknown objective"),
        ({"objective": "val_recall_at_precision_0.75"}, "from 1 to 100"),
        ({"space": {"monitor": "saved"}}, "monitor cannot be"),
    ],
)
def test_bad_names_and_references_are_refused(keys, cause):
    write("return 1")
    with pytest.raises(InputError, match=cause):
        load_spec(spec(**keys))


@pytest.mark.parametrize("kind", ["two", "classes", "labels"])
def test_a_function_gets_the_shapes_of_scikit_learn_and_repeated_images(kind):
    classes = np.arange(60) % 3
    shares = RANDOM.dirichlet(np.ones(3), 60)
    labels, probabilities = {
        "two": (classes == 0, shares[:, 0]),
        "classes": (classes, shares),
        "labels": (RANDOM.random((60, 3)) < 0.4, shares / 2),
    }[kind]
    weights = RANDOM.poisson(1, (3, 60))
    answers = Answers.at(0, labels.astype(np.int8), logit(probabilities))
    values = measure("sklearn.metrics:roc_auc_score").resampled(answers, weights * 60 / 59)
    assert values == pytest.approx(
        [roc_auc_score(labels, probabilities, multi_class="ovr", sample_weight=w) for w in weights]
    )


def test_a_resample_on_which_it_raises_is_replaced():
    write("return 1 / int(labels.sum())")
    answers = Answers.at(0, np.array([1, 0], np.int8), np.zeros(2))
    values = measure("costs:saved").resampled(answers, np.array([[2.0, 0], [0, 2], [1, 1]]))
    assert values.tolist() == [0.5, 0.5, 1]


def test_two_functions_under_one_name_stay_apart():
    write("return 1")
    first = measure("costs:saved")
    write("return 2")
    second = measure("costs:saved")
    answers = Answers.at(0, np.array([1, 0], np.int8), np.zeros(2))
    assert [one.value(answers) for one in (first, second, first)] == [1, 2, 1]


@pytest.mark.system
def test_it_ranks_a_search_and_reaches_every_result():
    save_dataset(small_dataset(), "data")
    first = search.run({"seeds": 2, "space": SPACE}, data="data", out="out", workers=0)
    offset = 10

    def shifted(labels, probabilities):
        gaps = probabilities[labels == 1, None] - probabilities[labels == 0]
        return (np.sign(gaps).mean() + 1) / 2 + offset

    named = spec(shifted, objective=["val_saved", "val_recall_at_precision_75"], seeds=3)
    result = search.run(named, data="data", out="out", workers=0)
    assert result.trained == 2
    added = {f"{s}_{name}" for s in ("val", "test") for name in ("saved", "recall_at_precision_75")}
    assert set(result.runs) - set(first.runs) == added
    assert result.runs["test_saved"].tolist() == pytest.approx(
        result.runs["test_auc"] + 10, abs=0.01
    )
    best, other = (row for _, row in result.summary.iterrows())
    assert (best["verdict"], best["lr"]) == ("best", 0.03)
    assert other["gap_low"] < best["val_saved_mean"] - other["val_saved_mean"] < other["gap_high"]
    assert best["test_saved_boot_low"] < best["test_saved_mean"] < best["test_saved_boot_high"]
    assert best["val_saved_ci_low"] < best["val_saved_mean"]

    logged = mlflow_runs(result.experiment)[1]
    assert sorted(run.data.metrics["val_saved"] for run in logged["seed"]) == pytest.approx(
        sorted(result.runs["val_saved"])
    )
    means = [run.data.metrics["val_saved_mean"] for run in logged["configuration"]]
    assert max(means) == pytest.approx(best["val_saved_mean"])

    offset = 20
    with pytest.raises(InputError, match="measure saved has changed"):
        search.run(named, data="data", out="out", workers=0)
    assert search.compare("out@1", "out@2", measure="saved").first > 10

    # A new process has only the folder's copy of the function.
    privtune("report", "out", "--paper", "paper")
    assert pd.read_csv("out/summary.csv")["gap_low"][1] == pytest.approx(other["gap_low"])
    evaluation = json.loads(privtune("evaluate", "out", "data", "--json").stdout)
    assert evaluation["saved"] == pytest.approx(evaluation["auc"] + 10)
    assert evaluation["saved_low"] < evaluation["saved"]
    assert load_spec("out/spec.yaml").functions[0].code

    renamed = search.run(spec(shifted, "v2", objective="val_v2"), data="data", out="out", workers=0)
    assert (renamed.trained, "val_saved" in renamed.runs) == (0, False)
    assert renamed.runs["val_v2"].min() > 20


@pytest.mark.parametrize("with_target", [with_classes, with_labels])
def test_named_measures_of_many_classes_or_labels_are_evaluated_with_intervals(with_target):
    write("return float(probabilities[:, 0].mean())")
    data = with_target(small_dataset())
    named = spec(objective=["val_saved", "val_recall_at_precision_50"], seeds=1)
    best = search.run(named, data=data, out="out", workers=0).summary.iloc[0]
    assert best["test_saved_boot_low"] < best["test_saved_mean"] < best["test_saved_boot_high"]

    estimates = search.evaluate("out", data).measures
    for name in ("saved", "recall_at_precision_50"):
        value, low, high = estimates[name]
        assert low < value == pytest.approx(best[f"test_{name}_mean"], abs=1e-3)
        assert value < high

    # An export has no function of the user's, so that of its rival serves.
    search.export("out", to="shipped")
    assert search.compare("shipped", "out", data=data, measure="saved").difference == 0


@pytest.mark.system
def test_a_race_on_a_worker_fails_the_runs_that_get_no_objective():
    write("return float(probabilities[labels == 1].mean()) / int(probabilities.std() > 0.05)")
    space = SPACE | {"lr": [1e-7, 0.03, 0.05], "monitor": "recall_at_precision_50"}
    named = spec(objective="val_saved", space=space, racing=True)
    runs = search.run(named, data=small_dataset(), out="out", workers=1).runs
    failed = runs[runs["status"] == "failed"]
    assert set(failed["lr"]) == {1e-7}
    assert failed["error"].str.contains("measure saved.*ZeroDivisionError").all()
    finished = runs[runs["status"] == "finished"]
    assert (finished[["val_saved", "val_recall_at_precision_50"]] > 0).all(axis=None)
