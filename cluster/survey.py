"""What `privtune doctor` learns by running a task on each node of a cluster."""

import socket
from typing import Any, TypedDict

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from privtune.cluster import autoscaling, head
from privtune.cluster.machine.compiler import NO_COMPILING, missing_build_tool
from privtune.cluster.session import ray_session
from privtune.core.errors import PrivtuneError

_ANSWER_SECONDS = 90


class Survey(TypedDict):
    """The findings, in a form that travels as JSON. Each problem names its node and the fix."""

    worker_nodes: int
    cpus: float
    gpus: float
    working_gpus: list[str]
    """The name of each GPU that computed, on the nodes that have no problem."""
    gpu_problems: list[str]
    node_problems: list[str]


def survey() -> Survey:
    """Connect as a search does, and check every node that is there at this moment."""
    with ray_session():
        workers = autoscaling.nodes()
        found = Survey(
            worker_nodes=len(workers),
            cpus=sum(node.cpus for node in workers),
            gpus=sum(node.gpus for node in workers),
            working_gpus=[],
            gpu_problems=[],
            node_problems=[],
        )

        tasks = {_start_check(node): node for node in ray.nodes() if node["Alive"]}
        ray.wait(list(tasks), num_returns=len(tasks), timeout=_ANSWER_SECONDS)
        for task, node in tasks.items():
            _add_answer(found, task, f"{node['NodeManagerHostname']} ({node['NodeName']})")
    return found


def probe_all_gpus(expected: int) -> list[str]:
    """Compute on each GPU of this machine, and return their names.

    Raises:
        PrivtuneError: with the node, the cause and the fix.
    """
    import torch

    from privtune.cluster.gpu_probe import probe_gpu

    # The first probe comes before any choice of a device, which fails where CUDA does not work.
    names = [probe_gpu()]
    for index in range(1, torch.cuda.device_count()):
        with torch.cuda.device(index):
            names.append(probe_gpu())

    node = socket.gethostname()
    if len(names) < expected:
        raise PrivtuneError(
            f"Node {node} offers {expected} GPUs to Ray, and torch sees {len(names)}. Check "
            "CUDA_VISIBLE_DEVICES there, and the --num-gpus with which the node was started."
        )
    if tool := missing_build_tool():
        raise PrivtuneError(
            f"Node {node} has no {tool}, which torch needs to train GPA on a GPU. Install gcc and "
            f"Python's headers there, or start the node with {NO_COMPILING}=1."
        )
    return names


def _start_check(node: dict[str, Any]) -> Any:
    # The task reserves nothing, so it also runs on a node that is busy, and sees all of its GPUs.
    # Its process ends after one call, which frees the GPUs' memory.
    task = ray.remote(num_cpus=0, max_calls=1, max_retries=0)(_check_this_node)
    on_that_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
    gpus = int(node["Resources"].get("GPU", 0))
    return task.options(scheduling_strategy=on_that_node).remote(gpus)


def _check_this_node(gpus: int) -> tuple[str, list[str], str | None]:
    """Return privtune's version, the names of the GPUs, and their problem if they have one."""
    version = head.versions()["privtune"]
    try:
        return version, probe_all_gpus(gpus) if gpus else [], None
    except PrivtuneError as error:
        return version, [], str(error)


def _add_answer(found: Survey, task: Any, node: str) -> None:
    try:
        version, gpu_names, gpu_problem = ray.get(task, timeout=1)
    except ray.exceptions.GetTimeoutError:
        problem = f"Node {node} ran no task in {_ANSWER_SECONDS} seconds. Restart it."
        found["node_problems"].append(problem)
        return
    except RayError as error:
        cause = str(error).strip().splitlines()[-1].rstrip(".")
        problem = f"Node {node} cannot run a task: {cause}. Check that privtune is installed there."
        found["node_problems"].append(problem)
        return

    found["working_gpus"] += gpu_names
    if gpu_problem:
        found["gpu_problems"].append(gpu_problem)
    own_version = head.versions()["privtune"]
    if version != own_version:
        problem = f"Node {node} has privtune {version}. Install {own_version} there."
        found["node_problems"].append(problem)
