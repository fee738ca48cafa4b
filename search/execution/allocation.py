"""The workers that a search may use, on a cluster whose nodes come and go."""

import logging
from collections.abc import Callable, Iterable, Mapping

from privtune.cluster.capacity import Machines, workers_that_fit
from privtune.cluster.worker_size import WorkerSize
from privtune.core.errors import InputError, PrivtuneError
from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.search.execution.devices import suits_a_gpu
from privtune.search.execution.preflight import MemoryNeed, Request, check_memory
from privtune.search.planning.time_budget import TimeBudget

_log = logging.getLogger("privtune")


class Allocation:
    """Decides what a pack's worker reserves, and how many workers there are of each size.

    There are at most two sizes, with a GPU and without. `suits_a_gpu` chooses between them.

    Attributes:
        cpu_size: a worker without a GPU.
        gpu_size: a worker for the models that can use a GPU. It has none if the search uses none.
    """

    def __init__(
        self,
        machines: Machines,
        request: Request,
        examples: Examples,
        largest: MemoryNeed,
        budget: TimeBudget,
    ) -> None:
        self._machines = machines
        self._request = request
        self._examples = examples
        self._largest = largest
        self._idle_cores = 0.0
        self.backend = request.backend
        self._budget = budget
        self.cpu_size = WorkerSize(request.cpus)
        self.gpu_size = WorkerSize(request.cpus, 1 if request.gpus is None else request.gpus)

    def acquire(self, configs: Iterable[Config], should_stop: Callable[[], bool]) -> None:
        """Wait for a first node, and settle by it whether the search uses GPUs.

        Raises:
            InputError: the request can never be met.
            PrivtuneError: the cluster offered nothing in time.
        """
        wants_gpu = any(self._suits_a_gpu(config) for config in configs)
        if not wants_gpu:
            sizes = [self.cpu_size]
        elif self._request.gpus is None:
            sizes = [self.gpu_size, self.cpu_size]
        else:
            sizes = [self.gpu_size]

        with self._budget.paused():
            self._machines.wait_for(sizes, should_stop)
        if should_stop():
            return
        if not self._machines.can_grow:
            self._refuse_the_impossible()

        nodes = self._machines.nodes
        if self._request.gpus is None and not workers_that_fit(nodes, self.gpu_size):
            self.gpu_size = self.cpu_size
            if wants_gpu and self._machines.can_grow:
                _log.info(
                    "The cluster offers no GPU, so the search trains on CPUs. "
                    "--gpus-per-pack 1 waits for a GPU instead."
                )
        if not self.gpu_size.gpus:
            largest_node = max(node.memory for node in nodes)
            check_memory(self._largest, largest_node, "the cluster's largest node")
        elif self._request.gpus is None:
            self._idle_cores = self._count_idle_cores()

    def size_for(self, config: Config) -> WorkerSize:
        uses_gpu = self.gpu_size.gpus > 0 and self._suits_a_gpu(config)
        return self.gpu_size if uses_gpu else self.cpu_size

    def _suits_a_gpu(self, config: Config) -> bool:
        if config.lacking(self._examples):  # It has no size, and will be skipped.
            return False
        return suits_a_gpu(config, self._examples, self._idle_cores, self.backend)

    def _count_idle_cores(self) -> float:
        """Return the workers without a GPU for each with one, on the node where they are fewest.

        That does not depend on how many nodes of a growing cluster have come so far.
        """
        ratios = [
            workers_that_fit([node], self.cpu_size) / on_gpus
            for node in self._machines.nodes
            if (on_gpus := workers_that_fit([node], self.gpu_size))
        ]
        allowed = self._request.most_workers / workers_that_fit(self._machines.nodes, self.gpu_size)
        return max(0, min(*ratios, allowed) - 1)

    def workers_to_plan_for(self, size: WorkerSize) -> int:
        """Return among how many workers a round should be divided."""
        workers = self._capacity(size)
        if self._machines.can_grow:
            # Nodes that join later need packs too, and only waiting packs make an autoscaler act.
            workers += max(2, workers)
        return int(max(1, min(workers, self._request.most_workers)))

    def update(self, packs: Mapping[WorkerSize, int], is_training: bool) -> dict[WorkerSize, int]:
        """Return how many workers of each size may run now, and ask the cluster for the rest.

        Args:
            packs: how many are waiting or under way, by the size of their worker.
            is_training: whether any worker is at work.
        """
        seconds = self._machines.follow(lambda: self._share_out(packs)[1])
        workers, _ = self._share_out(packs)
        has_node = any(workers.values())
        if not has_node:
            self._budget.refund(seconds)

        needed = [size for size, count in packs.items() if count]
        self._machines.note_waiting(needed[0] if needed and not is_training else None, has_node)
        return workers

    def _share_out(
        self, packs: Mapping[WorkerSize, int]
    ) -> tuple[dict[WorkerSize, int], dict[WorkerSize, int]]:
        """Return the workers that fit and those that do not. The GPUs are served first."""
        workers: dict[WorkerSize, int] = {}
        lacking: dict[WorkerSize, int] = {}
        allowed = self._request.most_workers
        for size in dict.fromkeys([self.gpu_size, self.cpu_size]):
            # A worker on a GPU takes as many CPUs as one without.
            room = max(0, self._capacity(size) - sum(workers.values()))
            wanted = int(min(packs.get(size, 0), allowed))
            workers[size] = min(wanted, room)
            lacking[size] = wanted - workers[size]
            allowed -= workers[size]
        return workers, lacking

    def _capacity(self, size: WorkerSize) -> int:
        # Where the search uses GPUs, its large models are in their memory and not in the node's.
        memory = 0 if self.gpu_size.gpus else self._largest.bytes
        return workers_that_fit(self._machines.nodes, size, memory)

    def _refuse_the_impossible(self) -> None:
        """Refuse a request that a Ray which cannot grow would keep waiting for ever."""
        if not self._machines.nodes:
            raise PrivtuneError("This Ray has no CPU for a worker.")

        gpus, cpus = self._request.gpus, self._request.cpus
        candidates = [node for node in self._machines.nodes if node.gpus or not gpus]
        if not candidates:
            raise InputError(f"--gpus-per-pack {gpus:g}: this machine has no GPU that torch sees.")
        most_cpus = max(node.cpus for node in candidates)
        if cpus > most_cpus:
            raise InputError(f"--cpus-per-pack {cpus:g}: no node has more than {most_cpus:g}.")
