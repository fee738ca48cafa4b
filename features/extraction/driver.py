"""The driver of an extraction: it sends photos to the workers and stores what they return."""

import hashlib
import itertools
import logging
import math
import stat
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass

from privtune.cluster.progress import JobProgress, time_left
from privtune.core.files import MIB
from privtune.core.interrupts import deferred_interrupt
from privtune.features.extraction.cache import FeatureCache
from privtune.features.extraction.selection import Selection
from privtune.features.extraction.stages import OBJECTS, REGIONS, Stage
from privtune.features.extraction.tasks import Loaded, PhotoResult, PhotoTask

log = logging.getLogger("privtune")

MAX_FILE_BYTES = 256 * MIB
_GPU_BATCH_SIZE = 16
_BYTES_PER_WORKER = 2e9


@dataclass(frozen=True)
class ExtractionProgress:
    """How far a running extraction has come."""

    photos_done: int
    """This includes the photos that were in the cache or were skipped."""
    photos_total: int
    photos_per_second: float | None
    seconds_left: float | None


def extraction_status(progress: ExtractionProgress, has_ended: bool = False) -> JobProgress:
    """Put an extraction's progress into the words that the terminal and a notebook show."""
    if has_ended:
        state = "all done" if progress.photos_done == progress.photos_total else "ended early"
    elif progress.seconds_left is None:
        state = "loading the models"
    else:
        state = f"{progress.photos_per_second:.1f} per second, {time_left(progress.seconds_left)}"
    line = f"{progress.photos_done:,}/{progress.photos_total:,} photos, {state}."
    fraction = progress.photos_done / progress.photos_total
    return JobProgress(progress.photos_done, progress.photos_total, fraction, [line])


