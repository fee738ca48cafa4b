"""Which experiment a search goes to, and how it lives there beside others."""

import json
import shutil
import uuid
from collections import Counter

import pytest

from privtune import search
from privtune.core import InputError, PrivtuneError
from privtune.results.tracking.experiments import open_client
from privtune.results.tracking.limits import fit
from privtune.results.tracking.tags import SEARCH_TAG
from privtune.results.tracking.tracker import Tracker

from support import small_dataset, stored_model
from tracking_support import mirror, store_search

RUNS = 4
"""Two seeds, their configuration and the summary."""


@pytest.fixture
def client():
    return open_client()


@pytest.fixture
def name(monkeypatch):
    name = f"/Users/me/{uuid.uuid4().hex}"
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", name)
    return name


def run_ids(client, experiment_id, filter_=""):
    return {run.info.run_id for run in client.search_runs([experiment_id], filter_)}


def test_searches_share_a_named_experiment_with_other_peoples_runs(client, name):
    experiment_id = client.create_experiment(name, tags={"owner": "them"})
    theirs = client.create_run(experiment_id, tags={"privtune.id": "summary"}).info.run_id
    ids = [store_search(out).manifest().id for out in ("one", "two")]
    assert {mirror(out).id for out in ("one", "two")} == {experiment_id}

    runs = client.search_runs([experiment_id])
    counts = Counter(run.data.tags.get(SEARCH_TAG) for run in runs)
    assert counts == {ids[0]: RUNS, ids[1]: RUNS, None: 1}
    search_of = {run.info.run_id: run.data.tags.get(SEARCH_TAG) for run in runs}
    for run in runs:
        parent = run.data.tags.get("mlflow.parentRunId", run.info.run_id)
        assert search_of[parent] == search_of[run.info.run_id]

    mirror("one")
    assert run_ids(client, experiment_id) == search_of.keys()
    assert client.get_run(theirs).info.status == "RUNNING"
    tags = client.get_experiment(experiment_id).tags
    assert tags["owner"] == "them"
    for id_ in ids:
        view = json.loads(json.loads(tags[f"mlflow.sharedViewState.seeds-{id_}"])["state"])
        shown = run_ids(client, experiment_id, view["searchFilter"])
        assert [search_of[run] for run in shown] == [id_] * 2


def test_without_the_variable_a_search_stays_where_it_last_was(client, name, monkeypatch):
    store_search("out")
    monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
    own = mirror("out")
    before = run_ids(client, own.id)

    for named in (name, own.name):
        monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", named)
        assert mirror("out").name == named
        monkeypatch.delenv("MLFLOW_EXPERIMENT_NAME")
        experiment = mirror("out")
        assert (experiment.name, len(run_ids(client, experiment.id))) == (named, RUNS)
    assert run_ids(client, own.id) == before


def test_a_search_of_the_first_release_keeps_its_runs_when_another_joins(client, monkeypatch):
    store_search("old")
    old = mirror("old")
    untagged = run_ids(client, old.id)
    for run in untagged:
        client.delete_tag(run, SEARCH_TAG)

    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", old.name)
    store_search("new")
    assert mirror("new").id == mirror("old").id == old.id
    assert run_ids(client, old.id) > untagged
    assert len(run_ids(client, old.id)) == 2 * RUNS


def test_searches_with_the_same_best_model_each_log_it_once(client, name):
    stored_model({"max_epochs": 1, "dropout": 0.1}, small_dataset(), "trained")
    for out in ("one", "two"):
        shutil.copytree("trained/model", store_search(out).model)
    experiment, *_ = [mirror(out) for out in ("one", "two", "one")]
    models = client.search_logged_models([experiment.id])
    assert len({model.tags[SEARCH_TAG] for model in models}) == len(models) == 2
    for model in models:
        assert client.get_run(model.source_run_id).data.tags[SEARCH_TAG] == model.tags[SEARCH_TAG]


def test_a_deleted_experiment_is_named_as_the_cause(client, name):
    client.delete_experiment(client.create_experiment(name))
    store_search("out")
    with pytest.raises(PrivtuneError, match="MLFLOW_EXPERIMENT_NAME is deleted"):
        mirror("out")


@pytest.mark.parametrize(
    ("uri", "given", "message"),
    [("databricks", "ours", "absolute path"), ("", "x" * 257, "up to 256 characters")],
)
def test_a_name_that_cannot_work_is_refused_at_once(uri, given, message, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", given)
    with pytest.raises(InputError, match=message):
        Tracker(store_search("out"), 0, None)


def test_long_texts_keep_their_ends_and_stay_different():
    assert fit("x" * 250, 250) == "x" * 250
    one, other = (fit(f"mlp {'x' * 300}{middle}{'x' * 300} seed=1", 250) for middle in "ab")
    assert one != other
    assert (len(one), one[:4], one[-7:]) == (250, "mlp ", " seed=1")


@pytest.mark.system
def test_the_ui_links_to_the_latest_search_of_a_named_experiment(client, name):
    ids = {out: store_search(out).manifest().id for out in ("one", "two")}
    experiment, _ = (mirror(out) for out in ids)
    client.create_experiment(f"{name} later", tags={SEARCH_TAG: "another"})
    with search.serve_ui() as ui:
        assert ui.latest == name
        assert f"/experiments/{experiment.id}/" in ui.links["ranking"]
        key = ui.links["ranking"].rpartition("viewStateShareKey=")[2]
    assert ids["two"] in client.get_experiment(experiment.id).tags[f"mlflow.sharedViewState.{key}"]
