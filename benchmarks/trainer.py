"""The packed trainer against a plain PyTorch loop, on one core or one GPU.

    python benchmarks/trainer.py mlp-grid --data demo --target 7

Both sides train the same runs to the end of the protocol. They take turns pack by pack, so that a
drift in the machine's speed falls on both. Needs no Ray, Optuna or MLflow.
"""

import argparse
import dataclasses
import functools
import time

import torch
from common import FIRST_SEED, describe, hardware, verdict
from plain import tensors, train_plain
from workloads import WORK

from privtune.features import open_dataset
from privtune.models.config import Run
from privtune.models.examples import Examples
from privtune.models.inputs import prepare
from privtune.models.pack import initial_module
from privtune.models.packing import plan_packs
from privtune.models.trainer import train


class Side:
    def __init__(self, name):
        self.name, self.seconds, self.epochs, self.scores = name, 0.0, 0, []

    def add(self, started, epochs, scores):
        self.seconds += time.perf_counter() - started
        self.epochs += epochs
        self.scores += scores

    @property
    def rate(self):
        return self.epochs / self.seconds

    def __str__(self):
        return (
            f"{self.name:7}{len(self.scores):4} runs {self.epochs:7,} model-epochs "
            f"{self.seconds:7.1f} s {self.rate:8.1f} per s   "
            f"mean test balanced accuracy {sum(self.scores) / len(self.scores):.4f}"
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="?", choices=WORK, default="mlp-grid")
    parser.add_argument("--data", default="demo")
    parser.add_argument("--top-entities", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plain-seeds", type=int, help="fewer seeds for the slow side")
    parser.add_argument("--max-epochs", type=int, default=1000, help="for a quick look")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target", type=float)
    args = parser.parse_args()

    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    dataset = open_dataset(args.data)
    examples = Examples.of(dataset, ["scenes"])
    common = {"top_entities": args.top_entities, "max_epochs": args.max_epochs}
    configs = [dataclasses.replace(config, **common) for config in WORK[args.work]]
    runs = [Run(config, FIRST_SEED + seed) for config in configs for seed in range(args.seeds)]
    inputs = functools.cache(lambda features: prepare(features, examples))
    data = functools.cache(lambda features: tensors(inputs(features), args.device))

    def train_alone(run):
        features = run.config.features()
        module = initial_module(run, inputs(features)).to(args.device)
        if first := run.config.prerequisite():
            run.config.adopt(module, train_alone(Run(first, run.seed)).weights)
        return train_plain(module, run, data(features))

    torch.optim.Adam([torch.zeros(1)])  # its first use imports for seconds

    packed, plain = Side("packed"), Side("plain")
    for pack in plan_packs(runs, examples, gpu=args.device != "cpu"):
        started = time.perf_counter()
        results = train(pack, examples, args.device)
        scores = [result.test.balanced_accuracy for result in results]
        packed.add(started, sum(result.epochs for result in results), scores)
        torch.set_flush_denormal(True)  # the plain loop gets this advantage too
        for run in pack:
            if run.seed < FIRST_SEED + (args.plain_seeds or args.seeds):
                data(run.config.features())  # its tensors are in memory before its time starts
                started = time.perf_counter()
                result = train_alone(run)
                plain.add(started, result.epochs, [result.test_balanced_accuracy])

    ratio = packed.rate / plain.rate
    print(f"{args.work} on {describe(dataset)}; {hardware(args.device)}", packed, plain, sep="\n")
    print(f"ratio {ratio:.1f}{verdict(ratio, args.target)}")


if __name__ == "__main__":
    main()
