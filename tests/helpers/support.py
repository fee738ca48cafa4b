"""Helpers that the tests share."""

import json
import os
import shutil
import subprocess
import sys
import threading
import time
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from itertools import islice
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from PIL import Image

from privtune.dataset.dataset import SCENES, Dataset, Detections, Vectors

ROOT = Path(__file__).resolve().parents[2]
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


def small_dataset(train=161, held_out=60, entities=9, seed=0, people=1.8, scenes=6):
    """A synthetic dataset in which entity 0 and scene 0 tell the class."""
    rng = np.random.default_rng(seed)
    splits = np.repeat([0, 1, 2], [train, held_out, held_out])
    labels = rng.random(len(splits)) < 0.35
    rates = np.full((len(splits), entities), 0.08)
    rates[:, 0] = np.where(labels, people, 0.15)
    counts = rng.poisson(rates)
    image, entity = np.repeat(np.nonzero(counts), counts[counts > 0], axis=1)
    logits = rng.normal(size=(len(splits), scenes))
    logits[:, 0] += 3 * labels
    return Dataset(
        name="small",
        images=[f"image-{number:04}" for number in range(len(splits))],
        classes=("public", "private"),
        labels=labels.astype(np.int8),
        splits=splits.astype(np.int8),
        entities=["person", *(f"thing-{number}" for number in range(1, entities))],
        detections=Detections.ordered(image, entity, rng.choice([0.7, 0.9], len(image))),
        vectors={SCENES: Vectors.of(logits, [f"scene-{number}" for number in range(scenes)])},
        synthetic=True,
    )


def _holds(dataset, entity):
    found = dataset.detections
    return np.isin(np.arange(len(dataset.images)), found.image[found.entity == entity])


def with_classes(dataset):
    """Make a third class of the public images that hold entity 1 or 2."""
    is_third = (dataset.labels == 0) & (_holds(dataset, 1) | _holds(dataset, 2))
    labels = np.where(is_third, 2, dataset.labels).astype(np.int8)
    return replace(dataset, classes=("public", "private", "things"), labels=labels)


def with_labels(dataset):
    """Give the images four labels. Only two training images have `rare`, and none has `never`."""
    rare = np.isin(np.arange(len(dataset.images)), np.flatnonzero(dataset.splits == 0)[:2])
    columns = [dataset.labels, _holds(dataset, 1) | _holds(dataset, 2), rare, rare & False]
    labels = np.column_stack(columns).astype(np.int8)
    return replace(dataset, classes=("private", "things", "rare", "never"), labels=labels)


def as_format_1(folder):
    """Rewrite a dataset without groups or pixels as version 0.1 stored it."""
    manifest_file, images_file = Path(folder, "manifest.json"), Path(folder, "images.parquet")
    manifest = json.loads(manifest_file.read_text()) | {"format_version": 1}
    Path(folder, "splits.parquet").unlink()
    manifest_file.write_text(json.dumps(manifest))
    pq.write_table(pq.read_table(images_file, columns=["image", "label", "split"]), images_file)
    return folder


def picture(seed, size=(96, 64)):
    """A smooth random RGB image."""
    coarse = np.random.default_rng(seed).integers(0, 256, (5, 5, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def write_photos(folder, names, first_seed=0):
    """Write a different photo under each name, in three shapes."""
    for seed, name in enumerate(names, first_seed):
        path = Path(folder, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        picture(seed, [(192, 128), (128, 192), (150, 140)][seed % 3]).save(path)
    return Path(folder)


@contextmanager
def serving(folder, faults=(), like_zenodo=True):
    """Serve a folder on loopback. Yield its address and the list of paths that were asked for.

    The first requests each meet one of `faults`: "503", "cut", "page", or the headers of a 429.
    If it is like Zenodo, the server refuses the default User-Agent of `requests`.
    """
    requests, faults = [], list(faults)

    class Handler(SimpleHTTPRequestHandler):
        def do_GET(self):
            requests.append(self.path)
            if like_zenodo and self.headers["User-Agent"].startswith("python-requests"):
                return self.send_error(403)
            fault = faults.pop(0) if faults else None
            if fault is None:
                return super().do_GET()
            if isinstance(fault, dict):
                self.send_response_only(429)
                for name, value in fault.items():
                    self.send_header(name, value)
                return self.end_headers()
            self.send_response(503 if fault == "503" else 200)
            self.send_header("Content-Length", "1000" if fault == "cut" else "6")
            self.end_headers()
            return self.wfile.write(b"<html>")

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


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


def stored_model(keys, dataset, out):
    """Train one run in this process and store it as a search's model. Return its result."""
    from privtune.models.training.checkpoint import to_bytes
    from privtune.models.training.trainer import train
    from privtune.results.models.best_model import update_best_model

    spec, examples, folder, store = begun_search({"seeds": 1, "space": keys}, dataset, out)
    (config,) = spec.space.configs.values()
    (result,) = train(spec.runs(config), examples)
    record = store.add_result(result, to_bytes(result.weights), 0, {})
    update_best_model(folder, record, dataset, may_train=False)
    return result


def begun_search(spec, data, out):
    """Do what `run` does before it trains. Return the spec, examples, folder and run store."""
    from privtune.features import open_dataset
    from privtune.features.opening import lasting_name
    from privtune.results.models.independence import keep_what_models_need
    from privtune.results.models.training_data import FoundData
    from privtune.results.store.folder import SearchFolder
    from privtune.results.store.images import write_images
    from privtune.search.execution.preflight import examples_for
    from privtune.search.execution.run_store import RunStore
    from privtune.search.resuming.resume import check_comparable, start_or_resume
    from privtune.search.spec.loading import load_spec

    spec, folder, dataset = load_spec(spec), SearchFolder(out), open_dataset(data)
    check_comparable(folder, spec, dataset, retry_failed=False)
    examples = examples_for(spec, dataset, folder)
    start_or_resume(folder, spec, dataset, retry_failed=False)
    write_images(folder, dataset, examples)
    keep_what_models_need(folder, FoundData(dataset, lasting_name(data)))
    return spec, examples, folder, RunStore(spec, examples, folder)


def trained_runs(spec, data, out, max_runs=None, is_trained=lambda run: True):
    """Train as `run` does with `workers=0`, but spare the report and MLflow. Return the folder.

    It ends after `max_runs` runs as if it had been stopped, and passes over the runs for which
    `is_trained` is false.
    """
    from privtune.search.execution.driver import Driver
    from privtune.search.execution.preflight import Request

    spec, examples, folder, _ = begun_search(spec, data, out)
    driver = Driver(spec, examples, folder, lambda _: None, None, False, lambda: None)
    planned = driver.plan.rounds()

    def rounds():
        for round_ in planned:
            missing = [run for run in round_ if driver.store.status(run) in (None, "skipped")]
            room = None if max_runs is None else max_runs - driver.store.trained
            yield {run: round_[run] for run in islice(filter(is_trained, missing), room)}
            if driver.store.trained == max_runs:
                return

    driver.plan.rounds = rounds
    driver.run(Request(workers=0, cpus=1, gpus=0), meanwhile=lambda: None)
    return folder
