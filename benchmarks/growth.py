"""Time per epoch and memory, at IPD's size and at ten times that, on synthetic data.

    .venv/bin/python benchmarks/growth.py

Each search trains the MLP, GA-MLP and S2P on two workers. Memory is the peak of the proportional
set sizes of all processes, and a worker's own memory is what it shares with no other process.
"""

import dataclasses
import os
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from common import hardware, verdict

from privtune.features import demo_dataset, save_dataset
from privtune.features.dataset import SCENES, Detections, Vectors
from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import Training

SPEC = "{seeds: 2, space: [{model: [mlp, ga-mlp], confidence: true, max_epochs: 3}, {model: s2p, max_epochs: 8}]}"  # noqa: E501
CONFIGS = MLP(confidence=True), GAMLP(confidence=True), S2P()


def repeated(base, times):
    """Each copy has confidences of its own, so that its images do not merge with another's."""
    found, images = base.detections, len(base.images)
    scenes = base.vectors[SCENES].array()
    return dataclasses.replace(
        base,
        images=[f"{copy}-{image}" for copy in range(times) for image in base.images],
        labels=np.tile(base.labels, times),
        splits=np.tile(base.splits, times),
        detections=Detections(
            np.concatenate([found.image + copy * images for copy in range(times)]),
            np.tile(found.entity, times),
            np.concatenate([found.confidence + copy * 1e-5 for copy in range(times)]),
        ),
        vectors={SCENES: Vectors(scenes.shape[1], lambda: iter([scenes] * times))},
    )


def epoch_seconds(config, sizes):
    """The sizes take turns, so that a busy moment of the machine does not fall on one of them."""
    runs = [Run(config, seed) for seed in range(5)]
    trainings = [Training(runs, examples) for examples in sizes]
    rounds = [[timeit.timeit(one.epoch, number=1) for one in trainings] for _ in range(15)]
    return np.median(rounds, axis=0)


def search_memory(dataset):
    """Return the GB of a search, and the most that one of its workers has to itself."""
    with tempfile.TemporaryDirectory() as scratch:
        save_dataset(dataset, Path(scratch, "data"))
        Path(scratch, "spec.yaml").write_text(SPEC)
        log = Path(scratch, "log")
        with log.open("w") as output:
            process = psutil.Popen(
                [Path(sys.executable).with_name("privtune"), "run", "spec.yaml", "--data=data"],
                cwd=scratch,
                env=os.environ | {"MLFLOW_TRACKING_URI": "none"},
                stdout=output,
                stderr=output,
            )

        peak_total = peak_worker = 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                processes = [process, *process.children(recursive=True)]
                peak_total = max(peak_total, sum(p.memory_full_info().pss for p in processes))
                workers = [p for p in processes if p.name().startswith("ray::")]
                peak_worker = max([peak_worker, *(unshared_bytes(worker) for worker in workers)])
            time.sleep(0.3)
        if process.returncode:
            sys.exit(log.read_text()[-3000:])
    return peak_total / 1e9, peak_worker / 1e9


def unshared_bytes(process):
    memory = process.memory_info()
    return memory.rss - memory.shared


def main():
    print(f"demo (synthetic); {hardware()}")
    base = demo_dataset("ipd")
    datasets = [repeated(base, times) for times in (1, 10)]
    sizes = [Examples.of(dataset, [SCENES]) for dataset in datasets]
    rows = {f"{config.model} epoch, s": epoch_seconds(config, sizes) for config in CONFIGS}
    rows["scene logits, GB"] = [examples.vectors[SCENES].nbytes / 1e9 for examples in sizes]
    del sizes
    rows["search, GB"], rows["a worker's own, GB"] = np.transpose([*map(search_memory, datasets)])
    print(f"{'images':22}{len(base.images):8,}{10 * len(base.images):9,}")
    for name, (small, large) in rows.items():
        ratio = large / small
        target = "" if name.startswith("scene") else verdict(round(ratio, 1), 10, at_most=True)
        print(f"{name:22}{small:8.3f}{large:9.3f}{ratio:6.1f}×{target}")


if __name__ == "__main__":
    main()
