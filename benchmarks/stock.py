"""The MLP grid on stock Ray Tune, OptunaSearch and MLflowLoggerCallback, with reused actors.

It is the baseline of `command.py`. A trial is one run, trained by the plain loop. Stock Ray asks
cloud metadata addresses where it runs, so start this in a network namespace with loopback alone.
"""

import argparse
import os
from pathlib import Path

import optuna
import plain
import ray
import torch
from common import DEPTHS, FIRST_SEED, WIDTHS
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune.search.optuna import OptunaSearch

from privtune.features import open_dataset
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.pack import initial_module


def trial(config, inputs):
    torch.set_flush_denormal(True)
    run = Run(MLP(depth=config["depth"], width=config["width"]), config["seed"])
    model, data = initial_module(run, inputs), plain.tensors(inputs)
    result = plain.train_plain(model, run, data, on_epoch=tune.report)
    best = max(result.curves["val_balanced_accuracy"])
    tune.report({"val_balanced_accuracy": best, "test": result.test_balanced_accuracy})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo")
    parser.add_argument("--seeds", type=int, default=1)
    args = parser.parse_args()

    seeds = range(FIRST_SEED, FIRST_SEED + args.seeds)
    # OptunaSearch rejects a grid, so its points are enqueued: the longest first, as ours are.
    points = [
        {"depth": depth, "width": width, "seed": seed}
        for depth in reversed(DEPTHS)
        for width in reversed(WIDTHS)
        for seed in seeds
    ]
    space = {
        key: optuna.distributions.CategoricalDistribution(values)
        for key, values in (("depth", DEPTHS), ("width", WIDTHS), ("seed", tuple(seeds)))
    }
    inputs = prepare(MLP().features(), Examples.of(open_dataset(args.data)))
    ray.init("local", include_dashboard=False)
    results = tune.Tuner(
        tune.with_parameters(trial, inputs=inputs),
        tune_config=tune.TuneConfig(
            search_alg=OptunaSearch(space, "val_balanced_accuracy", "max", points),
            num_samples=len(points),
            max_concurrent_trials=os.cpu_count(),
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(
            storage_path=str(Path("stock").absolute()),
            callbacks=[MLflowLoggerCallback("sqlite:///stock.db", experiment_name="stock")],
            verbose=0,
        ),
    ).fit()
    Path("finished").write_text(str(sum("test" in result.metrics for result in results)))


if __name__ == "__main__":
    main()
