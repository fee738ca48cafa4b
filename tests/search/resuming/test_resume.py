"""One folder under a changing spec, with the real plan and trainer but without Ray."""

import dataclasses
import logging
import shutil
from pathlib import Path

import optuna
import pytest
from optuna.storages.journal import JournalFileBackend, JournalStorage

from privtune.core import InputError
from privtune.features import open_dataset
from privtune.models.inputs.examples import Examples
from privtune.models.training.results import Result
from privtune.results.report.contents.completeness import what_is_missing
from privtune.results.report.contents.settings import Settings
from privtune.results.store.folder import SearchFolder
from privtune.search.execution.announcement import announce
from privtune.search.execution.run_store import RunStore
from privtune.search.planning.journal import Journal
from privtune.search.planning.plan import Plan
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.resuming.resume import start_or_resume
from privtune.search.spec.loading import load_spec

from plan_support import finished_record
from steering_support import DATA, names, people, steer
from support import ROOT, small_dataset, snapshot

FOLDER = SearchFolder("out")


def begin(spec):
    """Make a spec the current one, and train nothing. Return it with its store and plan."""
    spec = start_or_resume(FOLDER, load_spec(spec), DATA, retry_failed=False)
    store = RunStore(spec, Examples.of(DATA), FOLDER)
    budget = TimeBudget(FOLDER, spec.time)
    return spec, store, Plan(spec, Examples.of(DATA), FOLDER, store.scores, budget)


def missing():
    records = list(FOLDER.records())
    return what_is_missing(FOLDER, FOLDER.manifest(), Settings.read(FOLDER), records, [])


def limits():
    return {record.config["max_people"] for record in FOLDER.records()}


def test_a_grid_trains_only_what_is_missing_and_counts_only_its_own_space():
    for choices, trained in [([1, 2], 4), ([1, 2, 3], 2), ([3, 4], 2), ([2], 0), ([1, 2], 0)]:
        assert steer(people(choices)) == trained
        assert limits() == set(choices)
        assert not missing()
    assert len(list(FOLDER.all_records())) == 8

    begin(people([1, 5, 6]))
    assert missing() == ["at least 2 configurations of its grid did not run"]


def test_names_follow_the_space_when_a_key_leaves_its_default_or_a_family_comes():
    steer({"seeds": 1, "space": {"max_epochs": 1}})
    assert names() == {"mlp"}
    space = [{"max_epochs": 1, "dropout": [0, 0.5]}, {"model": "all-private"}]
    assert steer({"seeds": 1, "space": space}) == 2
    assert names() == {"mlp dropout=0.0", "mlp dropout=0.5", "all-private"}
    assert steer({"seeds": 1, "space": {"max_epochs": 1, "dropout": 0.5}}) == 0
    assert names() == {"mlp"}


def test_a_space_keeps_its_seeds_and_a_new_space_gets_those_that_it_asks_for():
    steer(people([1, 2], seeds=3))
    assert steer(people([2, 1], seeds=[5])) == 2
    assert len(list(FOLDER.records())) == 8
    assert steer(people([2, 3], seeds=1)) == 1
    assert [record.seed for record in FOLDER.records()] == [789, 789]
    assert steer(people([1, 2], seeds=1)) == 0
    assert len(list(FOLDER.records())) == 8


def test_trials_are_new_configurations_and_going_back_trains_nothing():
    grid = people([1, 2, 90])
    tpe = people({"low": 1, "high": 50}, sampler="tpe", trials=5)
    steer(grid)
    assert steer(tpe) == 10
    first = limits()
    assert len(first) == 7
    assert first > {1, 2}
    for same in (tpe, grid, tpe | {"objective": "val_f1"}, tpe | {"trials": 2}):
        assert steer(same) == 0
        assert not missing()
    assert limits() == first

    assert steer(tpe | {"sampler_seed": 1}) == 10
    assert steer(people({"low": 60, "high": 80}, sampler="tpe", trials=5)) == 10
    assert min(limits()) >= 60

    # A later search has left a configuration with one seed in this space.
    untried = min(set(range(1, 51)) - {one.config["max_people"] for one in FOLDER.all_records()})
    steer(people([untried], seeds=1))
    assert steer(tpe) == 0
    assert len(limits()) == 13
    assert not missing()
    assert steer(tpe | {"trials": 6}) == 2 + 1


@pytest.mark.parametrize("best", [0, 0.9])
def test_the_first_round_of_tpe_has_learnt_from_a_grid(best):
    spec, _, _ = begin({"seeds": 1, "space": {"dropout": [step / 20 for step in range(19)]}})
    for config in spec.space.configs.values():
        record = finished_record(spec.runs(config)[0], 1 - abs(config.dropout - best) / 2)
        FOLDER.add(dataclasses.replace(record, config=config.values()), {}, b"")

    space = {"dropout": {"low": 0, "high": 0.9}}
    _, _, plan = begin({"sampler": "tpe", "trials": 4, "seeds": 1, "space": space})
    adopted, drawn = plan.rounds()
    assert (len(adopted), len(drawn)) == (19, 4)
    assert all(abs(run.config.dropout - best) < 0.25 for run in drawn)


