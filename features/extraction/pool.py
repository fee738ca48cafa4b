"""A pool of Ray actors that follows the work and the cluster, and replaces any actor that fails.

Ray Data's pool does not serve here, because each result must be stored as it arrives, and a photo
that kills its actor must be found and skipped.
"""

import logging
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayError, RayTaskError

from privtune.cluster.deaths import DeathStreak
from privtune.cluster.placement import Placement
from privtune.core.errors import InputError, PrivtuneError
from privtune.features.extraction.photo_queue import PhotoQueue
from privtune.features.extraction.pipeline import BATCHES_AT_ONCE
from privtune.features.extraction.stages import Stage
from privtune.features.extraction.tasks import (
    MEMORY_ADVICE,
    Device,
    DeviceFault,
    Loaded,
    PhotoResult,
)
from privtune.features.extraction.worker import Worker

_MAX_EXTRA_DEATHS = 6
"""The pool gives up when this many more workers than it holds have died with no result between."""
_MAX_FAULTS = 3
"""The pool gives up when this many workers in a row had a fault on one device."""
_POLL_SECONDS = 0.5
_KEPT = "The photos done so far are kept."

_Results = Iterator[tuple[str, PhotoResult]]

_log = logging.getLogger("privtune")


@dataclass(eq=False)
class _Actor:
    """An actor first checks its device, then loads the networks, and then takes batches."""

    handle: Any
    device: Device | None = None
    is_loaded: bool = False
    calls: dict[Any, list[str]] = field(default_factory=dict)
    """The images of each unfinished call. The first two calls have no images."""

    @property
    def images(self) -> list[str]:
        return [image for images in self.calls.values() for image in images]


