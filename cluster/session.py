"""A connection to Ray: the caller's own, the cluster in `RAY_ADDRESS`, or a private one."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from privtune.cluster.capacity import Node, nodes
from privtune.core.environment import environment
from privtune.core.errors import PrivtuneError

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def ray_session() -> Iterator[list[Node]]:
    """Connect for the length of the block, and yield what the cluster has.

    A Ray that this process is already connected to is used and left running.
    """
    with ExitStack() as stack:
        if not ray.is_initialized():
            address = os.environ.get("RAY_ADDRESS", "local") or "local"
            stack.enter_context(
                private_ray(*_this_machine()) if address == "local" else _joined(address)
            )
        yield nodes()


def _this_machine() -> tuple[int | None, int]:
    """Ray sees neither a CPU affinity, as Slurm leaves it, nor whether torch can use the GPUs."""
    import torch

    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    return allowed if allowed != os.cpu_count() else None, torch.cuda.device_count()


@contextmanager
def _joined(address: str) -> Iterator[None]:
    try:
        ray.init(address, **_QUIET)
    except (ConnectionError, ValueError, ray.exceptions.RayError) as error:
        raise PrivtuneError(f"RAY_ADDRESS={address}: cannot join this cluster: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_ray(cpus: int | None, gpus: int) -> Iterator[None]:
    """Start a Ray that listens on loopback alone, wants a token, and contacts nothing."""
    with (
        environment(
            # Otherwise Ray finds an outside address by a UDP connect to a public DNS server.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        ),
        # The same switch for this process, which has read the variable already.
        patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
        # Without a dashboard this server only asks cloud metadata addresses where it runs, and no
        # setting stops that.
        patch.object(node.Node, "start_api_server", _nothing),
        # One machine needs no autoscaler, and no worker's output is shown. Both are slow to stop.
        patch.multiple(node.Node, start_monitor=_nothing, start_log_monitor=_nothing),
    ):
        tokens = AuthenticationTokenLoader.instance()
        tokens.reset_cache()
        try:
            ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, **_QUIET)
            yield
        finally:
            ray.shutdown()
            tokens.reset_cache()


def _nothing(*_: object, **__: object) -> None:
    pass
