"""Every private name of Ray that privtune uses, and every patch that it applies to Ray.

Ray may move these names in any release, so pyproject.toml pins Ray's minor version. After raising
that pin, run tests/cluster/test_ray_internals.py, which names each one that has moved.
"""

import pkgutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from enum import StrEnum
from functools import partialmethod
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

from privtune.core.environment import environment
from privtune.core.errors import PrivtuneError

if TYPE_CHECKING:
    from ray.job_submission import JobSubmissionClient

RAY_PYTHON = (
    r""""$(tr '\0' '\n' </proc/$RAY_RAYLET_PID/cmdline """
    r"""| sed -n 's/^--python_worker_command=\([^ ]*\).*/\1/p' | grep . || echo python)" """
).strip()
"""A shell word that expands, in a job, to the Python that runs the node's Ray.

That Python need not be on the PATH, as after `.venv/bin/ray start`, and Ray tells a job its path
nowhere but in the raylet's command line. Where that cannot be read, the word is `python`.
"""


class PrivateName(StrEnum):
    """Each is `module:attribute`. A module is imported only when its name is used."""

    OWN_NODE = "ray._private.worker:_global_node"
    TOKEN_LOADER = "ray._raylet:AuthenticationTokenLoader"
    CLUSTER_MODE = "ray._private.ray_constants:ENABLE_RAY_CLUSTER"
    UPLOAD_UNDER_UV = "ray._private.ray_constants:RAY_ENABLE_UV_RUN_RUNTIME_ENV"
    SERIALIZE_JOB_CONFIG = "ray.job_config:JobConfig._serialize"
    START_NODE = "ray._private.node:Node.__init__"
    STOP_NODE = "ray._private.node:Node.kill_all_processes"
    START_API_SERVER = "ray._private.node:Node.start_api_server"
    START_AUTOSCALER = "ray._private.node:Node.start_monitor"
    START_CLIENT_SERVER = "ray._private.node:Node.start_ray_client_server"
    START_LOG_MONITOR = "ray._private.node:Node.start_log_monitor"
    TUNE_WORKER_VARIABLES = "ray.tune.execution.class_cache:DEFAULT_ENV_VARS"
    TUNE_COPIED_VARIABLES = "ray.tune.execution.class_cache:ENV_VARS_TO_PROPAGATE"
    TUNE_CALLBACK_STATISTICS = "ray.air._internal.usage:tag_callbacks"
    JOB_CLIENT_REQUEST = "ray.job_submission:JobSubmissionClient._do_request"


def resolve(name: str) -> Any:
    """Return what Ray has under a private name, or raise an error that names it."""
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError) as error:
        raise PrivtuneError(
            f"The installed Ray has no {name}, which privtune needs. Install the version of Ray "
            "that privtune requires."
        ) from error


def is_started_by_this_process() -> bool:
    """Say whether `ray.init` started the connected Ray here, as opposed to joining a cluster."""
    node = resolve(PrivateName.OWN_NODE)
    return node is not None and bool(node.head)


def forget_token() -> None:
    """Make Ray read its token again. It otherwise keeps the first one for the process's life."""
    resolve(PrivateName.TOKEN_LOADER).instance().reset_cache()


def job_client(
    address: str, authorization: str | None, **request_options: Any
) -> "JobSubmissionClient":
    """Return Ray's client, connected to the dashboard at `address` and to no other.

    Args:
        authorization: the HTTP header of that name. With None, no token is sent.
        request_options: passed to `requests` with each request. The client has no argument for
            them, and without a `timeout` it would wait for ever.
    """
    from ray.job_submission import JobSubmissionClient

    class Client(JobSubmissionClient):
        _do_request = partialmethod(resolve(PrivateName.JOB_CLIENT_REQUEST), **request_options)

    # The client prefers this variable to RAY_ADDRESS, and both of them to its own argument.
    with environment(RAY_API_SERVER_ADDRESS=address):
        return Client(address, headers={"Authorization": authorization})


def current_folder_patches() -> AbstractContextManager[None]:
    """Keep a `ray.init` inside the block from giving the current folder to the workers."""
    serialize = resolve(PrivateName.SERIALIZE_JOB_CONFIG)

    def serialize_without_current_folder(config: Any) -> Any:
        # Ray puts the current folder first on the workers' path, where a user's statistics.py
        # would replace Python's. Only a folder from which this process imports too may stay.
        # A user's own models need none, because their source travels with them.
        folders = config._py_driver_sys_path
        config._py_driver_sys_path = [folder for folder in folders if folder in sys.path]
        return serialize(config)

    return _patched(
        {
            PrivateName.SERIALIZE_JOB_CONFIG: serialize_without_current_folder,
            # Under `uv run`, Ray would upload the current folder with any photos in it.
            PrivateName.UPLOAD_UNDER_UV: False,
        }
    )


def private_ray_patches() -> AbstractContextManager[None]:
    """Make a Ray that is started inside the block stay on loopback, with no spare processes."""
    start_node = resolve(PrivateName.START_NODE)
    stop_node = resolve(PrivateName.STOP_NODE)

    def start_node_or_stop_it(node: Any, *arguments: Any, **options: Any) -> None:
        # `ray.shutdown` does not know of a node that failed to start, whose processes would live
        # as long as this one.
        try:
            start_node(node, *arguments, **options)
        except BaseException:
            if getattr(node, "all_processes", None):
                stop_node(node, check_alive=False, wait=True)
            raise

    return _patched(
        {
            PrivateName.START_NODE: start_node_or_stop_it,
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


def node_patches() -> AbstractContextManager[None]:
    """Keep a head that is started inside the block from serving ray:// addresses."""
    # privtune refuses those addresses. Their server ends the whole node if it times out on a busy
    # machine or finds its port taken, and no option turns it off.
    return _patched({PrivateName.START_CLIENT_SERVER: _do_nothing})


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
