"""What each pack gets of a cluster, and how many train at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from privtune.core.errors import InputError, PrivtuneError
from privtune.search.execution.preflight import check_memory

if TYPE_CHECKING:
    from privtune.cluster.capacity import Node
    from privtune.cluster.placement import Placement


@dataclass(frozen=True)
class Request:
    workers: int | None
    cpus: float
    gpus: float | None
    """Without a figure, one if the cluster has any."""

    def __post_init__(self) -> None:
        if self.workers is not None and self.workers < 1:
            raise InputError(f"--workers {self.workers}: it should be at least 1.")
        if not (0.01 <= self.cpus <= 1 or (self.cpus > 1 and float(self.cpus).is_integer())):
            raise InputError(
                f"--cpus-per-pack {self.cpus}: it should be from 0.01 to 1, or a whole number."
            )
        if self.gpus and not 0.01 <= self.gpus <= 1:
            raise InputError(f"--gpus-per-pack {self.gpus}: it should be 0, or from 0.01 to 1.")


def place_packs(nodes: Sequence["Node"], request: Request, need: tuple[float, str]) -> "Placement":
    """Fill the cluster. Ray would wait for ever on a request that no node meets, so it is refused.

    Args:
        need: the bytes and the name of the largest configuration.
    """
    from privtune.cluster.placement import Placement

    if not nodes:
        raise PrivtuneError("The Ray cluster has no CPU for a worker.")
    gpus = float(any(node.gpus for node in nodes)) if request.gpus is None else request.gpus
    if gpus and not (nodes := [node for node in nodes if node.gpus]):
        raise InputError(f"--gpus-per-pack {gpus:g}: the cluster has no GPU, and can start none.")
    if request.cpus > (most := max(node.cpus for node in nodes)):
        raise InputError(f"--cpus-per-pack {request.cpus:g}: no node has more than {most:g}.")
    nodes = [node for node in nodes if node.cpus >= request.cpus]
    if not gpus:
        check_memory(need, max(node.memory for node in nodes), "the cluster's largest node")

    def slots(node: "Node") -> int:
        others = node.gpus * _times(gpus, 1) if gpus else node.memory / max(1, need[0])
        return int(min(_times(request.cpus, node.cpus), others))

    workers = sum(map(slots, nodes))
    return Placement(min(workers, request.workers or workers), request.cpus, gpus)


def _times(part: float, whole: float) -> int:
    return math.floor(whole / part + 1e-9)
