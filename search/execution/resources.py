"""What each pack gets of a cluster, and how many train at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from privtune.core.errors import InputError, PrivtuneError
from privtune.search.execution.preflight import MemoryNeed, check_memory

if TYPE_CHECKING:
    from privtune.cluster.capacity import Node
    from privtune.cluster.placement import Placement


@dataclass(frozen=True)
class Request:
    """What the user asked for: the most workers, and the CPUs and GPUs for each."""

    workers: int | None
    cpus: float
    gpus: float | None
    """None asks for one GPU if the cluster has any."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers {self.workers}: it should be at least 1.")
        is_share_of_a_core = 0.01 <= self.cpus <= 1
        is_several_cores = self.cpus > 1 and float(self.cpus).is_integer()
        if not (is_share_of_a_core or is_several_cores):
            raise InputError(
                f"--cpus-per-pack {self.cpus}: it should be from 0.01 to 1, or a whole number."
            )
        if self.gpus and not 0.01 <= self.gpus <= 1:
            raise InputError(f"--gpus-per-pack {self.gpus}: it should be 0, or from 0.01 to 1.")


def place_packs(nodes: Sequence["Node"], request: Request, largest: MemoryNeed) -> "Placement":
    """Return as many workers as the nodes hold.

    Ray would wait for ever on a request that no node meets, so such a request is refused.
    """
    from privtune.cluster.placement import Placement

    if not nodes:
        raise PrivtuneError("The Ray cluster has no CPU for a worker.")

    gpus = request.gpus
    if gpus is None:
        gpus = 1.0 if any(node.gpus for node in nodes) else 0.0
    if gpus:
        nodes = [node for node in nodes if node.gpus]
    if not nodes:
        raise InputError(f"--gpus-per-pack {gpus:g}: the cluster has no GPU, and can start none.")

    most_cpus = max(node.cpus for node in nodes)
    if request.cpus > most_cpus:
        raise InputError(f"--cpus-per-pack {request.cpus:g}: no node has more than {most_cpus:g}.")
    nodes = [node for node in nodes if node.cpus >= request.cpus]
    if not gpus:
        check_memory(largest, max(node.memory for node in nodes), "the cluster's largest node")

    workers = sum(_workers_on(node, request.cpus, gpus, largest.bytes) for node in nodes)
    return Placement(min(workers, request.workers or workers), request.cpus, gpus)


def _workers_on(node: "Node", cpus: float, gpus: float, memory: float) -> int:
    by_cpus = _how_many_fit(cpus, node.cpus)
    if gpus:
        # A worker's share cannot be spread over two GPUs.
        return int(min(by_cpus, node.gpus * _how_many_fit(gpus, 1)))
    return int(min(by_cpus, node.memory / max(1, memory)))


def _how_many_fit(part: float, whole: float) -> int:
    """Divide with room for rounding, so that 0.1 fits into 1 ten times."""
    return math.floor(whole / part + 1e-9)
