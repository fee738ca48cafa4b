"""Machines, and how many workers fit on them. This module does not import Ray."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

from privtune.cluster.worker_size import WorkerSize


@dataclass(frozen=True)
class Node:
    """The resources of one machine."""

    cpus: float
    gpus: float
    memory: float
    """In bytes."""


class Machines:
    """The nodes on which workers are placed. These never change, and `Cluster`'s do."""

    can_grow = False

    def __init__(self, nodes: list[Node]) -> None:
        self.nodes = nodes

    def wait_for(self, sizes: Sequence[WorkerSize], should_stop: Callable[[], bool]) -> None:
        """Return as soon as a worker of one of the sizes fits, or no further node can come.

        Args:
            sizes: the preferred size first.

        Raises:
            PrivtuneError: nothing was offered in time.
        """

    def follow(self, lacking: Callable[[], Mapping[WorkerSize, int]]) -> float:
        """Now and then, bring `nodes` up to date, and ask for the workers that they do not hold.

        Returns:
            The seconds since the last update if this call made one, and otherwise 0.
        """
        return 0

    def note_waiting(self, size: WorkerSize | None, has_node: bool) -> None:
        """Take note of the worker that all work waits for, or with None that it does not wait.

        Args:
            has_node: whether some node is large enough for the worker, although it may be busy.

        Raises:
            PrivtuneError: the wait has lasted too long.
        """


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


def _how_many_fit(part: float, whole: float) -> int:
    """Divide with room for rounding, so that 0.1 fits into 1 ten times."""
    return math.floor(whole / part + 1e-9)
