"""Replay the planner, and stock Optuna, against the tables that `run_tables.py` has trained.

    python benchmarks/samplers.py TABLES [--replays 34] [--plot regret.png]

Each replay of a dataset lets a search see three seeds, and judges its choice on the other two. The
regret is the validation AUC that this choice loses there against that of an exhaustive search. A
drawn number counts as the nearest value of the table. The cost is the epochs of all runs.
"""

import argparse
import json
import math
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna
import torch
from common import record
from run_tables import DATASETS, FIXED, LEVELS, SEEDS

from privtune.dataset.measures import Confusion
from privtune.features import open_dataset
from privtune.models.inputs.examples import Examples
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record
from privtune.search.planning.plan import Plan
from privtune.search.planning.scores import Scores
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.spec.definition import Start
from privtune.search.spec.loading import load_spec
from privtune.search.spec.space import config_id
from privtune.search.spec.starts import MOST_FROM_ONE

SPACE = {
    "depth": {"low": 1, "high": 3},
    "width": LEVELS["width"],
    "dropout": {"low": 0, "high": 0.5, "step": 0.25},
    "lr": {"low": 2e-4, "high": 5e-2, "log": True},
    "weight_decay": {"low": 1e-6, "high": 1, "log": True},
}
SEEN_SEEDS = 3
TRIALS = (4, 8, 16, 32)
STOCK_TRIALS = (5, 10, 25, 50, 100)
STOCK = "stock TPE with its median pruner"
RACED = [f"{sampler}, raced" for sampler in ("random", "qmc", "cmaes", "gp", "tpe")]
STARTED = ["tpe, raced, started", "gp, raced, started", "tpe, one seed, started"]


class Replay:
    """One dataset's table, with its seeds in an order of this replay's own."""

    def __init__(self, curves, number):
        self.number = number
        self._curves = curves
        self._seeds = np.random.default_rng(number).permutation(len(SEEDS))
        best = np.array([[max(curve) for curve in row] for row in curves])[:, self._seeds]
        self._unseen = best[:, SEEN_SEEDS:].mean(axis=1)
        self._exhaustive = self._unseen[best[:, :SEEN_SEEDS].mean(axis=1).argmax()]

    def curve(self, values, seed):
        return self._curves[row_of(values)][self._seeds[seed]]

    def regret(self, values):
        return self._exhaustive - self._unseen[row_of(values)]


def row_of(values):
    row = 0
    for key, levels in LEVELS.items():
        scale = math.log if "log" in SPACE[key] else float
        distances = [abs(scale(level) - scale(values[key])) for level in levels]
        row = row * len(levels) + distances.index(min(distances))
    return row


def stock(replay):
    """Return the epochs and the regret after each of `STOCK_TRIALS`."""
    epochs = []

    def objective(trial):
        trial.suggest_int("depth", **SPACE["depth"])
        trial.suggest_categorical("width", SPACE["width"])
        for key in ("dropout", "lr", "weight_decay"):
            trial.suggest_float(key, **SPACE[key])
        curve = replay.curve(trial.params, 0)
        for epoch, score in enumerate(curve):
            epochs.append(epoch)
            trial.report(score, epoch)
            if trial.should_prune():
                raise optuna.TrialPruned
        return max(curve)

    sampler = optuna.samplers.TPESampler(seed=replay.number)
    pruner = optuna.pruners.MedianPruner()
    study = optuna.create_study(direction="maximize", sampler=sampler, pruner=pruner)
    points = []
    for trials in STOCK_TRIALS:
        study.optimize(objective, trials - len(study.trials))
        points.append((len(epochs), replay.regret(study.best_params)))
    return points


def search(spec, examples, replay, folder):
    """Walk the planner. Return its epochs, and its configurations' values with the best first."""
    folder, scores = SearchFolder(folder), Scores(spec)
    plan = Plan(spec, examples, folder, scores, TimeBudget(folder, None))
    counts = Confusion(1, 1, 1, 1)
    epochs = {}
    for run in (run for round_ in plan.rounds() for run in round_ if run not in epochs):
        curve = replay.curve(run.config.values(), run.seed)
        epochs[run] = len(curve)
        outcome = {"val": counts, "test": counts, "score_measures": {"val_auc": max(curve)}}
        scores.add(
            Record(config_id(run.config), "", {}, run.seed, 0, 0, "finished", 0, 0, **outcome)
        )
    ranked = sorted(plan.proposals, key=lambda one: -scores.mean(config_id(one.config))[0])
    return sum(epochs.values()), [one.config.values() for one in ranked]


