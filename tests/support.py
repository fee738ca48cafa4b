"""Helpers that the tests share."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from privtune.features.dataset import SCENES, Dataset, Detections, Vectors

ROOT = Path(__file__).resolve().parents[1]
PRIVTUNE = str(Path(sys.executable).with_name("privtune"))


def real_data(name):
    """Return a folder of the real data, which is not part of the project."""
    folder = Path(os.environ.get("PRIVTUNE_TEST_DATA", ROOT.parent / "shared/data")) / name
    if not folder.is_dir():
        pytest.skip(f"{name} is not in PRIVTUNE_TEST_DATA")
    return folder


def require(available, what):
    """Skip a test that lacks a tool. In CI, which installs them all, fail it."""
    if not available:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {what}")


def program(name):
    require(shutil.which(name), name)
    return shutil.which(name)


def small_dataset(train=161, held_out=60, entities=9, seed=0):
    """A synthetic dataset in which entity 0 and scene 0 tell the class."""
    rng = np.random.default_rng(seed)
    splits = np.repeat([0, 1, 2], [train, held_out, held_out])
    labels = rng.random(len(splits)) < 0.35
    rates = np.full((len(splits), entities), 0.08)
    rates[:, 0] = np.where(labels, 1.8, 0.15)
    counts = rng.poisson(rates)
    image, entity = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    scenes = rng.normal(size=(len(splits), 6))
    scenes[:, 0] += 3 * labels
    return Dataset(
        name="small",
        images=[f"image-{number:04}" for number in range(len(splits))],
        classes=("public", "private"),
        labels=labels.astype(np.int8),
        splits=splits.astype(np.int8),
        entities=["person", *(f"thing-{number}" for number in range(1, entities))],
        detections=Detections.ordered(image, entity, rng.choice([0.7, 0.9], len(image))),
        scenes=[f"scene-{number}" for number in range(6)],
        vectors={SCENES: Vectors.of(scenes)},
        synthetic=True,
    )


def privtune(*arguments, check=True, **options):
    """Run the installed command."""
    command = [PRIVTUNE, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def snapshot(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def wait_until(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.05)


def mlflow_runs(experiment):
    """Return the client, and the experiment's runs by kind."""
    from mlflow import MlflowClient

    client = MlflowClient(os.environ["MLFLOW_TRACKING_URI"])
    by_kind = {"configuration": [], "seed": [], "summary": []}
    for run in client.search_runs([client.get_experiment_by_name(experiment).experiment_id]):
        by_kind[run.data.tags["privtune.kind"]].append(run)
    return client, by_kind
