"""Changing a search and following a running one, on a real Ray, MLflow and Optuna dashboard."""

import json
import logging
import math
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

import pandas as pd
import pytest
import requests

from privtune import search
from privtune.core import InputError
from privtune.search.execution import refresh

from steering_support import DATA, people
from support import mlflow_runs, require, wait_until
from winner_support import open_model

pytestmark = pytest.mark.system


def assert_mlflow_follows(result, seed_runs):
    client, runs = mlflow_runs(result.experiment)
    assert len({run.data.tags["privtune.id"] for run in runs["seed"]}) == seed_runs
    assert (len(runs["seed"]), len(runs["summary"])) == (seed_runs, 1)

    def is_inside(run):
        return run.data.tags["privtune.in_space"] == "true"

    inside = list(filter(is_inside, runs["configuration"]))
    inside.sort(key=lambda run: run.data.tags["privtune.order"])
    assert [run.data.metrics["rank"] for run in inside] == list(range(1, len(inside) + 1))
    assert [run.info.run_name for run in inside] == result.summary["configuration"].tolist()
    outside = [run for run in runs["configuration"] if not is_inside(run)]
    assert [math.isnan(run.data.metrics["rank"]) for run in outside] == [True]

    parents = {run.info.run_id: run.info.run_name for run in inside}
    seeds = list(filter(is_inside, runs["seed"]))
    assert len(seeds) == len(result.runs)
    for run in seeds:
        parent = parents[run.data.tags["mlflow.parentRunId"]]
        assert run.info.run_name == f"{parent} seed={run.data.params['seed']}"

    logged = client.get_logged_model(result.model_uri.removeprefix("models:/"))
    card = open_model(result.out).card
    assert (logged.tags["run"], card.configuration) == (card.run, inside[0].info.run_name)
    tags = client.get_experiment_by_name(result.experiment).tags
    view = json.loads(json.loads(tags["mlflow.sharedViewState.ranking"])["state"])
    assert result.objective in view["selectedColumns"][0]


def test_the_tables_the_model_and_mlflow_follow_the_spec(caplog):
    caplog.set_level(logging.INFO, "privtune")
    spec = {"name": "steered", "seeds": 3, "space": {"width": [4, 8], "max_epochs": 3}}
    first = search.run(spec, data=DATA, out="out", workers=0)

    shifted = search.run(
        spec, data=DATA, out="out", overrides={"width": 8, "dropout": [0, 0.5]}, workers=0
    )
    assert "3 runs reused, 3 to train, 3 kept outside" in caplog.text
    assert set(shifted.summary["configuration"]) == {"mlp dropout=0.0", "mlp dropout=0.5"}
    assert "mlp width=" not in Path("out/report.html").read_text()
    assert search.export("out@2", to="row", data=DATA).configuration == shifted.summary.iloc[1, 0]
    assert_mlflow_follows(shifted, seed_runs=9)

    # An objective is chosen whose best run has lost its weights to another seed.
    def best_seed(objective):
        name = first.summary.loc[first.summary[f"{objective}_mean"].idxmax(), "configuration"]
        runs = first.runs[first.runs["configuration"] == name]
        return runs[objective].idxmax(), runs["val_balanced_accuracy"].idxmax()

    measures = ("val_recall", "val_recall_negative", "val_accuracy", "val_auc")
    objective = next(name for name in measures if len(set(best_seed(name))) == 2)
    ranked_again = search.run(spec | {"objective": objective}, data=DATA, out="out", workers=0)
    assert ranked_again.trained == 0
    pd.testing.assert_frame_equal(ranked_again.runs, first.runs)
    assert caplog.text.count("because the search did not keep its weights") == 1
    assert open_model("out").card.seed == first.runs["seed"][best_seed(objective)[0]]
    assert len(list(Path("out/weights").iterdir())) == 3 + 1
    assert_mlflow_follows(ranked_again, seed_runs=9)


def start_dashboard(stack):
    """Serve study.log on loopback, and return a function that reads its study's trials there."""
    program = Path(sys.executable).with_name("optuna-dashboard")
    require(program.exists(), program.name)
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [program, "out/study.log", "--host=127.0.0.1", f"--port={port}", "--quiet"]
    stack.callback(stack.enter_context(subprocess.Popen(command)).kill)
    session = stack.enter_context(requests.Session())
    session.trust_env = False

    def trials():
        address = f"http://127.0.0.1:{port}/api/studies"
        with suppress(requests.ConnectionError):
            (study,) = session.get(address).json()["study_summaries"]
            return session.get(f"{address}/{study['study_id']}").json()["trials"]
        return []

    return trials


def test_a_running_search_can_be_followed(monkeypatch):
    monkeypatch.setattr(refresh, "MIN_SECONDS", 0)
    spec = people({"low": 1, "high": 50}, sampler="tpe", trials=4, round_size=2, seeds=1)
    seen = {}

    def look_once(progress):
        # The refresh that the first report has started ends before the second round begins.
        if seen or progress.runs_done < 3:
            return
        seen["page"] = Path("out/report.html").read_text()
        seen["report"] = search.report("out")
        with pytest.raises(InputError, match="still running"):
            search.report("out", register="early")
        seen["trials"] = start_dashboard(stack)

    with ExitStack() as stack:
        result = search.run(spec, data=DATA, out="out", on_progress=look_once, workers=0)
        assert "still running" in seen["page"]
        assert len(seen["report"].runs) >= 3
        assert (result.trained, len(result.runs)) == (4, 4)
        assert len(mlflow_runs(result.experiment)[1]["seed"]) == 4
        assert "unfinished" not in Path("out/report.html").read_text()
        wait_until(lambda: len(seen["trials"]()) == 4)

        monkeypatch.setenv("MLFLOW_TRACKING_URI", "none")
        limit = int(result.summary["max_people"][0])
        narrowed = search.run(
            people([limit], seeds=1, objective="val_loss"), data=DATA, out="out", workers=0
        )
        (trial,) = seen["trials"]()
        assert trial["values"] == pytest.approx(narrowed.summary["val_loss_mean"].tolist())
