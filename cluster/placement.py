"""How many actors a cluster holds, and what each gets. An actor is a worker process of Ray."""

import math
from dataclasses import dataclass

from privtune.cluster.capacity import Node, nodes
from privtune.core.errors import PrivtuneError

_MAX_CPUS_PER_GPU_ACTOR = 8


@dataclass(frozen=True)
class Placement:
    """A number of actors, and the resources that each of them reserves."""

    actors: int
    cpus: float
    gpus: float


def place(gpus_each: float, memory_each: float, most: int) -> Placement:
    """Fill the cluster's GPUs, or its CPUs if it has no GPU, with at most `most` actors."""
    all_nodes = nodes()
    gpu_nodes = [node for node in all_nodes if node.gpus]

    actors = 0
    cpus_each = _MAX_CPUS_PER_GPU_ACTOR
    for node in gpu_nodes or all_nodes:
        count = _actors_that_fit(node, gpus_each, memory_each)
        if count:
            actors += count
            cpus_each = min(cpus_each, int(node.cpus) // count)
    if not actors:
        raise PrivtuneError("The Ray cluster has no CPU for a worker.")

    actors = min(actors, most)
    if gpu_nodes:
        # An actor on a GPU gets several CPUs, which decode the photos for it.
        return Placement(actors, cpus_each, gpus_each)
    return Placement(actors, cpus=1, gpus=0)


def _actors_that_fit(node: Node, gpus_each: float, memory_each: float) -> int:
    # A node with too little memory still gets one actor, since `memory_each` is an estimate.
    by_memory = max(1, node.memory / memory_each)
    count = int(min(node.cpus, by_memory))
    if not node.gpus:
        return count

    # The small term keeps a rounding error in the division from costing an actor.
    actors_per_gpu = math.floor(1 / gpus_each + 1e-9)
    return min(count, int(node.gpus) * actors_per_gpu)
