"""The shares of the variance, in spaces where the keys' effects are known."""

import itertools

import numpy as np
import pandas as pd
import pytest

from privtune.results.analysis.importance import variance_shares
from privtune.search.spec.loading import load_spec

from plan_support import walk_plan


def shares_of(keys, means, rng, seeds=3, collapse_rate=0):
    scores = np.asarray(means)[:, None] + rng.normal(0, 0.01, (len(keys), seeds))
    scores[rng.random(scores.shape) < collapse_rate] = 0.5
    text = keys.astype(str).where(keys.notna())
    shares = variance_shares(text, pd.DataFrame(scores).stack())
    assert np.nansum(list(shares.values())) <= 1 + 1e-9
    return {name.removeprefix("importance_"): share for name, share in shares.items()}


def test_the_shares_in_a_grid_are_the_planted_ones():
    points = list(itertools.product([-2, 2], [-1, 1], range(8)))
    keys = pd.DataFrame(points, columns=["strong", "weak", "idle"])
    shares = shares_of(keys, 0.01 * (keys.strong + keys.weak), np.random.default_rng(0), seeds=30)
    assert list(shares.values()) == pytest.approx([1 / 6, 4 / 6, 1 / 6, 0], abs=0.03)


def test_two_configurations_are_enough_if_the_seeds_agree():
    keys = pd.DataFrame({"model": ["mlp", "all-private"]})
    assert shares_of(keys, [0.76, 0.5], np.random.default_rng(0), seeds=2)["model"] > 0.95


def sampled_space(rng, count):
    """A union of two families, in which `follower` goes along with `lr` and does nothing."""
    is_mlp = rng.random(count) < 0.7
    lr = rng.uniform(-1, 1, count)
    keys = pd.DataFrame(
        {
            "model": np.where(is_mlp, "mlp", "svm"),
            "lr": np.where(is_mlp, 10**lr, np.nan),
            "follower": np.where(is_mlp, lr + rng.normal(0, 0.6, count), np.nan),
            "random": rng.random(count),
            "word": np.where(is_mlp, None, rng.choice(["a", "b"], count)),
        }
    )
    return keys, np.where(is_mlp, 0.76 + 0.05 * lr - 0.03 * lr**2, 0.7)


@pytest.mark.parametrize("collapse_rate", [0, 0.1])
@pytest.mark.parametrize("count", [12, 40])
def test_a_key_with_no_effect_gets_under_five_percent(count, collapse_rate):
    rng = np.random.default_rng(0)
    searches = [sampled_space(rng, count) for _ in range(25)]
    table = pd.DataFrame(shares_of(*one, rng, collapse_rate=collapse_rate) for one in searches)
    idle = table[["follower", "random", "word"]].fillna(0).to_numpy()
    assert (idle < 0.05).mean() >= 0.95
    assert (idle.mean(axis=0) < 0.05).all()
    if (count, collapse_rate) == (40, 0):
        assert (table[["model", "lr"]] > 0.05).all(axis=None)


@pytest.mark.parametrize("racing", [False, True])
def test_tpe_does_not_make_an_idle_key_important(racing):
    rng = np.random.default_rng(0)
    unit = {"low": 0.01, "high": 0.9}
    space = {"lr": unit, "dropout": unit, "weight_decay": unit}
    spec = load_spec({"sampler": "tpe", "trials": 40, "seeds": 3, "racing": racing, "space": space})

    def score_of(run):
        return (
            0.8 - 0.3 * (run.config.lr - 0.3) ** 2 * (1 + run.config.dropout) + rng.normal(0, 0.005)
        )

    _, done = walk_plan(spec, score_of)
    scores = pd.Series({(repr(run.config), run.seed): score for run, score in done.items()})
    values = {repr(run.config): run.config.values() for run in done}
    keys = pd.DataFrame.from_dict(values, orient="index")[list(space)].astype(str)
    shares = variance_shares(keys, scores)
    assert shares["importance_lr"] > 0.6
    assert shares["importance_weight_decay"] < 0.05
    assert sum(shares.values()) <= 1 + 1e-9


def test_keys_that_the_runs_cannot_judge_have_no_share():
    rng = np.random.default_rng(0)
    twins = pd.DataFrame({"a": [0, 1] * 6, "b": ["x", "y"] * 6, "c": np.repeat([0, 1, 2], 4)})
    shares = shares_of(twins, 0.7 + 0.1 * twins.a, rng)
    assert np.isnan([shares["a"], shares["b"]]).all()
    assert shares["c"] == 0

    too_few = pd.DataFrame(rng.random((3, 2)), columns=["a", "b"])
    shares = shares_of(too_few, [0.6, 0.7, 0.8], rng)
    assert np.isnan([shares["a"], shares["b"]]).all()


def test_a_key_that_several_models_share_leads_in_a_small_search_of_many_keys():
    rng = np.random.default_rng(0)
    models = np.array(["gmmf", *["logistic"] * 3, *["svm"] * 4, *["mlp"] * 4])
    sources = np.array([0, 0, 1, 2, 0, 1, 1, 2, 0, 1, 2, 2])
    keys = pd.DataFrame({"model": models, "input": np.array(["both", "one", "other"])[sources]})
    keys["c"] = np.where(models == "svm", rng.random(12), np.nan)
    keys["lr"] = np.where(models == "mlp", rng.random(12), 0.001)
    keys["dropout"] = np.where(models == "mlp", rng.random(12), np.nan)
    shares = shares_of(keys, np.array([0.88, 0.8, 0.7])[sources], rng, seeds=1)
    assert shares["input"] > 0.85


def test_a_key_that_is_changed_on_its_own_is_judged_by_the_seeds():
    points = itertools.product([0, 1], [(0, 0), (1, 0), (0, 1)])
    keys = pd.DataFrame([(a, *rest) for a, rest in points], columns=["scale", "norm", "weighted"])
    # The keys act together, so six means alone cannot show what each does.
    means = 0.6 + 0.2 * keys.weighted + 0.15 * keys.norm * keys.scale
    assert shares_of(keys, means, np.random.default_rng(0), seeds=5)["weighted"] > 0.5
