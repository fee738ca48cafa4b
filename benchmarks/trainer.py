"""The packed trainer against a plain PyTorch loop, on one core or one GPU.

    python benchmarks/trainer.py mlp-grid --data demo --target 14

Both sides train the same runs to the end of the protocol. They take turns pack by pack, so that a
drift in the machine's speed falls on both. The packed side's time includes compiling its kernels.
Needs no Ray, Optuna or MLflow.
"""

import argparse
import dataclasses
import functools
import os
import tempfile
import time
import timeit

import torch
from common import FIRST_SEED, describe, hardware, verdict
from plain import tensors, train_plain
from workloads import WORK

from privtune.features import open_dataset
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.pack import initial_module
from privtune.models.training.packing import CPU_FLOATS, gpu_floats, plan_packs
from privtune.models.training.trainer import train


class Side:
    """The totals of one way to train."""

    def __init__(self, name):
        self.name = name
        self.seconds = 0.0
        self.epochs = 0
        self.scores = []

    def add(self, seconds, epochs, scores):
        self.seconds += seconds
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


def dense_flops(result, inputs):
    """Count the products of an MLP's run as the plain loop does them, zeros and all."""
    config = result.run.config
    data = inputs(config.features())
    first = data.rows[0].size * config.width
    rest = (config.depth - 1) * config.width**2
    training, validation = len(data.train.rows), len(data.val.rows)
    # Training takes three products for a layer, but the first layer needs no input gradient.
    return 2 * result.epochs * (training * (2 * first + 3 * rest) + validation * (first + rest))


def product_rate(device):
    """Return the best FLOP/s of a product of large float32 matrices."""
    size = 1024 if device == "cpu" else 8192
    matrix = torch.rand(size, size, device=device)
    seconds = min(timeit.repeat(lambda: (matrix @ matrix)[0, 0].item(), number=1, repeat=20))
    return 2 * size**3 / seconds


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
    wide_seconds = wide_flops = 0
    floats = CPU_FLOATS if args.device == "cpu" else gpu_floats()
    for pack in plan_packs(runs, examples, floats=floats):
        started = time.perf_counter()
        results = train(pack, examples, args.device)
        seconds = time.perf_counter() - started
        scores = [result.test.balanced_accuracy for result in results]
        packed.add(seconds, sum(result.epochs for result in results), scores)
        if getattr(pack[0].config, "width", 0) == 128:
            wide_seconds += seconds
            wide_flops += sum(dense_flops(result, inputs) for result in results)

        torch.set_flush_denormal(True)  # the plain loop gets this advantage too
        for run in pack:
            if run.seed < FIRST_SEED + (args.plain_seeds or args.seeds):
                data(run.config.features())  # its tensors are in memory before its time starts
                started = time.perf_counter()
                result = train_alone(run)
                seconds = time.perf_counter() - started
                plain.add(seconds, result.epochs, [result.test_balanced_accuracy])

    ratio = packed.rate / plain.rate
    print(f"{args.work} on {describe(dataset)}; {hardware(args.device)}", packed, plain, sep="\n")
    print(f"ratio {ratio:.1f}{verdict(ratio, args.target)}")
    if wide_seconds:
        rate = wide_flops / wide_seconds
        peak = product_rate(args.device)
        print(
            f"width 128 does the plain loop's products at {rate / 1e9:.0f} GFLOP/s, "
            f"{rate / peak:.0%} of the {peak / 1e9:.0f} that large matrices reach here"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["NUMBA_CACHE_DIR"] = cache
        main()
