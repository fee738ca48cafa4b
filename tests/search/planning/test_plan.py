"""The planner on made-up scores, for which the truth is known."""

from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from optuna.storages.journal import JournalFileBackend, JournalStorage

from privtune.results.analysis import racing
from privtune.search.planning.journal import Journal
from privtune.search.planning.scores import Scores
from privtune.search.planning.study import Study
from privtune.search.spec.loading import load_spec

from plan_support import EXAMPLES, raced, walk_plan


def dropouts_tried(sampler, folder):
    """Return the proposals of a search whose score rises with the dropout."""
    space = {"dropout": {"low": 0, "high": 0.9}, "width": {"low": 4, "high": 64}}
    spec = load_spec({"sampler": sampler, "trials": 60, "seeds": 1, "space": space})
    plan, _ = walk_plan(spec, lambda run: (1 + run.config.dropout) / 2, folder)
    return pd.Series([proposal.config.dropout for proposal in plan.proposals])


def test_tpe_learns_from_the_scores_and_repeats():
    tpe, chance = dropouts_tried("tpe", "tpe"), dropouts_tried("random", "random")
    assert tpe[30:].mean() > 0.65 > 0.55 > chance[30:].mean()
    assert dropouts_tried("tpe", "again").equals(tpe)


def test_a_race_keeps_the_best_for_a_part_of_the_seeds():
    rng, truth = np.random.default_rng(0), np.linspace(0.75, 0.65, 36)[:, None]
    seen = np.array([raced(rng.normal(truth, 0.01, (36, 10))) for _ in range(100)])
    winners = np.nanmean(seen, axis=2).argmax(axis=1)
    assert winners.mean() < 1.5
    assert np.isfinite(seen).mean() < 1 / 3
    assert np.isfinite(seen[np.arange(100), winners]).all()


def test_a_small_model_survives_where_size_is_an_objective():
    accuracy = np.array([0.9, 0.89, 0.88, 0.87, 0.6])[:, None] + [0, 0.001]
    sizes = np.broadcast_to(-np.array([10, 20, 30, 40, 1])[:, None], (5, 2))
    assert racing.survivors(np.stack([accuracy, sizes], axis=2), 5).tolist() == [1, 0, 0, 0, 1]


def test_the_study_of_a_long_list_grows_with_its_length_alone():
    rates, widths = [n / 1000 for n in range(1, 201)], list(range(1, 61))
    spec = load_spec({"space": [{"lr": rates}, {"width": widths, "depth": 1}]})
    study = Study(spec, EXAMPLES, Scores(spec))
    Journal(Path("study.log"), spec).replace(study.trials(study.grid()))
    assert Path("study.log").stat().st_size < 1000 * len(spec.space.configs)
    journal = JournalStorage(JournalFileBackend("study.log"))
    trials = optuna.load_study(study_name="search", storage=journal).trials
    assert [trial.params["lr"] for trial in trials[:200]] == rates
    assert [trial.params["width"] for trial in trials[200:]] == widths