def test_each_stage_has_its_own_time():
    first = people({"low": 1, "high": 9}, sampler="random", time="60s")
    begin(first)
    FOLDER.write(FOLDER.seconds_file, "60")
    begin(first | {"sampler": "tpe"})
    assert TimeBudget(FOLDER, 60).left > 0
    begin(first | {"objective": "val_f1"})
    assert TimeBudget(FOLDER, 60).left == 0


RACE = people([1, 2, 3], racing=True, seeds=1)


@pytest.mark.parametrize(
    ("change", "stands"),
    [
        ({}, True),
        (people([1, 2, 3, 4], seeds=1), True),
        (people([2, 3], seeds=1), False),
        ({"racing": False}, False),
        ({"objective": "val_f1"}, False),
    ],
)
def test_a_pruned_run_counts_only_among_the_rivals_that_pruned_it(change, stands):
    spec, store, _ = begin(RACE)
    (run,) = spec.runs(list(spec.space.configs.values())[-1])
    store.add_result(Result(run, pruned_because="it was behind"), None, 0, {})
    assert steer(RACE) == 2

    for _ in range(2):
        assert begin(RACE | change)[1].status(run) == ("pruned" if stands else None)
    assert steer(RACE) == 0
    steer(RACE | change)
    assert begin(RACE | change)[1].status(run) == ("pruned" if stands else "finished")


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (people([2, 3, 4]), "2 runs reused, 4 to train, 2 kept outside"),
        (people([1, 2, 3], racing=True), "4 runs reused, up to 2 to train, 0 kept"),
        (people({"low": 2, "high": 9}, sampler="tpe", trials=3, seeds=3), "up to 10 to train"),
    ],
)
def test_a_call_says_what_it_reuses(spec, expected, caplog):
    caplog.set_level(logging.INFO, "privtune")
    steer(people([1, 2]))
    spec, store, plan = begin(spec)
    announce(spec, Examples.of(DATA), plan, store, will_train=True)
    assert expected in caplog.text


def test_a_reader_of_the_journal_follows_every_change():
    def write(spec):
        steer(spec)
        spec, _, plan = begin(spec)
        list(plan.rounds())
        Journal(FOLDER.study_file, spec).replace(plan.trials())
        return FOLDER.study_file.read_bytes()

    content = write(people([1, 2]))
    reader = JournalStorage(JournalFileBackend("out/study.log"))
    tpe = people({"low": 2, "high": 9}, sampler="tpe", trials=3)
    for spec in (people([1, 2, 3]), people([2], objective="val_loss"), tpe):
        before, content = content, write(spec)
        assert content.startswith(before)
        assert write(spec) == content
        study = optuna.load_study(study_name="search", storage=reader)
        assert sorted(trial.params["max_people"] for trial in study.trials) == sorted(limits())
        assert (study.direction.name == "MINIMIZE") == ("objective" in spec)

    FOLDER.study_file.write_bytes(content[:-9])
    write(tpe)
    assert JournalStorage(JournalFileBackend("out/study.log")).get_n_trials(0) == 5


NET = """from torch import nn

class Net(nn.Linear):
    def __init__(self, inputs):
        super().__init__(inputs, 2)
"""
SECOND = "\nimport math\n\nclass Second(Net):\n    pass\n"


def own(*models):
    return {"seeds": 1, "space": {"model": list(models), "max_epochs": 1}}


def test_the_code_of_a_model_is_compared_even_after_it_was_left_out():
    Path("nets.py").write_text(NET)
    steer(own("mlp"))
    assert steer(own("mlp", "nets:Net")) == 1
    assert steer(own("mlp")) == 0

    before = snapshot("out")
    changed = NET.replace("inputs, 2", "inputs, 1")
    for text, model in [(changed, "Net"), (changed + SECOND, "Second"), (NET + NET, "Net")]:
        Path("nets.py").write_text(text)
        with pytest.raises(InputError, match=r"nets\.py has changed since it trained nets:Net"):
            steer(own(f"nets:{model}"))
    assert snapshot("out") == before

    Path("nets.py").write_text(NET + SECOND)
    assert steer(own("nets:Net", "nets:Second")) == 1


@pytest.mark.parametrize(
    ("keys", "dataset", "message"),
    [({"folds": 2}, DATA, "folds 1, not 2"), ({}, small_dataset(seed=1), "its dataset is small")],
)
def test_runs_that_would_not_compare_are_refused(keys, dataset, message):
    steer(people([1]))
    before = snapshot("out")
    with pytest.raises(InputError, match=message):
        steer(people([1, 2], **keys), dataset)
    assert snapshot("out") == before


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_stored_search_can_be_widened(version):
    shutil.copytree(ROOT / "tests/stored" / version / "search", "out")
    Path("first.yaml").write_text(load_spec("out/spec.yaml").to_yaml())
    dataset = open_dataset(ROOT / "tests/stored" / version / "dataset")
    first = names()
    space = load_spec("first.yaml").space.to_plain() | {"patience": [10, 20]}
    wider = {"sampler": "tpe", "trials": 1, "seeds": 2, "space": space}

    assert steer(wider, dataset) == 2
    assert names() > {f"{name} patience=10" for name in first}
    assert all("patience" in record.config for record in FOLDER.records())
    # The first release stored no AUC, so its runs are trained again for one.
    assert steer(wider | {"objective": "val_auc"}, dataset) == (6 if version == "v1" else 0)
    assert steer("first.yaml", dataset) == 0
    assert names() >= first