class ExtractionDriver:
    """Brings the cache up to date for a selection of photos.

    Every image ends in either `digests` or `failures`. Until then it is pending.

    Attributes:
        digests: for each image whose features are all in the cache, the hash of its photo.
        failures: for each image that cannot be used, the reason.
    """

    def __init__(
        self,
        selection: Selection,
        stages: Sequence[Stage],
        cache: FeatureCache,
        on_progress: Callable[[ExtractionProgress], None],
    ) -> None:
        self._selection = selection
        # `image` and `concepts` have one key if they have one model, which then runs only once.
        self._keys = {stage.name: stage.key for stage in stages}
        distinct_stages = {stage.key: stage for stage in stages}.values()
        self._stages = {stage.name: stage for stage in distinct_stages}
        self._cache = cache
        self._on_progress = on_progress

        self._digests_in_flight: dict[str, str] = {}
        self._first_loaded_at: float | None = None
        self._left_in_torch: set[str] = set()
        self._results_received = 0
        self._computed_by_key: Counter[str] = Counter()

        self.digests: dict[str, str] = {}
        self.failures: dict[str, str] = {}

    @property
    def computed(self) -> dict[str, int]:
        """For each stage, how many photos went through its network."""
        return {name: self._computed_by_key[key] for name, key in self._keys.items()}

    def run(
        self, workers: int | None, gpus_per_worker: float | None, batch_size: int | None
    ) -> None:
        """Compute what the cache lacks. If it lacks nothing, Ray is not started."""
        pending = []
        needed_stages: set[str] = set()
        for image in self._selection.photos:
            missing_stages = self._check_without_reading(image)
            if missing_stages:
                pending.append(image)
                needed_stages.update(missing_stages)

        # A file that was only copied or touched proves to be cached once it is read and hashed.
        # So files are read here up to the first one that really needs a worker.
        images = list(itertools.dropwhile(lambda image: self._make_task(image) is None, pending))
        if not images:
            return
        self._report_progress()

        # These modules load Ray and torch, which takes seconds.
        from privtune.cluster.autoscaling import Cluster
        from privtune.cluster.placement import Placement
        from privtune.cluster.session import ray_session
        from privtune.features.extraction.photo_queue import PhotoQueue
        from privtune.features.extraction.pool import WorkerPool

        stages = [stage for name, stage in self._stages.items() if name in needed_stages]
        with ray_session(), deferred_interrupt() as stop, closing(Cluster()) as cluster:
            most = workers or len(images)
            placement = Placement(cluster, gpus_per_worker, _BYTES_PER_WORKER, most)
            placement.acquire(stop.is_set)
            if stop.is_set():
                return

            if batch_size is None and placement.size.gpus:
                batch_size = min(_GPU_BATCH_SIZE, math.ceil(len(images) / placement.capacity))
            elif batch_size is None:
                # On a CPU core, a batch is no faster than its photos one by one.
                batch_size = 1

            queue = PhotoQueue(images, self._make_task, batch_size)
            pool = WorkerPool(stages, queue, placement, self._on_worker_loaded)
            with closing(pool):
                for image, result in pool.run(stop):
                    self._store_result(image, result)
                    self._report_progress()
            if not stop.is_set():
                # The last photos may have been copies or unreadable, which bring no result.
                self._report_progress()

    def _check_without_reading(self, image: str) -> tuple[str, ...]:
        """Do as `_check_cache` does. A new or touched file may lack any stage."""
        file = self._selection.photos[image].file
        try:
            digest = self._cache.digest_of(file, (self._selection.root / file).stat())
        except OSError:
            # `_read_file` meets the same error later, and records it.
            digest = None
        if digest is None:
            return tuple(self._stages)
        return self._check_cache(image, digest)

    def _check_cache(self, image: str, digest: str) -> tuple[str, ...]:
        """Return the stages to compute for an image. If there are none, record how it ended."""
        reason = self._cache.unreadable_reason(digest)
        if reason:
            self.failures[image] = reason
            return ()

        missing_stages = tuple(
            name
            for name, stage in self._stages.items()
            if not self._cache.has_features(stage.key, digest)
        )
        if not missing_stages:
            self.digests[image] = digest
        return missing_stages

    def _make_task(self, image: str) -> PhotoTask | None:
        """Read an image's file and return its task, or None if it turns out to need no worker."""
        content = self._read_file(image)
        if content is None:
            return None
        data, digest = content
        missing_stages = self._check_cache(image, digest)
        if not missing_stages:
            return None

        cached_objects = None
        if REGIONS in missing_stages and OBJECTS not in missing_stages:
            (cached_objects,) = self._cache.features(self._stages[OBJECTS].key, [digest])
        self._digests_in_flight[image] = digest
        return PhotoTask(data, missing_stages, cached_objects)

    def _read_file(self, image: str) -> tuple[bytes, str] | None:
        """Return the bytes of an image's file and their digest, or record why that fails."""
        file = self._selection.photos[image].file
        path = self._selection.root / file
        try:
            status = path.stat()
            if not stat.S_ISREG(status.st_mode) or status.st_size == 0:
                self.failures[image] = "the file is empty"
                return None
            if status.st_size > MAX_FILE_BYTES:
                self.failures[image] = f"larger than the limit of {MAX_FILE_BYTES // MIB} MiB"
                return None
            data = path.read_bytes()
        except OSError as error:
            self.failures[image] = f"cannot be read: {error.strerror}"
            return None

        digest = hashlib.sha256(data).hexdigest()
        self._cache.store_digest(file, status, digest)
        return data, digest

    def _on_worker_loaded(self, loaded: Loaded) -> None:
        # The speed is measured from here, so that loading the networks does not lower it.
        if self._first_loaded_at is None:
            self._first_loaded_at = time.monotonic()
        for name, schema in loaded.schemas.items():
            self._cache.store_schema(self._stages[name].key, schema)
        for network, reason in loaded.left_in_torch.items():
            if network not in self._left_in_torch:
                self._left_in_torch.add(network)
                log.info("%s runs in torch, and not in ONNX Runtime: %s.", network, reason)

    def _store_result(self, image: str, result: PhotoResult) -> None:
        self._results_received += 1
        digest = self._digests_in_flight.pop(image)
        if result.failure:
            self.failures[image] = result.failure
            if result.unreadable:
                self._cache.store_unreadable(digest, result.failure)
            return

        by_stage_key = {self._stages[name].key: rows for name, rows in result.features.items()}
        self._cache.store_features(digest, by_stage_key)
        self.digests[image] = digest
        self._computed_by_key.update(by_stage_key.keys())

    def _report_progress(self) -> None:
        done = len(self.digests) + len(self.failures)
        total = len(self._selection.photos)
        photos_per_second = None
        if self._first_loaded_at is not None:
            photos_per_second = self._results_received / (time.monotonic() - self._first_loaded_at)
        seconds_left = (total - done) / photos_per_second if photos_per_second else None
        self._on_progress(ExtractionProgress(done, total, photos_per_second, seconds_left))
