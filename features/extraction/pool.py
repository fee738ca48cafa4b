"""A pool of Ray actors that replaces any actor that dies.

Ray Data's pool does not serve here, because each result must be stored as it arrives, and a photo
that kills its actor must be found and skipped.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from privtune.cluster.placement import Placement
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import MIB
from privtune.features.extraction.stages import OutputSchema, Stage
from privtune.features.extraction.tasks import PhotoResult, PhotoTask
from privtune.features.extraction.worker import Worker

_MAX_BATCH_BYTES = 32 * MIB
_BATCHES_PER_WORKER = 2
"""A worker decodes one batch while its networks run on another."""
_MAX_RETRIES = 2
"""How often a photo is tried alone after a worker died with it."""
_MAX_EXTRA_DEATHS = 6
"""The pool gives up when this many more workers than it holds have died with no result between."""

_MakeTask = Callable[[str], PhotoTask | None]
_Results = Iterator[tuple[str, PhotoResult]]


@dataclass(eq=False)
class _Actor:
    handle: Any
    is_loaded: bool = False
    calls: dict[Any, list[str]] = field(default_factory=dict)
    """The images of each unfinished call. The first call loads the networks and has no images."""


class WorkerPool:
    """Workers take photos as they become free, so a slow or a late one holds nothing up."""

    def __init__(
        self,
        stages: Sequence[Stage],
        placement: Placement,
        on_loaded: Callable[[dict[str, OutputSchema]], None],
        stop: threading.Event,
    ) -> None:
        """Start the workers. `on_loaded` is called whenever one has loaded its networks."""
        self._stages = stages
        self._placement = placement
        self._on_loaded = on_loaded
        self._stop = stop
        self._weight_files = _put_weights(stages)
        self._deaths_in_a_row = 0
        self._lost_images: list[str] = []
        self._actors = [self._start_actor() for _ in range(placement.actors)]

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor.handle)

    def run(self, images: Iterator[str], make_task: _MakeTask, batch_size: int) -> _Results:
        """Yield the result of each image that has a task, in any order, until `stop` is set."""
        yield from self._process(_batches(images, make_task, batch_size), _BATCHES_PER_WORKER)

        # The photos that a worker held when it died are tried again, one to a worker. That tells
        # a photo that kills workers from the photos that were only in the same batch.
        for _ in range(_MAX_RETRIES):
            if self._stop.is_set():
                return
            to_retry = iter(self._lost_images)
            self._lost_images = []
            yield from self._process(_batches(to_retry, make_task, 1), batches_per_worker=1)

        for image in self._lost_images:
            yield image, PhotoResult(failure="a worker died on it, three times")

    def _process(
        self, batches: Iterator[dict[str, PhotoTask]], batches_per_worker: int
    ) -> _Results:
        """Send each batch once. The images of a worker that dies go to `_lost_images`."""
        next_batch = next(batches, None)
        while not self._stop.is_set():
            # Every worker gets a first batch before any gets a second.
            for limit in range(1, batches_per_worker + 1):
                for actor in self._actors:
                    if next_batch and actor.is_loaded and len(actor.calls) < limit:
                        call = actor.handle.extract.remote(list(next_batch.values()))
                        actor.calls[call] = list(next_batch)
                        next_batch = next(batches, None)

            # A worker that is still loading is not waited for once the others have done the work.
            actor_by_call = {call: actor for actor in self._actors for call in actor.calls}
            has_images_in_flight = any(actor.calls[call] for call, actor in actor_by_call.items())
            if next_batch is None and not has_images_in_flight:
                return

            finished, _ = ray.wait(list(actor_by_call), timeout=0.5)
            for call in finished:
                yield from self._collect(actor_by_call[call], call)

    def _collect(self, actor: _Actor, call: Any) -> _Results:
        try:
            returned = ray.get(call)
        except RayTaskError as error:
            if isinstance(error.cause, InputError):
                raise InputError(error.cause) from None
            raise PrivtuneError(error.cause) from None
        except RayError as error:
            for images in actor.calls.values():
                self._lost_images += images
            self._replace_actor(actor, error)
            return

        images = actor.calls.pop(call)
        if actor.is_loaded:
            self._deaths_in_a_row = 0
            yield from zip(images, returned, strict=True)
        else:
            actor.is_loaded = True
            self._on_loaded(returned)

    def _start_actor(self) -> _Actor:
        options: dict[str, Any] = {
            "num_cpus": self._placement.cpus,
            "num_gpus": self._placement.gpus,
            "max_concurrency": _BATCHES_PER_WORKER,
        }
        handle: Any = ray.remote(Worker).options(**options).remote(self._placement.cpus)
        load_call = handle.load.remote(self._stages, self._weight_files)
        return _Actor(handle, calls={load_call: []})

    def _replace_actor(self, actor: _Actor, error: RayError) -> None:
        self._deaths_in_a_row += 1
        if self._deaths_in_a_row > len(self._actors) + _MAX_EXTRA_DEATHS:
            raise PrivtuneError(
                f"Workers keep dying, which is often for lack of memory: try fewer --workers. "
                f"Ray says: {str(error).splitlines()[0]}\nThe photos done so far are kept."
            )
        ray.kill(actor.handle)
        self._actors[self._actors.index(actor)] = self._start_actor()


def _put_weights(stages: Sequence[Stage]) -> dict[str, dict[str, Any]]:
    """Put the weights into Ray's object store, so that a node needs no download or shared disk.

    Returns:
        By the digest of the weights and then by file name, a reference to the file's bytes.
    """
    files_by_digest = {stage.weights.digest: stage.weights.files for stage in stages}
    return {
        digest: {name: ray.put(np.fromfile(path, np.uint8)) for name, path in files.items()}
        for digest, files in files_by_digest.items()
    }


def _batches(
    images: Iterator[str], make_task: _MakeTask, batch_size: int
) -> Iterator[dict[str, PhotoTask]]:
    """Yield tasks by image. A file is read only when its batch is next, which bounds the memory."""
    batch: dict[str, PhotoTask] = {}
    for image in images:
        task = make_task(image)
        if task is None:
            continue
        batch[image] = task
        batch_bytes = sum(len(member.data) for member in batch.values())
        if len(batch) == batch_size or batch_bytes > _MAX_BATCH_BYTES:
            yield batch
            batch = {}
    if batch:
        yield batch
