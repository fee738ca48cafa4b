"""Asking a cluster for more workers, and waiting for the answer.

A driver cannot learn what a cluster may grow to, nor even whether it has an autoscaler. It can only
leave requests pending, which an autoscaler sees and a fixed cluster ignores.
"""

import logging
import math
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing

import ray
from ray.util.placement_group import PlacementGroup

from privtune.cluster.capacity import Machines, Node, workers_that_fit
from privtune.cluster.ray_internals import is_started_by_this_process
from privtune.cluster.worker_size import WorkerSize
from privtune.core.environment import seconds_from_environment
from privtune.core.errors import PrivtuneError

_WAIT_VARIABLE = "PRIVTUNE_WAIT_SECONDS"
_DEFAULT_WAIT_SECONDS = 900
_QUIET_SECONDS = 30
"""A worker on a node that is there already gets this long to start before a wait is announced."""
_START_SECONDS = 120
_REMINDER_SECONDS = 60
_MAX_REQUESTS = 64
"""The most workers of one size that are asked for at a time. More follow as those arrive."""
_PAUSE_SECONDS = 5
_POLL_SECONDS = 0.25
_UPDATE_SECONDS = 1

_log = logging.getLogger("privtune")


def nodes() -> list[Node]:
    """Return the living nodes that have a CPU. An autoscaler may add or remove some at any time."""
    alive = (_node(node["Resources"]) for node in ray.nodes() if node["Alive"])
    return [node for node in alive if node.cpus]


def _node(resources: Mapping[str, float]) -> Node:
    # The object store is not added: KubeRay gives a pod's whole limit as `memory`, store included.
    memory = resources.get("memory", math.inf)
    return Node(resources.get("CPU", 0), resources.get("GPU", 0), memory)


class Cluster(Machines):
    """The nodes of the connected Ray. Closing it withdraws its requests for more."""

    def __init__(self) -> None:
        super().__init__(nodes())
        # No node can join a Ray that this process started.
        self.can_grow = not is_started_by_this_process()
        self._demand = Demand()
        self._timer = WaitTimer()
        self._updated_at = time.monotonic()

    def wait_for(self, sizes: Sequence[WorkerSize], should_stop: Callable[[], bool]) -> None:
        # Asked for a GPU and for a CPU, an autoscaler that has GPU nodes starts one of those, which
        # serves both requests.
        with closing(Demand()) as demand:
            while self.can_grow and not should_stop():
                if any(workers_that_fit(self.nodes, size) for size in sizes):
                    break
                demand.ask_for(dict.fromkeys(sizes, 1))
                self._timer.keep_waiting(sizes[-1], has_node=False)
                time.sleep(_POLL_SECONDS)
                self._update_nodes()
        self._timer.reset()

    def follow(self, lacking: Callable[[], Mapping[WorkerSize, int]]) -> float:
        seconds = time.monotonic() - self._updated_at
        if seconds < _UPDATE_SECONDS:
            return 0
        self._update_nodes()
        if self.can_grow:
            self._demand.ask_for(lacking())
        return seconds

    def note_waiting(self, size: WorkerSize | None, has_node: bool) -> None:
        if size is None:
            self._timer.reset()
        else:
            self._timer.keep_waiting(size, has_node=has_node)

    def close(self) -> None:
        self._demand.close()

    def _update_nodes(self) -> None:
        self.nodes = nodes()
        self._updated_at = time.monotonic()


class Demand:
    """Pending requests for workers that the cluster does not hold yet.

    The requests are placement groups, and nothing ever runs in them. Ray's `request_resources`
    does not serve, because each call replaces the requests of every other job on the cluster.
    """

    def __init__(self) -> None:
        self._requests: dict[WorkerSize, list[PlacementGroup]] = {}
        self._paused_until = -math.inf

    def ask_for(self, wanted: Mapping[WorkerSize, int]) -> None:
        """Keep this many requests of each size pending. Call it about once a second."""
        if self._is_any_granted():
            # The room is meant for real workers, which the other requests would now take from
            # them. An autoscaler does not call back the nodes that it has begun to start.
            self.close()
            self._paused_until = time.monotonic() + _PAUSE_SECONDS
        if time.monotonic() < self._paused_until:
            return

        for size in {*wanted, *self._requests}:
            self._resize(size, min(wanted.get(size, 0), _MAX_REQUESTS))

    def close(self) -> None:
        """Withdraw all requests."""
        for size in self._requests:
            self._resize(size, 0)

    def _resize(self, size: WorkerSize, count: int) -> None:
        requests = self._requests.setdefault(size, [])
        while len(requests) > max(0, count):
            ray.util.remove_placement_group(requests.pop())
        while len(requests) < count:
            requests.append(ray.util.placement_group([size.bundle]))

    def _is_any_granted(self) -> bool:
        requests = (request for of_a_size in self._requests.values() for request in of_a_size)
        states = (ray.util.placement_group_table(request)["state"] for request in requests)
        return "CREATED" in states


class WaitTimer:
    """Says what a command is waiting for, and ends the wait after `PRIVTUNE_WAIT_SECONDS`."""

    def __init__(self) -> None:
        self._limit = seconds_from_environment(_WAIT_VARIABLE, _DEFAULT_WAIT_SECONDS)
        self._since: float | None = None
        self._announced_at = -math.inf

    def reset(self) -> None:
        """Take note that a worker is at work, or that none is needed."""
        self._since = None
        self._announced_at = -math.inf

    def keep_waiting(self, size: WorkerSize, *, has_node: bool) -> None:
        """Take note that there is work and no worker, and raise if the time is up."""
        now = time.monotonic()
        if self._since is None:
            self._since = now
        waited = now - self._since

        # A worker that has a node gets the time to start, however short the limit is.
        limit = max(self._limit, _START_SECONDS) if has_node else self._limit
        if waited >= limit:
            raise PrivtuneError(_no_offer(size, limit, has_node))

        is_due = now - self._announced_at >= _REMINDER_SECONDS
        if is_due and (not has_node or waited >= _QUIET_SECONDS):
            self._announced_at = now
            _log.info(
                "Waiting for the cluster to offer a worker with %s, for up to %.0f seconds more.",
                size,
                limit - waited,
            )


def _no_offer(size: WorkerSize, seconds: float, has_node: bool) -> str:
    if has_node:
        cause = "A node is large enough, so other jobs may be using it."
    else:
        cause = "No node is large enough, and no autoscaler started one."
    return (
        f"The cluster offered no worker with {size} in {seconds:g} seconds. {cause} "
        f"`ray status` shows what it has. Ask for less, or wait longer with {_WAIT_VARIABLE}. "
        "What is done so far is kept, and the same command does the rest."
    )
