"""What MLflow has of a search while it runs, after a kill, and after its best has changed."""

import dataclasses
import math
import random
import shutil
import time

import pytest

from privtune.results.store.live import LiveRun, LiveSearch
from privtune.results.tracking.experiments import open_client
from privtune.results.tracking.mirror import Mirror
from privtune.results.tracking.ranking import Ranking, Standing

from support import mlflow_runs, small_dataset, stored_model
from tracking_support import mirror, store_search


def in_training(*epochs, config_id="new"):
    points = {epoch: {"val_loss": 1 / epoch} for epoch in epochs}
    run = LiveRun(config_id, "mlp width=3", {"model": "mlp"}, 789, 0, 0, 10, points)
    return LiveSearch("2/3 runs, starting.", {"runs_done": 2}, [run])


def following(folder):
    copy = Mirror(folder, runs_per_config=5)
    for record in folder.records():
        copy.add(record)
    return copy


def statuses(experiment):
    runs = open_client().search_runs([experiment.id])
    return sorted((run.info.run_name, run.info.status) for run in runs)


def test_a_run_in_training_becomes_the_finished_one_with_each_epoch_once():
    folder = store_search("out")
    copy = following(folder)
    copy.show(in_training(1, 2))
    copy.show(in_training(1, 3))
    client, runs = mlflow_runs(copy.experiment.name)
    (live,) = (run for run in runs["seed"] if run.info.status == "RUNNING")
    assert ("mlp width=3", "RUNNING") in statuses(copy.experiment)
    assert {run.data.metrics.get("n") for run in runs["configuration"]} == {2, None}
    note = client.get_experiment(copy.experiment.id).tags["mlflow.note.content"]
    assert note.startswith("2/3 runs")

    ended = {"config_id": "new", "name": "mlp width=3", "config": {"model": "mlp"}}
    record = dataclasses.replace(next(folder.records()), finished_at=time.time(), **ended)
    folder.add(record, {"val_loss": [1, 1 / 2, 1 / 3, 1 / 4]}, b"")
    copy.add(record)
    copy.show(in_training(1, 3))  # The search's state may be older than its latest record.
    copy.finish("")

    assert [status for _, status in statuses(copy.experiment)] == ["FINISHED"] * 6
    assert client.get_run(live.info.run_id).data.tags["status"] == "finished"
    curve = client.get_metric_history(live.info.run_id, "curves/val_loss")
    assert sorted(point.step for point in curve) == [1, 2, 3, 4]


@pytest.mark.parametrize("config_id", ["new", "c0"], ids=["a new run", "one trained again"])
@pytest.mark.parametrize("is_killed", [False, True])
def test_a_run_that_never_ends_leaves_mlflow_as_it_was(config_id, is_killed):
    folder = store_search("out")
    before = statuses(mirror("out"))
    copy = following(folder)
    copy.show(in_training(1, config_id=config_id))
    assert [status for _, status in statuses(copy.experiment)].count("RUNNING") == 3

    if is_killed:
        copy = following(folder)
    copy.finish("")
    assert statuses(copy.experiment) == before
    assert following(folder).notice is None


def test_what_users_write_in_the_description_stays():
    store_search("out", names=["[a](b) *c*"])
    client, experiment = open_client(), mirror("out")
    ours = client.get_experiment(experiment.id).tags["mlflow.note.content"]
    assert "[a]" not in ours
    client.set_experiment_tag(experiment.id, "mlflow.note.content", f"Mine\n\n{ours} old\n\ntoo")
    mirror("out")
    assert (
        client.get_experiment(experiment.id).tags["mlflow.note.content"] == f"Mine\n\n{ours}\n\ntoo"
    )


@pytest.mark.parametrize(("objective", "sign"), [("val_auc", 1), ("val_loss", -1)])
def test_the_order_is_more_runs_then_the_mean_then_the_size(objective, sign):
    means = [sign * mean for mean in (12, 0.5 + 1e-16, 0.5, 1e-9, 0, -0.25, -3, math.nan)]
    standings = [Standing("", n, m, size) for n in (10, 9) for m in means for size in (9, 10, None)]
    ranking = Ranking(objective)
    for place in random.Random(0).sample(range(len(standings)), len(standings)):
        ranking.put(place, standings[place])
    orders = ranking.orders_and_verdicts({})
    assert sorted(orders, key=orders.get) == list(range(len(standings)))


def test_a_verdict_is_shown_only_while_it_holds():
    ranking = Ranking("val_auc")
    rows = {"b": {"n": "1", "verdict": "best"}, "a": {"n": "1", "verdict": "level"}}

    def shown():
        outcome = ranking.orders_and_verdicts(rows)
        return [(id_, outcome[id_][1]) for id_ in sorted(outcome, key=outcome.get)]

    for id_ in "ab":
        ranking.put(id_, Standing(id_, 1, 0.7, 5))
    assert shown() == [("b", "best"), ("a", "level")]
    assert ranking.leader(rows).name == "b"
    ranking.put("c", Standing("c", 1, 0.8, 5))
    assert shown() == [("c", ""), ("b", ""), ("a", "")]


@pytest.mark.system
def test_the_summary_has_the_current_model_alone_after_going_back():
    folder = store_search("out")
    for width in (4, 8):
        stored_model({"max_epochs": 1, "width": width}, small_dataset(), f"width{width}")
    scores = []
    for width in (4, 8, 4):
        shutil.copytree(f"width{width}/model", folder.model, dirs_exist_ok=True)
        copy = following(folder)
        model_id = copy.finish("").removeprefix("models:/")
        client, runs = mlflow_runs(copy.experiment.name)
        (summary,) = (client.get_run(run.info.run_id) for run in runs["summary"])
        assert {output.model_id for output in summary.outputs.model_outputs} == {model_id}
        scores.append(summary.data.metrics)

    assert scores[0] == scores[2] != scores[1]
    models = client.search_logged_models([copy.experiment.id])
    marks = {model.params["width"]: model.tags["privtune.current"] for model in models}
    assert marks == {"4": "true", "8": "false"}
