"""How many actors a cluster holds, and what each gets."""

import math
from dataclasses import dataclass

from privtune.cluster.capacity import nodes
from privtune.core.errors import PrivtuneError

_MOST_CPUS_PER_GPU_ACTOR = 8


@dataclass(frozen=True)
class Placement:
    actors: int
    cpus: float
    """For each actor, as is `gpus`."""
    gpus: float


def place(gpus_each: float, memory_each: float, most: int) -> Placement:
    """Fill the connected cluster's GPUs with at most `most` actors or, without any, its cores."""
    machines = nodes()
    with_gpus = [node for node in machines if node.gpus]
    per_gpu = math.floor(1 / gpus_each + 1e-9)
    slots = []
    for node in with_gpus or machines:
        cpus = int(node.cpus)
        fit = int(min(cpus, max(1, node.memory / memory_each)))
        if count := min(fit, int(node.gpus) * per_gpu) if with_gpus else fit:
            slots.append((count, cpus // count))
    if not slots:
        raise PrivtuneError("The Ray cluster has no CPU for a worker.")
    actors = min(most, sum(count for count, _ in slots))
    if not with_gpus:
        return Placement(actors, 1, 0)
    # A GPU needs several cores that decode for it.
    return Placement(actors, min(_MOST_CPUS_PER_GPU_ACTOR, *(cpus for _, cpus in slots)), gpus_each)
