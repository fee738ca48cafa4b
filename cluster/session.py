"""A connection to Ray: the caller's own, the cluster in `RAY_ADDRESS`, or a private one."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import ray

from privtune.cluster.capacity import Node, nodes
from privtune.cluster.ray_internals import forget_token, private_ray_patches
from privtune.core.environment import environment
from privtune.core.errors import PrivtuneError

_QUIET: dict[str, Any] = {"logging_level": logging.ERROR, "log_to_driver": False}


@contextmanager
def ray_session() -> Iterator[list[Node]]:
    """Connect for the length of the block, and yield the cluster's nodes.

    If this process is already connected to a Ray, that one is used and left running.
    """
    with _connection():
        yield nodes()


def _connection() -> AbstractContextManager[None]:
    if ray.is_initialized():
        return nullcontext()

    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        return private_ray(_allowed_cpus(), _usable_gpus())
    return _joined_cluster(address)


def _allowed_cpus() -> int | None:
    """Return how many CPUs this process is confined to, or None to let Ray count them.

    Ray ignores a CPU affinity, such as the one that Slurm sets.
    """
    if not hasattr(os, "sched_getaffinity"):
        return None
    allowed = len(os.sched_getaffinity(0))
    return None if allowed == os.cpu_count() else allowed


def _usable_gpus() -> int:
    """Return torch's count of GPUs, because Ray also counts those that torch cannot use."""
    import torch

    return torch.cuda.device_count()


@contextmanager
def _joined_cluster(address: str) -> Iterator[None]:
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
    """Start a Ray that listens on loopback alone, requires a token, and contacts nothing."""
    with (
        environment(
            # Without this, Ray finds an outside address by a UDP connect to a public DNS server.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
        ),
        private_ray_patches(),
    ):
        forget_token()
        try:
            ray.init("local", num_cpus=cpus, num_gpus=gpus, include_dashboard=False, **_QUIET)
            yield
        finally:
            ray.shutdown()
            forget_token()
