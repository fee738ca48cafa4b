"""Decoding photos ahead of the steps that need them, so that a GPU does not wait for one thread."""

import itertools
import os
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Generic, TypeVar

from numpy.typing import NDArray

from privtune.models.inputs.examples import Indices
from privtune.models.inputs.features import Rows

Taken = NDArray[Any] | tuple[NDArray[Any], ...]
"""What `Rows` gives for a batch."""
_Batch = TypeVar("_Batch", bound=Taken)

THREADS = {"cuda": min(8, os.cpu_count() or 1)}
"""By the kind of device. On a CPU the other cores have workers of their own, so it gets none."""
_PHOTOS_PER_THREAD = 4
"""With small batches, so many photos are under way for each thread."""


class PhotoRows(ABC, Generic[_Batch]):
    """`Rows` that are loaded image by image. Several threads may call `load` at once."""

    @abstractmethod
    def must_decode(self, rows: Indices) -> bool:
        """Return whether loading these rows reads any photo."""

    @abstractmethod
    def load(self, image: int) -> Any:
        """Return one image's part of a batch."""

    @abstractmethod
    def join(self, loaded: Sequence[Any]) -> _Batch:
        """Return the batch of the images that `load` gave."""

    def __getitem__(self, rows: Indices) -> _Batch:
        return self.join([self.load(image) for image in rows.tolist()])


@contextmanager
def read_ahead(table: Rows, batches: Sequence[Indices], device: str) -> Iterator[Iterator[Taken]]:
    """Give `table[rows]` for each of `batches`. No thread outlives the block.

    A photo's error is raised when its batch is due, as it would be without threads.
    """
    threads = THREADS.get(device, 0)
    if not (threads and isinstance(table, PhotoRows) and any(map(table.must_decode, batches))):
        yield (table[rows] for rows in batches)
        return

    pool = ThreadPoolExecutor(threads, thread_name_prefix="privtune-decoding")
    try:
        ahead = max(len(batches[0]), _PHOTOS_PER_THREAD * threads)
        yield _decoded(table, batches, pool, ahead)
    finally:
        pool.shutdown(cancel_futures=True)


def _decoded(
    table: PhotoRows[Any], batches: Sequence[Indices], pool: Executor, ahead: int
) -> Iterator[Taken]:
    """Yield the batches, while at most `ahead` later images are loaded or under way."""
    unstarted = (pool.submit(table.load, image) for rows in batches for image in rows.tolist())
    started = deque(itertools.islice(unstarted, ahead))
    for rows in batches:
        loaded = []
        for _ in rows:
            started.extend(itertools.islice(unstarted, 1))
            loaded.append(started.popleft().result())
        yield table.join(loaded)