def ours(method, examples, replay, starts=()):
    """Return the epochs and the regret for each of `TRIALS`, and the last search's leaders."""
    sampler, seeds = method.split(", ")[:2]
    keys = {"sampler": sampler, "sampler_seed": replay.number, "round_size": 4, "trials": 1}
    keys |= {"racing": True, "seeds": range(SEEN_SEEDS if seeds == "raced" else 1)}
    spec = load_spec(keys | {"objective": "val_auc", "space": FIXED | SPACE})

    points = []
    with tempfile.TemporaryDirectory() as scratch:
        for trials in TRIALS:
            first = starts[: math.ceil(trials / 2)]
            # With the same first trials, a search goes on from the rounds of the shorter one.
            folder = Path(scratch, str(len(first)))
            folder.mkdir(exist_ok=True)
            longer = replace(spec, trials=trials, start_with=first)
            epochs, ranked = search(longer, examples, replay, folder)
            points.append((epochs, replay.regret(ranked[0])))
    return points, ranked[:MOST_FROM_ONE]


def replay_all(tables, replays):
    """Return, by method, `[replays and datasets, budgets, epochs or regret]`."""
    examples = Examples.of(open_dataset("demo"))
    points = defaultdict(list)
    for number in range(replays):
        by_dataset = {name: Replay(curves, number) for name, curves in tables.items()}
        leaders = {}
        for name, replay in by_dataset.items():
            points[STOCK].append(stock(replay))
            for method in ("tpe, one seed", *RACED):
                found, leaders[name] = ours(method, examples, replay)
                points[method].append(found)
        for name, replay in by_dataset.items():
            others = [other for other in tables if other != name]
            places = range(MOST_FROM_ONE)
            starts = [Start(other, leaders[other][at]) for at in places for other in others]
            for method in STARTED:
                points[method].append(ours(method, examples, replay, starts)[0])
    return {method: np.array(found) for method, found in points.items()}


def plot(points, file):
    from matplotlib.figure import Figure

    figure = Figure((8, 4.5), layout="constrained")
    axes = figure.subplots()
    for method, found in points.items():
        epochs, regret = found.mean(axis=0).T
        error = found[..., 1].std(axis=0, ddof=1) / math.sqrt(len(found))
        style = (
            {"color": "black"} if method == STOCK else {"ls": "--" if method in STARTED else "-"}
        )
        axes.errorbar(epochs, 100 * regret, 100 * error, marker=".", label=method, **style)
    axes.set(xscale="log", xlabel="epochs spent", ylabel="regret, in points of validation AUC")
    axes.legend(fontsize="small")
    figure.savefig(file, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", type=Path)
    parser.add_argument("--replays", type=int, default=34, help="for each dataset")
    parser.add_argument("--plot", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tables = {name: json.loads((args.tables / f"{name}.json").read_text()) for name in DATASETS}
    points = replay_all(tables, args.replays)

    print("Each cell is the mean regret in points ± its standard error, and the mean epochs.")
    for method, found in points.items():
        errors = found[..., 1].std(axis=0, ddof=1) / math.sqrt(len(found))
        cells = zip(found.mean(axis=0), errors, strict=True)
        texts = [
            f"{100 * r:.2f} ± {100 * error:.2f} ({epochs:.0f})" for (epochs, r), error in cells
        ]
        print(f"| {method} |", " | ".join(texts), "|")

    stock_epochs, stock_regret = points[STOCK][:, -1].mean(axis=0)
    for method, target in [(one, 0.2 if one in STARTED else None) for one in list(points)[1:]]:
        enough = [
            epochs for epochs, regret in points[method].mean(axis=0) if regret <= stock_regret
        ]
        what = f"epochs that {method} needs for the final regret of stock Optuna"
        ratio = min(enough, default=math.inf) / stock_epochs
        record(what, ", ".join(tables), STOCK, ratio, target, at_most=True)
    if args.plot:
        plot(points, args.plot)


if __name__ == "__main__":
    main()
