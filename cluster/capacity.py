"""The machines that the connected Ray has, or that its autoscaler may start."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import ray
from ray._private.state import state

_UNLIMITED_NODES = 100


@dataclass(frozen=True)
class Node:
    cpus: float
    gpus: float
    memory: float
    """In bytes."""


def nodes() -> list[Node]:
    """Return the nodes with a core, at the cluster's largest size."""
    alive = [_node(node["Resources"]) for node in ray.nodes() if node["Alive"]]
    config = state.get_cluster_config()
    possible = [
        _node(group.resources)
        for group in (config.node_group_configs if config else ())
        for _ in range(group.max_count if group.max_count >= 0 else _UNLIMITED_NODES)
    ]
    larger = max(alive, possible, key=lambda some: sum(node.cpus for node in some))
    return [node for node in larger if node.cpus]


def _node(resources: Mapping[str, float]) -> Node:
    # Ray sets a third aside for its object store, of which privtune uses little.
    memory = resources.get("memory", math.inf) + resources.get("object_store_memory", 0)
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), memory)