class WorkerPool:
    """Workers take photos as they become free, so a slow or a late one holds nothing up.

    Args:
        on_loaded: called whenever a worker has loaded its networks.
    """

    def __init__(
        self,
        stages: Sequence[Stage],
        queue: PhotoQueue,
        placement: Placement,
        on_loaded: Callable[[Loaded], None],
    ) -> None:
        self._stages = stages
        self._queue = queue
        self._placement = placement
        self._on_loaded = on_loaded
        self._weight_files = _put_weights(stages)
        self._actors: list[_Actor] = []
        self._most_actors = 0
        self._deaths = DeathStreak()
        self._faults_in_a_row: Counter[Device] = Counter()
        self._device_names: set[str] = set()

    def close(self) -> None:
        for actor in list(self._actors):
            self._end(actor)

    def run(self, stop: threading.Event) -> _Results:
        """Yield the result of each image that has a task, in any order, until `stop` is set."""
        while not stop.is_set():
            self._send_batches()
            busy = sum(bool(actor.images) for actor in self._actors)
            wanted = busy + self._queue.batches_left
            if not wanted:
                return
            self._resize(wanted)

            actor_by_call = {call: actor for actor in self._actors for call in actor.calls}
            if not actor_by_call:
                stop.wait(_POLL_SECONDS)
            for call in _finished(list(actor_by_call)):
                # The failure of an actor's other call may have ended it.
                if actor_by_call[call] in self._actors:
                    yield from self._collect(actor_by_call[call], call)

    def _send_batches(self) -> None:
        # Every worker gets a first batch before any gets a second.
        for limit in range(1, BATCHES_AT_ONCE + 1):
            for actor in self._actors:
                if not actor.is_loaded or len(actor.calls) >= limit:
                    continue
                batch = self._queue.next_batch(for_idle_worker=not actor.calls)
                if batch:
                    call = actor.handle.extract.remote(list(batch.values()))
                    actor.calls[call] = list(batch)

    def _resize(self, wanted: int) -> None:
        """Start actors where there is work and room, and end those for which there is not."""
        has_actor = any(actor.device for actor in self._actors)
        count = self._placement.update(wanted, has_actor)
        while len(self._actors) < count:
            self._actors.append(self._start_actor())
        self._most_actors = max(self._most_actors, count)

        # The newest go first, because they are the furthest from being of use.
        for actor in self._actors[::-1]:
            if len(self._actors) > count and not actor.images:
                self._end(actor)

    def _start_actor(self) -> _Actor:
        size = self._placement.size
        options: dict[str, Any] = {
            "num_cpus": size.cpus,
            "num_gpus": size.gpus,
            "max_concurrency": BATCHES_AT_ONCE,
        }
        handle: Any = ray.remote(Worker).options(**options).remote(size)
        return _Actor(handle, calls={handle.check_device.remote(): []})

    def _end(self, actor: _Actor) -> None:
        ray.kill(actor.handle)
        self._actors.remove(actor)

    def _collect(self, actor: _Actor, call: Any) -> _Results:
        try:
            returned = ray.get(call)
        except RayError as error:
            _raise_if_fatal(error)
            yield from self._after_death(actor, error)
            return

        images = actor.calls.pop(call)
        if actor.device is None:
            actor.device = returned
            self._announce(returned)
            actor.calls[actor.handle.load.remote(self._stages, self._weight_files)] = []
        elif not actor.is_loaded:
            actor.is_loaded = True
            self._on_loaded(returned)
        elif isinstance(returned, DeviceFault):
            self._after_fault(actor, actor.device, images, returned)
        else:
            self._deaths.reset()
            del self._faults_in_a_row[actor.device]
            yield from zip(images, returned, strict=True)

    def _announce(self, device: Device) -> None:
        if device.name not in self._device_names:
            self._device_names.add(device.name)
            _log.info("Extracting on %s.", device.name)

    def _after_fault(
        self, actor: _Actor, device: Device, images: list[str], fault: DeviceFault
    ) -> None:
        """Shrink the batch or replace the actor. The photos are never given up."""
        if fault.is_out_of_memory and len(images) > 1:
            self._queue.shrink_batches(len(images) // 2)
            self._queue.add(images)
            return

        self._faults_in_a_row[device] += 1
        if self._faults_in_a_row[device] >= _MAX_FAULTS:
            raise PrivtuneError(_repeated_fault(device, images, fault))

        # After most CUDA errors, a process can never use its GPU again.
        _log.warning("A worker on node %s is replaced: %s.", device.host, fault.cause)
        self._end(actor)
        self._queue.add_suspects(images + actor.images)

    def _after_death(self, actor: _Actor, error: RayError) -> _Results:
        self._end(actor)
        if isinstance(error, OutOfMemoryError) and actor.images:
            largest_batch = max(map(len, actor.calls.values()))
            self._queue.shrink_batches(max(1, largest_batch // 2))

        was_preempted = isinstance(error, RayActorError) and error.preempted
        if was_preempted:
            self._queue.add(actor.images)
            return

        self._count_death(actor, error)
        if actor.device is not None:
            for image in self._queue.after_death(actor.images, actor.device.node_id):
                yield image, PhotoResult(failure="a worker died on it, three times")

    def _count_death(self, actor: _Actor, error: RayError) -> None:
        if self._deaths.add() <= self._most_actors + _MAX_EXTRA_DEATHS:
            return
        if actor.images and self._queue.batch_size > 1:
            # Ray cannot tell when it was the kernel that ended a process for lack of memory.
            self._queue.shrink_batches(1)
            self._deaths.reset()
            return
        raise PrivtuneError(
            f"Workers keep dying, which is often for lack of memory: try fewer --workers. "
            f"Ray says: {str(error).splitlines()[0]}\n{_KEPT}"
        )


def _finished(calls: list[Any]) -> list[Any]:
    """Wait a moment for a call to finish, and return all those that have."""
    if not calls:
        return []
    ray.wait(calls, timeout=_POLL_SECONDS)
    finished, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
    return finished


def _raise_if_fatal(error: RayError) -> None:
    """Raise what a worker raised, unless that is Ray's own error on a node that is going down."""
    if not isinstance(error, RayTaskError) or isinstance(error.cause, RayError):
        return
    if isinstance(error.cause, InputError):
        raise InputError(error.cause) from None
    raise PrivtuneError(error.cause) from None


def _repeated_fault(device: Device, images: list[str], fault: DeviceFault) -> str:
    if fault.is_out_of_memory:
        return (
            f"Node {device.host} has too little memory for a single photo, {images[0]}: "
            f"{fault.cause}. {MEMORY_ADVICE} {_KEPT}"
        )
    return (
        f"The {device.name} of node {device.host} failed for {_MAX_FAULTS} workers in a row, last "
        f"in the batch of {images[0]}: {fault.cause}. Check `nvidia-smi` on that node, and take "
        f"the node out of the cluster if it fails. {_KEPT}"
    )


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
