"""How many actors a cluster holds as its nodes come and go. An actor is a worker process of Ray."""

import logging
import time
from collections.abc import Callable

from privtune.cluster.autoscaling import Demand, WaitTimer, can_grow, wait_for_nodes
from privtune.cluster.capacity import nodes, workers_that_fit
from privtune.cluster.worker_size import WorkerSize
from privtune.core.errors import PrivtuneError

_MAX_CPUS_PER_GPU_ACTOR = 8
_REFRESH_SECONDS = 1

_log = logging.getLogger("privtune")


class Placement:
    """Decides what the actors of an extraction reserve, and asks the cluster for more of them.

    Args:
        gpus_each: an actor's share of a GPU. None means a whole GPU if the first nodes have one.
        memory_each: an estimate of the bytes that an actor uses.
        most: the largest number of actors.
    """

    def __init__(self, gpus_each: float | None, memory_each: float, most: int) -> None:
        self._gpus_asked_for = gpus_each
        self._memory_each = memory_each
        self._most = most
        self._smallest = WorkerSize(1, 1 if gpus_each is None else gpus_each)
        self._demand = Demand()
        self._timer = WaitTimer()
        self._nodes = nodes()
        self._refreshed_at = time.monotonic()

    def acquire(self, should_stop: Callable[[], bool]) -> None:
        """Wait for a first node, and settle by it whether the actors get GPUs.

        Raises:
            PrivtuneError: the cluster offered nothing in time.
        """
        on_cpu = WorkerSize(1)
        sizes = [self._smallest, on_cpu] if self._gpus_asked_for is None else [self._smallest]
        self._nodes = wait_for_nodes(sizes, should_stop)
        self._refreshed_at = time.monotonic()
        if self.capacity or should_stop():
            return

        self._smallest = on_cpu
        if not self.capacity:
            raise PrivtuneError("This Ray has no CPU for a worker.")
        if can_grow():
            _log.info(
                "The cluster offers no GPU, so the extraction runs on CPUs. "
                "--gpus-per-worker 1 waits for a GPU instead."
            )
        elif self._gpus_asked_for:
            _log.warning(
                "--gpus-per-worker %g: this machine has no GPU that torch sees, so the extraction "
                "runs on CPUs.",
                self._gpus_asked_for,
            )

    @property
    def capacity(self) -> int:
        """How many actors there may be on the present nodes."""
        return min(self._most, workers_that_fit(self._nodes, self._smallest, self._memory_each))

    @property
    def size(self) -> WorkerSize:
        """What the next actor reserves.

        An actor on a GPU gets several CPUs, which decode the photos for it. Ray chooses its node,
        so it gets no more than its share on the node that has the fewest.
        """
        if not self._smallest.gpus:
            return self._smallest

        cpus = _MAX_CPUS_PER_GPU_ACTOR
        for node in self._nodes:
            actors = workers_that_fit([node], self._smallest, self._memory_each)
            if actors:
                cpus = min(cpus, int(node.cpus) // actors)
        return WorkerSize(cpus, self._smallest.gpus)

    def update(self, wanted: int, has_actor: bool) -> int:
        """Return how many actors there should be now, and ask the cluster for the rest.

        Args:
            wanted: how many actors there is work for.
            has_actor: whether any actor has started.

        Raises:
            PrivtuneError: there has been no actor for too long.
        """
        wanted = min(wanted, self._most)
        if time.monotonic() - self._refreshed_at >= _REFRESH_SECONDS:
            self._nodes = nodes()
            self._refreshed_at = time.monotonic()
            self._demand.ask_for({self._smallest: max(0, wanted - self.capacity)})

        if has_actor or not wanted:
            self._timer.reset()
        else:
            self._timer.keep_waiting(self._smallest, has_node=self.capacity > 0)
        return min(wanted, self.capacity)

    def close(self) -> None:
        self._demand.close()
