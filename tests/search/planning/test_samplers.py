"""The samplers and `start_from`, on made-up scores and in small searches."""

import math
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import pytest

from privtune import search
from privtune.core import InputError
from privtune.search.spec.definition import Start
from privtune.search.spec.loading import load_spec
from privtune.search.spec.starts import with_starts

from plan_support import walk_plan
from support import small_dataset
from winner_support import trained_search

UNION = [
    {"model": "mlp", "dropout": {"low": 0, "high": 0.9}, "width": [8, 32, 16]},
    {"model": "svm", "input": "entities", "c": {"low": 1e-3, "high": 10, "log": True}},
]


def score(run):
    return 0.9 - (run.config.dropout - 0.7) ** 2 / 2 if run.config.model == "mlp" else 0.55


def distance_from_the_best(configs):
    """It is about 0.65 for random draws."""
    return np.median([abs(getattr(config, "dropout", 0) - 0.7) for config in configs])


def tried(sampler, trials, folder, **keys):
    spec = load_spec({"sampler": sampler, "trials": trials, "seeds": 1, "space": UNION} | keys)
    return [proposal.config for proposal in walk_plan(spec, score, folder)[0].proposals]


@pytest.mark.parametrize(
    ("sampler", "trials"), [("cmaes", 64), pytest.param("gp", 20, marks=pytest.mark.system)]
)
def test_a_sampler_learns_in_a_union_and_a_round_has_no_copies(sampler, trials):
    configs = tried(sampler, trials, "plan", round_size=4)
    assert len(set(configs)) == trials
    assert {config.model for config in configs[:10]} == {"mlp", "svm"}
    assert distance_from_the_best(configs[-8:]) < 0.25


@pytest.mark.parametrize("sampler", ["cmaes", "qmc"])
def test_a_resumed_search_draws_what_an_uninterrupted_one_does(sampler):
    whole = tried(sampler, 24, "whole", round_size=4)
    assert tried(sampler, 12, "parts", round_size=4) == whole[:12]
    assert tried(sampler, 24, "parts", round_size=4) == whole


def test_qmc_fills_a_range_evenly_over_its_rounds():
    space = {"dropout": {"low": 0, "high": 0.8}, "lr": {"low": 1e-4, "high": 1, "log": True}}
    configs = tried("qmc", 33, "plan", round_size=5, space=space)[1:]
    middles = (np.arange(32) + 0.5) * 0.025
    assert sorted(config.dropout for config in configs) == pytest.approx(middles, abs=0.013)


def test_any_optuna_sampler_serves_with_the_names_and_values_of_the_space():
    grid = optuna.samplers.GridSampler({"width": [8, 32], "depth": [1, 2]}, seed=0)
    space = {"width": [8, 16, 32], "depth": {"low": 1, "high": 9}}
    configs = tried(grid, 4, "plan", space=space, round_size=2)
    assert {(config.width, config.depth) for config in configs} == {
        (8, 1),
        (8, 2),
        (32, 1),
        (32, 2),
    }


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"objective": ["val_auc", "parameters"]}, "one objective"),
        ({"space": {"activation": ["relu", "tanh"]}}, "no number varies"),
        ({"sampler": "TPESampler()"}, "only Python can give"),
    ],
)
def test_what_a_sampler_cannot_serve_is_refused_with_the_reason(keys, cause):
    with pytest.raises(InputError, match=cause):
        load_spec({"sampler": "cmaes", "trials": 5, "space": UNION} | keys)


def test_a_misleading_start_costs_only_its_own_trials():
    spec = load_spec({"sampler": "tpe", "trials": 43, "seeds": 1, "space": UNION, "round_size": 3})
    poor = [spec.space.config({"model": "svm", "input": "entities", "c": c}) for c in (1, 2, 3)]
    starts = [Start("other", config.values()) for config in poor]
    plan, _ = walk_plan(replace(spec, start_with=starts), score)
    configs = [proposal.config for proposal in plan.proposals]
    assert configs[:3] == poor
    assert distance_from_the_best(configs[-15:]) < 0.25


def test_the_starts_are_the_earlier_leaders_that_lie_in_the_space():
    space = {"model": "svm", "input": "entities", "c": [1e-6, 1e-3, 0.01, 1, 5, 99]}
    summary = trained_search({"seeds": 1, "objective": "val_loss", "space": space}, small_dataset())
    spec = with_starts(load_spec({"sampler": "qmc", "trials": 9, "space": UNION}), "out")
    expected = [c for c in summary["c"] if 1e-3 <= c <= 10][:3]
    assert [start.config["c"] for start in spec.start_with] == expected

    Path("sent.yaml").write_text(spec.to_yaml())
    assert load_spec("sent.yaml").start_with == spec.start_with
    with pytest.raises(InputError, match="a grid"):
        with_starts(load_spec({"space": space}), "out")


@pytest.mark.system
def test_a_started_search_takes_no_score_and_names_its_origins():
    space = {"model": "mlp", "max_epochs": 2, "lr": {"low": 1e-4, "high": 0.1, "log": True}}
    spec = {"trials": 4, "seeds": 2, "racing": True, "objective": "val_loss", "space": space}
    own = spec | {"sampler": optuna.samplers.NSGAIISampler(seed=0)}
    first = search.run(own, data=small_dataset(), out="first", workers=0)
    assert search.run(own, data=small_dataset(), out="first", workers=0).trained == 0

    options = {"data": small_dataset(seed=1), "out": "second", "workers": 0}
    second = search.run(spec | {"sampler": "gp"}, start_from=["first"], **options)
    leaders = first.summary["lr"][:2].tolist()
    assert set(leaders) < set(second.summary["lr"])
    assert second.trained == len(second.runs)
    assert not math.isclose(*(one.summary["test_loss_mean"][0] for one in (first, second)))

    shutil.rmtree("first")
    assert search.run(spec | {"sampler": "gp"}, **options).trained == 0
    page = Path("second/report.html").read_text()
    assert f"from the search first on small: mlp lr={leaders[0]:g}" in page
