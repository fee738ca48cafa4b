"""A pool of workers on Ray that outlives any one of them."""

import threading
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import ray
from ray.exceptions import RayError, RayTaskError

from privtune.cluster.placement import Placement
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import MIB
from privtune.features.extraction.stages import Output, Stage
from privtune.features.extraction.tasks import Outcome, Task
from privtune.features.extraction.worker import Worker

_BATCH_BYTES = 32 * MIB
_IN_FLIGHT = 2
_MAX_LOSSES = 6
"""Workers lost in a row, beyond one for each place in the pool, before the pool gives up."""


@dataclass(eq=False)
class _Actor:
    handle: Any
    loaded: bool = False
    calls: dict[Any, list[str]] = field(default_factory=dict)
    """The images of each call that is under way."""


class Pool:
    """Workers take photos as they become free, so a slow or a late one holds nothing up."""

    def __init__(
        self,
        stages: Sequence[Stage],
        placement: Placement,
        on_loaded: Callable[[dict[str, Output]], None],
        stop: threading.Event,
    ) -> None:
        self._stages, self._placement = stages, placement
        self._on_loaded, self._stop = on_loaded, stop
        # The weights travel through Ray, so a node needs neither a download nor a shared disk.
        self._files = {
            digest: {name: ray.put(np.fromfile(path, np.uint8)) for name, path in files.items()}
            for digest, files in {s.weights.digest: s.weights.files for s in stages}.items()
        }
        self._losses = 0
        self._actors = [self._start() for _ in range(placement.actors)]

    def close(self) -> None:
        for actor in self._actors:
            ray.kill(actor.handle)

    def run(
        self, images: Iterator[str], task_for: Callable[[str], Task | None], batch_size: int
    ) -> Iterator[tuple[str, Outcome]]:
        """Yield the outcome of each image that has a task, in any order, until `stop` is set."""
        lost: list[str] = []
        yield from self._round(images, task_for, batch_size, _IN_FLIGHT, lost)
        # What a worker held when it died is tried alone, to tell a fatal photo from bad luck.
        deaths: Counter[str] = Counter()
        while lost and not self._stop.is_set():
            suspects, lost = lost, []
            yield from self._round(iter(suspects), task_for, 1, 1, lost)
            deaths.update(lost)
            for image in [image for image in lost if deaths[image] > 1]:
                lost.remove(image)
                yield image, Outcome(failure="a worker died on it, three times")

    def _round(
        self,
        images: Iterator[str],
        task_for: Callable[[str], Task | None],
        batch_size: int,
        in_flight: int,
        lost: list[str],
    ) -> Iterator[tuple[str, Outcome]]:
        batches = _batches(images, task_for, batch_size)
        waiting = next(batches, None)
        while not self._stop.is_set():
            for depth in range(in_flight):
                for actor in self._actors:
                    if waiting and actor.loaded and len(actor.calls) <= depth:
                        call = actor.handle.extract.remote(list(waiting.values()))
                        actor.calls[call], waiting = list(waiting), next(batches, None)
            owners = {call: actor for actor in self._actors for call in actor.calls}
            if not waiting and not any(actor.calls[call] for call, actor in owners.items()):
                return
            for call in ray.wait(list(owners), timeout=0.5)[0]:
                yield from self._collect(owners[call], call, lost)

    def _collect(self, actor: _Actor, call: Any, lost: list[str]) -> Iterator[tuple[str, Outcome]]:
        try:
            result = ray.get(call)
        except RayTaskError as error:
            cause = error.cause
            raise (InputError if isinstance(cause, InputError) else PrivtuneError)(cause) from None
        except RayError as error:
            lost += [image for images in actor.calls.values() for image in images]
            self._replace(actor, error)
            return
        images = actor.calls.pop(call)
        if actor.loaded:
            self._losses = 0
            yield from zip(images, result, strict=True)
        else:
            actor.loaded = True
            self._on_loaded(result)

    def _start(self) -> _Actor:
        place = self._placement
        options: dict[str, Any] = {"num_cpus": place.cpus, "num_gpus": place.gpus}
        handle: Any = (
            ray.remote(Worker).options(max_concurrency=_IN_FLIGHT, **options).remote(place.cpus)
        )
        return _Actor(handle, calls={handle.load.remote(self._stages, self._files): []})

    def _replace(self, actor: _Actor, error: RayError) -> None:
        self._losses += 1
        if self._losses > _MAX_LOSSES + len(self._actors):
            raise PrivtuneError(
                f"Workers keep dying, which is often for lack of memory: try fewer --workers. "
                f"Ray says: {str(error).splitlines()[0]}\nThe photos done so far are kept."
            )
        ray.kill(actor.handle)
        self._actors[self._actors.index(actor)] = self._start()


def _batches(
    images: Iterator[str], task_for: Callable[[str], Task | None], size: int
) -> Iterator[dict[str, Task]]:
    batch: dict[str, Task] = {}
    for image in images:
        if task := task_for(image):
            batch[image] = task
            if len(batch) == size or sum(len(t.data) for t in batch.values()) > _BATCH_BYTES:
                yield batch
                batch = {}
    if batch:
        yield batch
