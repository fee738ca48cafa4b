"""The packed trainer against a plain PyTorch loop and `torch.func.vmap`, on one core or one GPU.

    python benchmarks/trainer.py mlp-grid --data demo --target 14
    python benchmarks/trainer.py gnn-design --max-epochs 2 --plain-seeds 1 --vmap-seeds 0

All sides train the same runs to the end of the protocol. The plain loop takes one run at a time,
and vmap the seeds of one configuration. They take turns pack by pack, so that a drift in the
machine's speed falls on all. On a CPU, the packed side's time includes compiling its kernels. On a
GPU it does not, and neither does that of Numba on all cores, which `--cores-target` adds. The
workload `pixels` is described in pixels.py. Needs no Ray, Optuna or MLflow.
"""

import argparse
import dataclasses
import functools
import os
import sys
import tempfile
import time
import timeit

import torch
from all_cores import train_on_all_cores
from common import FIRST_SEED, describe, hardware, record
from ensemble import train_ensemble
from pixels import compare_decoding
from plain import tensors, train_plain
from workloads import CPU_TARGETS, WORK, with_synthetic_tags

from privtune.features.opening import open_dataset
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.kernel_check import kernel_fault
from privtune.models.training.pack import initial_module
from privtune.models.training.packing import CPU_FLOATS, GPU_FLOATS, plan_packs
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


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", nargs="?", choices=[*WORK, "pixels"], default="mlp-grid")
    parser.add_argument("--data", default="demo")
    parser.add_argument("--top-entities", type=int)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--plain-seeds", type=int, help="fewer seeds for the plain loop")
    parser.add_argument("--vmap-seeds", type=int, help="fewer seeds for vmap, or 0 to leave it out")
    parser.add_argument("--max-epochs", type=int, default=1000, help="for a quick look")
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--target", type=float, help="for the ratio to the plain loop")
    parser.add_argument("--cores-target", type=float, help="for the ratio to Numba on all cores")
    args = parser.parse_args()
    args.plain_seeds = args.plain_seeds or args.seeds
    if args.vmap_seeds is None:
        args.vmap_seeds = args.seeds
    if args.target is None and args.device == "cpu":
        args.target = CPU_TARGETS.get(args.work)
    return args


def main():
    args = parse_arguments()
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)
    if args.work == "pixels":
        compare_decoding(args.device, args.max_epochs)
        return

    dataset = open_dataset(args.data)
    data_name = describe(dataset)
    examples = Examples.of(dataset, ["scenes"])
    common = {"top_entities": args.top_entities, "max_epochs": args.max_epochs}
    configs = [dataclasses.replace(config, **common) for config in WORK[args.work]]
    if configs[0].features().words and not examples.words:
        examples = with_synthetic_tags(examples)
        data_name += " with synthetic tags"
    runs = [Run(config, FIRST_SEED + seed) for config in configs for seed in range(args.seeds)]
    inputs = functools.cache(lambda features: prepare(features, examples))
    data = functools.cache(lambda features: tensors(inputs(features), args.device))

    def one_by_one(modules, runs, data):
        return [train_plain(*each, data) for each in zip(modules, runs, strict=True)]

    def train_with(loop, runs):
        config = runs[0].config
        modules = [initial_module(run, inputs(config.features())).to(args.device) for run in runs]
        if first := config.prerequisite():
            trained = train_with(loop, [Run(first, run.seed) for run in runs])
            for module, result in zip(modules, trained, strict=True):
                config.adopt(module, result.weights)
        return loop(modules, runs, data(config.features()))

    def time_peer(side, loop, runs):
        torch.set_flush_denormal(True)  # the peers get this advantage too
        data(runs[0].config.features())  # their tensors are in memory before their time starts
        started = time.perf_counter()
        results = train_with(loop, runs)
        seconds = time.perf_counter() - started
        scores = [result.test_balanced_accuracy for result in results]
        side.add(seconds, sum(result.epochs for result in results), scores)

    # No side pays for what all need: seconds of imports, and the start of the GPU.
    torch.optim.Adam([torch.zeros(1, device=args.device)])
    initial_module(runs[0], inputs(configs[0].features()))

    if args.device != "cpu" and (fault := kernel_fault(configs[0], args.device)):
        sys.exit(f"The kernel does not work on this card: {fault}.")

    packed, plain, vmapped = Side("packed"), Side("plain"), Side("vmap")
    wide_seconds = wide_flops = 0
    floats = CPU_FLOATS if args.device == "cpu" else GPU_FLOATS
    for pack in plan_packs(runs, examples, floats=floats, device=args.device):
        started = time.perf_counter()
        results = train(pack, examples, args.device)
        seconds = time.perf_counter() - started
        scores = [result.test.balanced_accuracy for result in results]
        packed.add(seconds, sum(result.epochs for result in results), scores)
        if args.device == "cpu" and getattr(pack[0].config, "width", 0) == 128:
            wide_seconds += seconds
            wide_flops += sum(dense_flops(result, inputs) for result in results)

        for run in pack:
            if run.seed < FIRST_SEED + args.plain_seeds:
                time_peer(plain, one_by_one, [run])
            if run.seed == FIRST_SEED and args.vmap_seeds:
                seeds = range(FIRST_SEED, FIRST_SEED + args.vmap_seeds)
                time_peer(vmapped, train_ensemble, [Run(run.config, seed) for seed in seeds])

    print(f"{args.work} on {data_name}; {hardware(args.device)}")
    print(*(side for side in (packed, plain, vmapped) if side.epochs), sep="\n")
    what = f"the trainer on `{args.work}`"
    if args.top_entities:
        what += f", top {args.top_entities} entities"
    if args.max_epochs < 1000:
        what += f", up to epoch {args.max_epochs}"
    record(what, data_name, "a plain PyTorch loop", packed.rate / plain.rate, args.target)
    if args.cores_target:
        cores = Side("cores")
        cores.add(*train_on_all_cores(runs, examples))
        print(cores)
        record(what, data_name, "Numba on all cores", packed.rate / cores.rate, args.cores_target)
    if vmapped.epochs:
        against = f"`torch.func.vmap` over {args.vmap_seeds} seeds"
        record(what, data_name, against, packed.rate / vmapped.rate)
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
