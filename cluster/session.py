"""A connection to Ray: the caller's own, the cluster in `RAY_ADDRESS`, or a private one."""

import logging
import os
import secrets
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import ray
import ray.util.client

from privtune.cluster.head import without_credentials
from privtune.cluster.machine.compiler import torch_variables
from privtune.cluster.machine.limits import node_resources
from privtune.cluster.machine.temporary_folder import ray_temporary_folder
from privtune.cluster.ray_internals import (
    current_folder_patches,
    forget_token,
    private_ray_patches,
)
from privtune.core.environment import environment
from privtune.core.errors import InputError, PrivtuneError

_USE_SUBMIT = (
    "From outside the cluster, use `privtune submit --address http://HEAD:8265` "
    "(`search.submit` in Python). On one of its nodes, set RAY_ADDRESS=HEAD:6379."
)
_TRY_AGAIN = (
    "That happens when a machine is very busy or short of memory. Nothing is lost, so give the "
    "same command again."
)
_CHECK_CLUSTER = (
    "Check with `ray status` that it is up, and that RAY_AUTH_TOKEN is its token. Without "
    "RAY_ADDRESS, privtune works on this machine alone."
)


def ray_session() -> AbstractContextManager[None]:
    """Connect for the length of a `with` block.

    If this process is already connected to a Ray, that one is used and left running.
    """
    if ray.util.client.ray.is_connected():
        raise InputError(
            "This process is connected through Ray Client (ray://), over which privtune cannot "
            f"work. {_USE_SUBMIT}"
        )
    if ray.is_initialized():
        return nullcontext()

    address = os.environ.get("RAY_ADDRESS") or "local"
    if address == "local":
        return private_ray(None, _usable_gpus())
    if "://" in address:
        raise InputError(
            f"RAY_ADDRESS={without_credentials(address)}: privtune cannot work through Ray Client "
            f"or another URL. {_USE_SUBMIT}"
        )
    return _joined_cluster(address)


def _usable_gpus() -> int:
    """Return torch's count of GPUs, because Ray also counts those that torch cannot use."""
    import torch

    return torch.cuda.device_count()


@contextmanager
def _joined_cluster(address: str) -> Iterator[None]:
    try:
        _connect(address, f"RAY_ADDRESS={address}: cannot join this cluster", _CHECK_CLUSTER)
        yield
    finally:
        ray.shutdown()


@contextmanager
def private_ray(cpus: int | None, gpus: int) -> Iterator[None]:
    """Start a Ray that listens on loopback alone, requires a token, and contacts nothing.

    Args:
        cpus: with None, as many as this process may use.
    """
    resources = node_resources()
    with (
        ray_temporary_folder() as folder,
        environment(
            # Without this, Ray finds an outside address by a UDP connect to a public DNS server.
            RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0",
            RAY_USAGE_STATS_ENABLED="0",
            RAY_AUTH_TOKEN=secrets.token_hex(32),
            RAY_TMPDIR=str(folder),
            # A user's model finds a file by the same relative path as in this process.
            RAY_CHDIR_TO_TRIAL_DIR="0",
            **torch_variables(),
        ),
        private_ray_patches(),
    ):
        forget_token()
        try:
            _connect(
                "local",
                "Ray did not start on this machine",
                f"{_TRY_AGAIN} If it keeps failing, see Ray's logs in {folder.resolve() / 'ray'}.",
                num_cpus=resources.cpus if cpus is None else cpus,
                num_gpus=gpus,
                _memory=resources.memory,
                object_store_memory=resources.object_store_memory,
                include_dashboard=False,
            )
            yield
        finally:
            ray.shutdown()
            forget_token()


def _connect(address: str, failure: str, advice: str, **options: Any) -> None:
    """Call `ray.init`, or raise an error that says `failure`, then Ray's cause, then `advice`."""
    # Ray points `breakpoint()` at its own debugger for good, which a search without Ray would meet.
    debugger = os.environ.get("PYTHONBREAKPOINT", "")
    with current_folder_patches(), environment(PYTHONBREAKPOINT=debugger):
        try:
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
        except Exception as error:  # Ray raises a bare `Exception` for a node that has died.
            cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
            raise PrivtuneError(f"{failure}: {cause}. {advice}") from None
