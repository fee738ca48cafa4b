"""Bringing the cache up to date for a selection of photos."""

import hashlib
import itertools
import math
import stat
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from privtune.core.files import MIB
from privtune.core.interrupts import deferred_interrupt
from privtune.features.extraction.cache import Cache
from privtune.features.extraction.selection import Selection
from privtune.features.extraction.stages import OBJECTS, REGIONS, Output, Stage
from privtune.features.extraction.tasks import Outcome, Task

MAX_FILE_BYTES = 256 * MIB
_GPU_BATCH = 16
_WORKER_MEMORY = 2e9


@dataclass(frozen=True)
class ExtractionProgress:
    """A moment of a running extraction."""

    photos_done: int
    """With those that were cached or skipped."""
    photos_total: int
    photos_per_second: float | None
    seconds_left: float | None


class Job:
    """One call's work on the photos.

    Attributes:
        digests: the hash of each image whose features are all in the cache.
        failures: the reason for each of the others.
        computed: by stage, how many photos went through its network.
    """

    def __init__(
        self,
        selection: Selection,
        stages: Sequence[Stage],
        cache: Cache,
        on_progress: Callable[[ExtractionProgress], None],
    ) -> None:
        self._selection, self._cache, self._on_progress = selection, cache, on_progress
        self._stages = {stage.name: stage for stage in stages}
        self._under_way: dict[str, str] = {}
        self._started: float | None = None
        self._timed = 0
        self.digests: dict[str, str] = {}
        self.failures: dict[str, str] = {}
        self.computed = dict.fromkeys(self._stages, 0)

    def run(self, workers: int | None, gpus_per_worker: float, batch_size: int | None) -> None:
        lacking = {image: self._lacking(image) for image in self._selection.photos}
        todo = [image for image, stages in lacking.items() if stages is not None]
        # Touched files are only hashed when their turn comes, and many prove to be known.
        images = itertools.dropwhile(lambda image: not self._task_for(image), todo)
        if (first := next(images, None)) is None:
            return
        self._show()

        from privtune.cluster.placement import place
        from privtune.cluster.session import ray_session
        from privtune.features.extraction.pool import Pool

        needed = {name for stages in lacking.values() for name in stages or ()}
        stages = [stage for name, stage in self._stages.items() if name in needed]
        with ray_session(), deferred_interrupt() as stop:
            placement = place(gpus_per_worker, _WORKER_MEMORY, min(workers or len(todo), len(todo)))
            # On a core, a batch is no faster than its photos one by one.
            usual = (
                min(_GPU_BATCH, math.ceil(len(todo) / placement.actors)) if placement.gpus else 1
            )
            with closing(Pool(stages, placement, self._loaded, stop)) as pool:
                images_left = itertools.chain([first], images)
                for image, outcome in pool.run(images_left, self._task_for, batch_size or usual):
                    self._take(image, outcome)

    def _lacking(self, image: str) -> tuple[str, ...] | None:
        """Return the stages that an image may lack, or None if it is settled. It reads no photo."""
        file = self._selection.photos[image].file
        try:
            digest = self._cache.photo_in(file, (self._selection.root / file).stat())
        except OSError:
            digest = None
        return tuple(self._stages) if digest is None else self._settle(image, digest)

    def _settle(self, image: str, digest: str) -> tuple[str, ...] | None:
        lacking = tuple(
            n for n, stage in self._stages.items() if not self._cache.has(stage.key, digest)
        )
        if reason := self._cache.why_unreadable(digest):
            self.failures[image] = reason
        elif not lacking:
            self.digests[image] = digest
        else:
            return lacking
        return None

    def _task_for(self, image: str) -> Task | None:
        """Read an image's file, and return its task unless that settles it."""
        data = self._read(image)
        lacking = data and self._settle(image, self._under_way[image])
        if not data or not lacking:
            self._under_way.pop(image, None)
            return None
        objects = None
        if REGIONS in lacking and OBJECTS not in lacking:
            key = self._stages[OBJECTS].key
            objects = self._cache.features(
                key, self._under_way[image], self._cache.output(key).width
            )
        return Task(data, lacking, objects)

    def _read(self, image: str) -> bytes | None:
        file = self._selection.photos[image].file
        path = self._selection.root / file
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                self.failures[image] = "the file is empty"
            elif status.st_size > MAX_FILE_BYTES:
                self.failures[image] = f"larger than the limit of {MAX_FILE_BYTES // MIB} MiB"
            else:
                data = path.read_bytes()
                self._under_way[image] = hashlib.sha256(data).hexdigest()
                self._cache.note_file(file, status, self._under_way[image])
                return data
        except OSError as error:
            self.failures[image] = f"cannot be read: {error.strerror}"
        return None

    def _loaded(self, outputs: dict[str, Output]) -> None:
        self._started = self._started or time.monotonic()
        for name, output in outputs.items():
            self._cache.note_output(self._stages[name].key, output)

    def _take(self, image: str, outcome: Outcome) -> None:
        digest = self._under_way.pop(image)
        if outcome.failure:
            self.failures[image] = outcome.failure
            if outcome.unreadable:
                self._cache.note_unreadable(digest, outcome.failure)
        else:
            self._cache.add(
                digest, {self._stages[n].key: rows for n, rows in outcome.features.items()}
            )
            self.digests[image] = digest
            for name in outcome.features:
                self.computed[name] += 1
        self._timed += 1
        self._show()

    def _show(self) -> None:
        done, total = len(self.digests) + len(self.failures), len(self._selection.photos)
        rate = self._timed / (time.monotonic() - self._started) if self._started else None
        self._on_progress(
            ExtractionProgress(done, total, rate, (total - done) / rate if rate else None)
        )
