"""The machines that the connected Ray has, or that its autoscaler may start."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import ray

from privtune.cluster.ray_internals import autoscaler_node_groups

_NODES_WITHOUT_A_LIMIT = 100
"""How many nodes are planned for when the autoscaler sets no limit on a kind of node."""


@dataclass(frozen=True)
class Node:
    """The resources of one machine."""

    cpus: float
    gpus: float
    memory: float
    """In bytes."""


def nodes() -> list[Node]:
    """Return the nodes that have a CPU, at the cluster's largest size."""
    alive = [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]

    possible = []
    for resources, max_count in autoscaler_node_groups():
        count = max_count if max_count >= 0 else _NODES_WITHOUT_A_LIMIT
        possible += [_node(resources)] * count

    largest = possible if _total_cpus(possible) > _total_cpus(alive) else alive
    return [node for node in largest if node.cpus]


def _total_cpus(machines: list[Node]) -> float:
    return sum(node.cpus for node in machines)


def _node(resources: Mapping[str, float]) -> Node:
    # Ray sets a third of the memory aside for its object store, of which privtune uses little.
    memory = resources.get("memory", math.inf) + resources.get("object_store_memory", 0)
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), memory)
