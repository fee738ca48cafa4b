"""The pool on a real Ray, with a worker that has no networks and dies on one photo."""

import os
import threading
from contextlib import closing

import pytest

from privtune.cluster.placement import Placement
from privtune.features.extraction import pool
from privtune.features.extraction.tasks import PhotoResult, PhotoTask

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("ray_cluster")]


def test_a_photo_that_kills_three_workers_is_skipped_and_its_batch_is_not(monkeypatch):
    # The class is local, so that Ray sends its code to the worker's process.
    class FragileWorker:
        def __init__(self, decoder_threads):
            pass

        def load(self, stages, weight_files):
            return {}

        def extract(self, tasks):
            if any(task.data == b"fatal" for task in tasks):
                os._exit(1)
            return [PhotoResult() for _ in tasks]

    attempts = []

    def make_task(image):
        attempts.append(image)
        return PhotoTask(image.encode(), stages=())

    monkeypatch.setattr(pool, "Worker", FragileWorker)
    placement = Placement(actors=1, cpus=1, gpus=0)
    with closing(pool.WorkerPool([], placement, lambda _: None, threading.Event())) as workers:
        results = dict(workers.run(iter(["a", "fatal", "b"]), make_task, batch_size=3))

    failures = {image: result.failure for image, result in results.items()}
    assert failures == {"a": None, "b": None, "fatal": "a worker died on it, three times"}
    assert attempts.count("fatal") == 3
