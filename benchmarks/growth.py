"""How time and memory grow with the images and with the vocabulary, on synthetic data.

    .venv/bin/python benchmarks/growth.py [images|vocabulary]

`images` compares IPD's size with ten times that. Each search trains the MLP, GA-MLP and S2P on two
workers. Memory is the peak of the proportional set sizes of all processes, and a worker's own
memory is what it shares with no other process.

`vocabulary` trains on 120,000 images with 20,000 kinds of entity, and then predicts them. Memory
is the highest resident size that any one process reaches, with what it shares.
"""

import argparse
import dataclasses
import os
import re
import sys
import tempfile
import time
import timeit
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
from common import hardware, record, verdict

from privtune.dataset.dataset import SCENES, Dataset, Detections, Vectors
from privtune.features import demo_dataset, save_dataset
from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import Training

SPEC = "{seeds: 2, space: [{model: [mlp, ga-mlp], confidence: true, max_epochs: 3}, {model: s2p, max_epochs: 8}]}"  # noqa: E501
CONFIGS = MLP(confidence=True), GAMLP(confidence=True), S2P()

WIDE_IMAGES, WIDE_ENTITIES, DETECTIONS_PER_IMAGE = 120_000, 20_000, 10
WIDE_SPACES = {
    "mlp with dropout": "{model: mlp, depth: 1, width: 64, dropout: 0.5, max_epochs: 1}",
    "mlp, svm and logistic": "[{model: mlp, max_epochs: 1}, {model: [svm, logistic], input: entities, c: 0.01, class_weights: balanced}]",  # noqa: E501
}
MOST_GB_PER_PROCESS = 2.5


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
        vectors={SCENES: Vectors(scenes.shape[1], lambda: iter([scenes] * times), base.scenes)},
    )


def epoch_seconds(config, sizes):
    """The sizes take turns, so that a busy moment of the machine does not fall on one of them."""
    runs = [Run(config, seed) for seed in range(5)]
    trainings = [Training(runs, examples) for examples in sizes]
    rounds = [[timeit.timeit(one.epoch, number=1) for one in trainings] for _ in range(15)]
    return np.median(rounds, axis=0)


def watch(folder, *arguments):
    """Run privtune, and yield its processes again and again until it ends."""
    log = Path(folder, "log")
    with log.open("w") as output:
        process = psutil.Popen(
            [Path(sys.executable).with_name("privtune"), *arguments],
            cwd=folder,
            env=os.environ | {"MLFLOW_TRACKING_URI": "none"},
            stdout=output,
            stderr=output,
        )

    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            yield [process, *process.children(recursive=True)]
        time.sleep(0.3)
    if process.returncode:
        sys.exit(log.read_text()[-3000:])


def search_memory(dataset):
    """Return the GB of a search, and the most that one of its workers has to itself."""
    with tempfile.TemporaryDirectory() as scratch:
        save_dataset(dataset, Path(scratch, "data"))
        Path(scratch, "spec.yaml").write_text(SPEC)

        peak_total = peak_worker = 0
        for processes in watch(scratch, "run", "spec.yaml", "--data=data"):
            with suppress(psutil.NoSuchProcess):
                peak_total = max(peak_total, sum(p.memory_full_info().pss for p in processes))
                workers = [p for p in processes if p.name().startswith("ray::")]
                peak_worker = max([peak_worker, *(unshared_bytes(worker) for worker in workers)])
    return peak_total / 1e9, peak_worker / 1e9


def unshared_bytes(process):
    memory = process.memory_info()
    return memory.rss - memory.shared


def wide_dataset():
    """A few entities are common and most are rare. Each leans a little to one class."""
    generator = np.random.default_rng(0)
    frequencies = 1 / np.arange(10, 10 + WIDE_ENTITIES)
    shape = WIDE_IMAGES, DETECTIONS_PER_IMAGE
    entity = generator.choice(WIDE_ENTITIES, shape, p=frequencies / frequencies.sum())
    scores = generator.normal(size=WIDE_ENTITIES)[entity].sum(axis=1)
    image = np.repeat(np.arange(WIDE_IMAGES), DETECTIONS_PER_IMAGE)
    return Dataset(
        name="wide",
        images=[f"image-{number:06}" for number in range(WIDE_IMAGES)],
        classes=("public", "private"),
        labels=(scores > np.quantile(scores, 0.75)).astype(np.int8),
        splits=generator.choice(3, WIDE_IMAGES, p=[0.7, 0.1, 0.2]).astype(np.int8),
        entities=[f"entity-{number:05}" for number in range(WIDE_ENTITIES)],
        detections=Detections.ordered(image, entity.ravel()),
        synthetic=True,
    )


def largest_process(folder, *arguments):
    """Return the peak GB of a command's largest process, and the CPU seconds of all of them."""
    peak_kb = 0
    seconds = {}
    for processes in watch(folder, *arguments):
        for process in processes:
            with suppress(psutil.NoSuchProcess, OSError):
                seconds[process.pid] = sum(process.cpu_times()[:2])
                # Linux keeps the peak, so none is missed between two looks.
                status = Path(f"/proc/{process.pid}/status").read_text()
                peak_kb = max([peak_kb, *map(int, re.findall(r"VmHWM:\s*(\d+)", status))])
    return peak_kb * 1024 / 1e9, sum(seconds.values())


def grow_vocabulary():
    print(f"{WIDE_IMAGES:,} images, {WIDE_ENTITIES:,} entities (synthetic); {hardware()}")
    with tempfile.TemporaryDirectory() as scratch:
        save_dataset(wide_dataset(), Path(scratch, "data"))
        commands = {}
        for number, (name, space) in enumerate(WIDE_SPACES.items()):
            Path(scratch, f"{number}.yaml").write_text(f"{{seeds: 1, space: {space}}}")
            commands[f"run {name}"] = "run", f"{number}.yaml", "--data=data", f"--out=out{number}"
        commands["predict with the first"] = "predict", "out0", "data", "--to=predictions.csv"

        for name, arguments in commands.items():
            gigabytes, seconds = largest_process(scratch, *arguments)
            target = verdict(gigabytes, MOST_GB_PER_PROCESS, at_most=True)
            print(f"{name:28}{seconds:6.0f} CPU s{gigabytes:7.2f} GB{target}", flush=True)


def grow_images():
    print(f"demo (synthetic); {hardware()}")
    base = demo_dataset("ipd")
    datasets = [repeated(base, times) for times in (1, 10)]
    sizes = [Examples.of(dataset, [SCENES]) for dataset in datasets]
    rows = {
        f"seconds of an epoch of `{config.model}`": epoch_seconds(config, sizes)
        for config in CONFIGS
    }
    del sizes
    in_all, unshared = np.transpose([*map(search_memory, datasets)])
    rows |= {"GB of all processes": in_all, "GB that one worker does not share": unshared}

    for name, (small, large) in rows.items():
        print(f"{name}: {small:.3f} and {large:.3f}")
        what = f"{name}, with ten times the images"
        against = f"{len(base.images):,} images"
        record(what, "synthetic", against, round(large / small, 1), 10, at_most=True)


def main():
    parts = {"images": grow_images, "vocabulary": grow_vocabulary}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts)
    chosen = parser.parse_args().part
    for name in [chosen] if chosen else parts:
        parts[name]()


if __name__ == "__main__":
    main()
