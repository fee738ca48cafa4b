"""The pool on a real Ray, with a worker that has no networks. A photo's name says what it does."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import ray

from privtune.cluster.autoscaling import Cluster
from privtune.cluster.placement import Placement
from privtune.core import PrivtuneError
from privtune.features.extraction import pool
from privtune.features.extraction.photo_queue import PhotoQueue
from privtune.features.extraction.tasks import Device, DeviceFault, PhotoResult, PhotoTask

from support import wait_until

pytestmark = pytest.mark.usefixtures("ray_cluster")
CPUS = 2
LOST_NODE = "ab" * 28


def make_task(image):
    return PhotoTask(image.encode(), stages=())


@pytest.fixture
def run_pool(monkeypatch):
    """Return a function that yields the pool's results. `attempts` gets a line for each photo."""
    folder = Path.cwd()

    # The class is local, so that Ray sends its code to the worker's process.
    class FragileWorker:
        def __init__(self, size):
            self.is_broken = False

        def check_device(self):
            return Device("Test GPU", "host-7", ray.get_runtime_context().get_node_id(), ("0",))

        def load(self, stages, weight_files):
            return {}

        def extract(self, tasks):
            names = [task.data.decode() for task in tasks]
            with (folder / "attempts").open("a") as file:
                file.write("".join(f"{name}\n" for name in names))

            if "fatal" in names:
                os._exit(1)
            while names[0].startswith("held") and not (folder / f"free-{names[0]}").exists():
                time.sleep(0.05)
            if "huge" in names or ("large" in names and len(names) > 2):
                return DeviceFault("out of memory", is_out_of_memory=True)
            if "broken" in names or ("glitch" in names and not (folder / "glitched").exists()):
                (folder / "glitched").touch()
                self.is_broken = True
            if self.is_broken:
                return DeviceFault("CUDA error", is_out_of_memory=False)
            return [PhotoResult() for _ in tasks]

    def run(images, batch_size, workers=1):
        queue = PhotoQueue(images, make_task, batch_size)
        placement = Placement(Cluster(), 0, memory_each=1, most=workers)
        with closing(pool.WorkerPool([], queue, placement, lambda _: None)) as actors:
            for image, result in actors.run(threading.Event()):
                yield image, result.failure

    monkeypatch.setattr(pool, "Worker", FragileWorker)
    return run


@pytest.mark.system
def test_a_photo_that_kills_three_workers_is_skipped_and_its_batch_is_not(run_pool):
    failures = dict(run_pool(["a", "fatal", "b"], batch_size=3))
    assert failures == {"a": None, "b": None, "fatal": "a worker died on it, three times"}
    assert Path("attempts").read_text().split().count("fatal") == 3


def test_the_loss_of_a_node_is_never_held_against_a_photo():
    queue = PhotoQueue(["a"], make_task, batch_size=1)
    this_node = ray.get_runtime_context().get_node_id()
    for node in [LOST_NODE, this_node, LOST_NODE, LOST_NODE, this_node, LOST_NODE]:
        assert queue.after_death(queue.next_batch(for_idle_worker=True), node) == []
    assert queue.after_death(queue.next_batch(for_idle_worker=True), this_node) == ["a"]


@pytest.mark.system
def test_lack_of_memory_shrinks_the_batch_and_a_broken_worker_is_replaced(run_pool, caplog):
    # In one pool, the broken worker may hold `large`, which is then tried alone and fits at once.
    for images in (["large", *"abcdefg", *"hijklmno"], [*"abcdefgh", "glitch", "p"]):
        assert sorted(run_pool(images, batch_size=8)) == [(name, None) for name in sorted(images)]
    assert caplog.messages.count("A worker on node host-7 is replaced: CUDA error.") == 1
    assert [message for message in caplog.messages if "memory" in message] == [
        f"A worker ran out of memory, so the batch size is now {size}." for size in (4, 2)
    ]


@pytest.mark.system
@pytest.mark.parametrize(
    ("image", "message"),
    [
        ("broken", "The Test GPU of node host-7 failed for 3 workers in a row"),
        ("huge", "host-7 has too little memory for a single photo, huge"),
    ],
)
def test_a_fault_that_stays_stops_the_extraction_and_skips_no_photo(run_pool, image, message):
    with pytest.raises(PrivtuneError, match=message):
        dict(run_pool([image], batch_size=1))


@pytest.mark.system
def test_an_idle_worker_is_given_back_while_another_still_works(run_pool):
    def count_busy_cpus():
        return CPUS - ray.available_resources().get("CPU", 0)

    wait_until(lambda: count_busy_cpus() == 0)
    with ThreadPoolExecutor(1) as thread:
        # A worker takes two batches at most, so two workers are needed until the first photos end.
        images = ["held-1", "held-2", "held-3"]
        results = thread.submit(dict, run_pool(images, batch_size=1, workers=2))
        try:
            wait_until(lambda: count_busy_cpus() == 2, 60)
            Path("free-held-1").touch()
            Path("free-held-2").touch()
            wait_until(lambda: count_busy_cpus() == 1, 60)
        finally:
            for image in images:
                Path(f"free-{image}").touch()
        assert results.result() == dict.fromkeys(images)
