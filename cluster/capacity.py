"""The machines that the connected Ray has at this moment, and how many workers fit on them."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from privtune.cluster.worker_size import WorkerSize

_ANSWER_SECONDS = 60


@dataclass(frozen=True)
class Node:
    """The resources of one machine."""

    cpus: float
    gpus: float
    memory: float
    """In bytes."""


def nodes() -> list[Node]:
    """Return the living nodes that have a CPU. An autoscaler may add or remove some at any time."""
    alive = (_node(node["Resources"]) for node in ray.nodes() if node["Alive"])
    return [node for node in alive if node.cpus]


def workers_that_fit(machines: Iterable[Node], size: WorkerSize, memory: float = 0) -> int:
    """Count the workers that the nodes hold.

    Args:
        memory: an estimate of the bytes that a worker uses. Being an estimate, it never keeps the
            first worker off a node.
    """
    total = 0
    for node in machines:
        count = _how_many_fit(size.cpus, node.cpus)
        if size.gpus:
            # A worker's share cannot be spread over two GPUs.
            count = min(count, int(node.gpus) * _how_many_fit(size.gpus, 1))
        if memory:
            count = int(min(count, max(1, node.memory / memory)))
        total += count
    return total


class DeathStreak:
    """Counts the workers that died in a row. The loss of a node starts the count anew."""

    def __init__(self) -> None:
        self._deaths = 0
        self._lost_nodes = 0

    def reset(self) -> None:
        self._deaths = 0

    def add(self) -> int:
        """Take note of a death, and return the count."""
        lost_nodes = sum(not node["Alive"] for node in ray.nodes())
        if lost_nodes != self._lost_nodes:
            # The workers may have gone down with their nodes.
            self._lost_nodes = lost_nodes
            self._deaths = 0
        self._deaths += 1
        return self._deaths


def is_reachable(node_id: str) -> bool:
    """Say whether a node still runs tasks.

    Ray's list of nodes cannot tell, because a worker's death is known up to a minute before the
    death of its node.
    """
    on_that_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(_answer).options(num_cpus=0, max_retries=0, scheduling_strategy=on_that_node)
    try:
        return bool(ray.get(task.remote(), timeout=_ANSWER_SECONDS))
    except RayError:
        return False


def _answer() -> bool:
    return True


def _node(resources: Mapping[str, float]) -> Node:
    # The object store is not added: KubeRay gives a pod's whole limit as `memory`, store included.
    memory = resources.get("memory", math.inf)
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), memory)


def _how_many_fit(part: float, whole: float) -> int:
    """Divide with room for rounding, so that 0.1 fits into 1 ten times."""
    return math.floor(whole / part + 1e-9)
