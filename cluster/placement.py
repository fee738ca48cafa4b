"""How many actors a cluster holds as its nodes come and go. An actor is a worker process of Ray."""

import logging
from collections.abc import Callable

from privtune.cluster.capacity import Machines, workers_that_fit
from privtune.cluster.worker_size import WorkerSize
from privtune.core.errors import PrivtuneError

_MAX_CPUS_PER_GPU_ACTOR = 8

_log = logging.getLogger("privtune")


class Placement:
    """Decides what the actors of an extraction reserve, and asks the cluster for more of them.

    Args:
        gpus_each: an actor's share of a GPU. None means a whole GPU if the first nodes have one.
        memory_each: an estimate of the bytes that an actor uses.
        most: the largest number of actors.
    """

    def __init__(
        self, machines: Machines, gpus_each: float | None, memory_each: float, most: int
    ) -> None:
        self._machines = machines
        self._gpus_asked_for = gpus_each
        self._memory_each = memory_each
        self._most = most
        self._smallest = WorkerSize(1, 1 if gpus_each is None else gpus_each)

    def acquire(self, should_stop: Callable[[], bool]) -> None:
        """Wait for a first node, and settle by it whether the actors get GPUs.

        Raises:
            PrivtuneError: the cluster offered nothing in time.
        """
        on_cpu = WorkerSize(1)
        sizes = [self._smallest, on_cpu] if self._gpus_asked_for is None else [self._smallest]
        self._machines.wait_for(sizes, should_stop)
        if self.capacity or should_stop():
            return

        self._smallest = on_cpu
        if not self.capacity:
            raise PrivtuneError("This Ray has no CPU for a worker.")
        if self._machines.can_grow:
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
        fitting = workers_that_fit(self._machines.nodes, self._smallest, self._memory_each)
        return min(self._most, fitting)

    @property
    def size(self) -> WorkerSize:
        """What the next actor reserves.

        An actor on a GPU gets several CPUs, which decode the photos for it. Ray chooses its node,
        so it gets no more than its share on the node that has the fewest.
        """
        if not self._smallest.gpus:
            return self._smallest

        cpus = _MAX_CPUS_PER_GPU_ACTOR
        for node in self._machines.nodes:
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
        self._machines.follow(lambda: {self._smallest: max(0, wanted - self.capacity)})
        awaited = self._smallest if wanted and not has_actor else None
        self._machines.note_waiting(awaited, has_node=self.capacity > 0)
        return min(wanted, self.capacity)
