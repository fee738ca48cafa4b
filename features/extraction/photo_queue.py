"""The photos that wait for a worker, and what becomes of those whose worker failed."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable

from privtune.cluster.deaths import DeathsByWork
from privtune.core.files import MIB
from privtune.features.extraction.tasks import PhotoTask

_MAX_BATCH_BYTES = 32 * MIB
_MAX_DEATHS = 3

_log = logging.getLogger("privtune")


class PhotoQueue:
    """Makes batches. A file is read only when its batch is next, which bounds the memory.

    A *suspect* is a photo that a worker held when it failed. The suspects come last, each alone.
    That tells a photo that kills workers from the photos that were only in the same batch.

    Args:
        make_task: returns an image's task, or None if it turns out to need no worker.
    """

    def __init__(
        self, images: Iterable[str], make_task: Callable[[str], PhotoTask | None], batch_size: int
    ) -> None:
        self._make_task = make_task
        self._images = deque(images)
        self._suspects: deque[str] = deque()
        self._deaths = DeathsByWork()
        self.batch_size = batch_size

    @property
    def batches_left(self) -> int:
        return math.ceil(len(self._images) / self.batch_size) + len(self._suspects)

    def next_batch(self, *, for_idle_worker: bool) -> dict[str, PhotoTask]:
        """Take out some tasks, by image. There are none if nothing waits for such a worker."""
        batch = self._take(self._images, self.batch_size)
        if not batch and for_idle_worker:
            return self._take(self._suspects, 1)
        return batch

    def shrink_batches(self, size: int) -> None:
        if size < self.batch_size:
            self.batch_size = size
            _log.warning("A worker ran out of memory, so the batch size is now %d.", size)

    def add(self, images: Iterable[str]) -> None:
        self._images.extend(images)

    def add_suspects(self, images: Iterable[str]) -> None:
        self._suspects.extend(images)

    def after_death(self, images: Iterable[str], node_id: str) -> list[str]:
        """Queue the photos of a dead worker again. Return instead those that have killed three.

        A death is held against a photo only if the worker's node is still there.
        """
        given_up = []
        for image in images:
            if self._deaths.reaches(_MAX_DEATHS, image, node_id):
                given_up.append(image)
            else:
                self._suspects.append(image)
        return given_up

    def _take(self, images: deque[str], most: int) -> dict[str, PhotoTask]:
        batch: dict[str, PhotoTask] = {}
        batch_bytes = 0
        while images and len(batch) < most and batch_bytes <= _MAX_BATCH_BYTES:
            image = images.popleft()
            task = self._make_task(image)
            if task is not None:
                batch[image] = task
                batch_bytes += len(task.data)
        return batch
