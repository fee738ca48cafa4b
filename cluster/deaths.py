"""Which deaths of workers are the fault of their work, and which came with the loss of a node.

Ray is imported only once a worker has died, since a search may run without it.
"""

from collections import defaultdict
from collections.abc import Hashable

_ANSWER_SECONDS = 60


class DeathsByWork:
    """Counts the workers that died on each piece of work, on nodes that are still there."""

    def __init__(self) -> None:
        self._nodes: dict[Hashable, list[str]] = defaultdict(list)

    def forget(self, work: Hashable) -> None:
        self._nodes.pop(work, None)

    def reaches(self, limit: int, work: Hashable, node_id: str) -> bool:
        """Take note of a death, and say whether the work has now killed `limit` workers."""
        nodes = self._nodes[work]
        nodes.append(node_id)
        # Asking a node takes time, so it is put off until the answer matters.
        if len(nodes) >= limit:
            reachable = set(filter(is_reachable, set(nodes)))
            nodes[:] = [node for node in nodes if node in reachable]
        return len(nodes) >= limit


class DeathStreak:
    """Counts the workers that died in a row. The loss of a node starts the count anew."""

    def __init__(self) -> None:
        self._deaths = 0
        self._lost_nodes = 0

    def reset(self) -> None:
        self._deaths = 0

    def add(self) -> int:
        """Take note of a death, and return the count."""
        import ray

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
    import ray
    from ray.exceptions import RayError
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

    on_that_node = NodeAffinitySchedulingStrategy(node_id, soft=False)
    task = ray.remote(_answer).options(num_cpus=0, max_retries=0, scheduling_strategy=on_that_node)
    try:
        return bool(ray.get(task.remote(), timeout=_ANSWER_SECONDS))
    except RayError:
        return False


def _answer() -> bool:
    return True
