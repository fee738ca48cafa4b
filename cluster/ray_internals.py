"""Every private name of Ray that privtune uses, and every patch that it applies to Ray.

Ray may move these names in any release, so pyproject.toml pins Ray's minor version. After raising
that pin, run tests/cluster/test_ray_internals.py, which names each one that has moved.
"""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import StrEnum
from typing import Any
from unittest.mock import patch

from privtune.core.errors import PrivtuneError


class PrivateName(StrEnum):
    """Each is `module:attribute`. A module is imported only when its name is used."""

    CLUSTER_CONFIG = "ray._private.state:state.get_cluster_config"
    TOKEN_LOADER = "ray._raylet:AuthenticationTokenLoader"
    CLUSTER_MODE = "ray._private.ray_constants:ENABLE_RAY_CLUSTER"
    START_API_SERVER = "ray._private.node:Node.start_api_server"
    START_AUTOSCALER = "ray._private.node:Node.start_monitor"
    START_LOG_MONITOR = "ray._private.node:Node.start_log_monitor"
    TUNE_WORKER_VARIABLES = "ray.tune.execution.class_cache:DEFAULT_ENV_VARS"
    TUNE_COPIED_VARIABLES = "ray.tune.execution.class_cache:ENV_VARS_TO_PROPAGATE"
    TUNE_CALLBACK_STATISTICS = "ray.air._internal.usage:tag_callbacks"


def resolve(name: str) -> Any:
    """Return what Ray has under a private name, or raise an error that names it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise PrivtuneError(
            f"The installed Ray has no {name}, which privtune needs. Install the version of Ray "
            "that privtune requires."
        ) from error


def autoscaler_node_groups() -> list[tuple[Mapping[str, float], int]]:
    """Return the resources and the largest count of each kind of node that an autoscaler declares.

    A negative count means that there is no limit.
    """
    config = resolve(PrivateName.CLUSTER_CONFIG)()
    if config is None:
        return []
    return [(group.resources, group.max_count) for group in config.node_group_configs]


def forget_token() -> None:
    """Make Ray read its token again. It otherwise keeps the first one for the process's life."""
    resolve(PrivateName.TOKEN_LOADER).instance().reset_cache()


def private_ray_patches() -> AbstractContextManager[None]:
    """Make a Ray that is started inside the block stay on loopback, with no spare processes."""
    return _patched(
        {
            # Ray read RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER into this constant when it was imported,
            # so setting the variable now reaches only the processes that Ray starts.
            PrivateName.CLUSTER_MODE: False,
            # Without a dashboard, all that this server does is to ask cloud metadata addresses
            # where it runs. No setting stops that.
            PrivateName.START_API_SERVER: _do_nothing,
            # One machine needs no autoscaler, and privtune shows no worker's output. Both
            # processes are slow to stop.
            PrivateName.START_AUTOSCALER: _do_nothing,
            PrivateName.START_LOG_MONITOR: _do_nothing,
        }
    )


def tune_patches() -> AbstractContextManager[None]:
    """Keep a `tune.run` inside the block from copying secrets and from importing MLflow."""
    return _patched(
        {
            # Tune would copy the S3 secret to every worker, and would start new worker processes
            # in order to set these variables.
            PrivateName.TUNE_WORKER_VARIABLES: {},
            PrivateName.TUNE_COPIED_VARIABLES: (),
            # Tune would spend seconds on importing MLflow, only for its usage statistics.
            PrivateName.TUNE_CALLBACK_STATISTICS: _do_nothing,
        }
    )


@contextmanager
def _patched(replacements: Mapping[PrivateName, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for name, replacement in replacements.items():
            resolve(name)  # This gives a clearer error than `patch` if the name has moved.
            stack.enter_context(patch(name.replace(":", "."), replacement))
        yield


def _do_nothing(*_: object, **__: object) -> None:
    pass
