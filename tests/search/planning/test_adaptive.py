"""Samplers, budgets, racing, folds and a user's own model, on a real Optuna."""

import dataclasses
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from privtune import search
from privtune.core import InputError
from privtune.dataset.measures import count_measures
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train

from own_support import write_manuals_files
from support import small_dataset

pytestmark = pytest.mark.usefixtures("no_tracking")

DATA = small_dataset()
UNION = [
    {
        "lr": {"low": 1e-4, "high": 0.1, "log": True},
        "depth": {"low": 1, "high": 3},
        "max_epochs": 4,
    },
    {"model": "svm", "input": ["scenes", "image_tags"], "c": {"low": 0.1, "high": 1, "step": 0.1}},
]


def study_in(result, name):
    journal = JournalStorage(JournalFileBackend(str(result.out / "study.log")))
    return optuna.load_study(study_name=name, storage=journal)


@pytest.mark.system
def test_tpe_spans_families_and_is_extended():
    objectives = ["val_balanced_accuracy", "parameters"]
    spec = {"sampler": "tpe", "trials": 12, "seeds": 2, "objective": objectives, "space": UNION}
    first = search.run(spec, data=DATA, workers=0)
    assert (first.trained, len(first.summary)) == (24, 12)
    assert set(first.runs["status"]) == {"finished"}  # the dataset has no image tags
    assert set(first.runs["model"]) == {"mlp", "svm"}
    assert first.runs["lr"].between(1e-4, 0.1).all()
    assert search.run(first.out / "spec.yaml", data=DATA, out=first.out, workers=0).trained == 0

    more = search.run(spec, data=DATA, trials=15, workers=0)
    assert more.trained == 6
    assert len(more.runs.merge(first.runs[["configuration", "seed", "finished_at"]])) == 24
    study, summary = study_in(more, "search"), more.summary.set_index("configuration")
    for trial in study.trials:
        row = summary.loc[trial.user_attrs["configuration"]]
        assert trial.values == pytest.approx([row.val_balanced_accuracy_mean, row.parameters])
    front = {trial.user_attrs["configuration"] for trial in study.best_trials}
    assert len(study.trials) == 15
    assert set() < set(summary.index[summary["pareto"]]) <= front
    assert "Pareto front" in (more.out / "report.html").read_text()


def test_a_small_space_ends_before_its_budget_and_one_seed_tells_nothing():
    spec = {"sampler": "random", "trials": 50, "seeds": 1, "space": {"max_epochs": [1, 2, 3]}}
    result = search.run(spec, data=DATA, workers=0)
    assert sorted(result.runs["max_epochs"]) == [1, 2, 3]
    assert result.summary["verdict"].tolist() == ["best", "undecided", "undecided"]
    assert "It takes more seeds" in (result.out / "report.html").read_text()


@pytest.mark.system
def test_a_time_budget_ends_the_search_and_counts_over_calls():
    spec = {"sampler": "random", "time": "2s", "seeds": 1, "space": UNION[0]}
    first = search.run(spec, data=DATA, workers=0)
    spent = float((first.out / "seconds.txt").read_text())
    assert search.run(spec, data=DATA, time=min(2, spent), workers=0).trained == 0

    def stop_at_the_first_runs(progress):
        if progress.runs_done > len(first.runs):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        search.run(spec, data=DATA, time="1h", on_progress=stop_at_the_first_runs, workers=0)
    assert len(search.report(first.out).runs) > len(first.runs)


def test_racing_prunes_by_epochs_and_gives_the_seeds_to_the_contenders():
    space = {"depth": [1, 2, 9, 10], "width": [1, 2, 8, 16], "lr": 0.01}
    spec = {"racing": True, "seeds": 6, "space": space}
    result = search.run(spec, data=DATA, workers=0)
    runs, summary = result.runs, result.summary
    pruned = runs[runs["status"] == "pruned"]
    assert len(pruned) > 0
    assert pruned["epochs"].max() < runs[runs["status"] == "finished"]["epochs"].min()
    assert pruned["val_balanced_accuracy"].isna().all()
    assert (summary[summary["pruned"] > 0]["n"] == 0).all()
    assert summary["n"][0] == 6
    assert len(runs) < 16 * 6 / 2
    states = [trial.state.name for trial in study_in(result, "search").trials]
    assert states.count("PRUNED") == len(pruned)

    best = summary.iloc[0]
    config = MLP(depth=int(best.depth), width=int(best.width), lr=0.01)
    alone = [train([Run(config, seed)], Examples.of(DATA))[0] for seed in range(789, 795)]
    mean = sum(one.val.balanced_accuracy for one in alone) / 6
    assert best.val_balanced_accuracy_mean == pytest.approx(mean)
    assert search.run(spec, data=DATA, workers=0).trained == 0


def test_folds_are_a_second_kind_of_repeat():
    result = search.run({"seeds": 2, "folds": 3, "space": {"max_epochs": 9}}, data=DATA, workers=0)
    runs, (row,) = result.runs.set_index(["seed", "fold"]), result.summary.itertuples()
    assert runs.index.tolist() == [(seed, fold) for seed in (789, 790) for fold in range(3)]
    assert (row.n, row.n_seeds) == (6, 2)
    (alone,) = train(
        [Run(MLP(max_epochs=9), 790)], Examples.of(DATA, fold_of=DATA.fold_of(3)).in_fold(2)
    )
    assert runs.loc[790, 2][[f"val_{m}" for m in count_measures(alone.val)]].tolist() == [
        *count_measures(alone.val).values()
    ]
    with pytest.raises(InputError, match="each of the 100 folds needs a 'private' image"):
        search.run({"folds": 100, "space": {}}, data=DATA, out="other", workers=0)


def test_the_manuals_own_model_runs_and_its_folder_stands_alone():
    files = write_manuals_files()
    assert (files["my_models.py"] + files["gated.yaml"]).count("\n") <= 30
    result = search.run("gated.yaml", data=DATA, workers=0)
    assert result.runs["status"].tolist() == ["finished"] * 4
    inputs = 2 + len(DATA.entities)
    assert set(result.runs["parameters"]) == {2 * h * (inputs + 1) + 2 * h + 2 for h in (8, 32)}

    Path("my_models.py").write_text(files["my_models.py"].replace("nn.GLU()", "nn.GLU(-1)"))
    with pytest.raises(InputError, match=r"my_models\.py has changed"):
        search.run("gated.yaml", data=DATA, workers=0)
    Path("my_models.py").unlink()
    assert search.run(result.out / "spec.yaml", data=DATA, out=result.out, workers=0).trained == 0
    assert len(search.predict(result.out, DATA)) == len(DATA.images)


def test_auto_searches_what_the_dataset_has():
    scenes_only = dataclasses.replace(DATA, entities=[], detections=DATA.detections.ordered([], []))
    result = search.reproduce(
        "auto", data=scenes_only, trials=5, overrides={"max_epochs": 5}, workers=0
    )
    assert set(result.runs["input"]) == {"scenes"}
    assert result.summary["val_balanced_accuracy_mean"][0] > 0.8
