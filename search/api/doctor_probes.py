"""The checks that `privtune doctor` runs in a process of their own, so that it can time them out.

`python -m privtune.search.api.doctor_probes ray|mlflow` prints a finding, or raises the cause.
"""

import importlib
import sys


def probe_ray() -> str:
    import ray

    from privtune.cluster.session import ray_session

    with ray_session() as nodes:
        task = ray.remote(num_cpus=0)(_import_privtune)
        ray.get(task.remote())

    cpus = sum(node.cpus for node in nodes)
    gpus = sum(node.gpus for node in nodes)
    return f"a task ran. Nodes: {len(nodes)}, CPUs: {cpus:g}, GPUs: {gpus:g}"


def _import_privtune() -> None:
    importlib.import_module("privtune.core")


def probe_mlflow() -> str:
    import mlflow

    mlflow.search_experiments(max_results=1)
    return "the store answers"


if __name__ == "__main__":
    probes = {"ray": probe_ray, "mlflow": probe_mlflow}
    print(probes[sys.argv[1]]())
