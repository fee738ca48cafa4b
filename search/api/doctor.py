"""The function behind `privtune doctor`."""

import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from privtune.core.errors import PrivtuneError
from privtune.core.files import cache_folder
from privtune.core.storage import s3_address
from privtune.search.tracking.settings import (
    is_tracking,
    mlflow_environment,
    plain_cause,
    sqlite_file,
    tracking_uri,
)

State = Literal["ok", "note", "problem"]
_WEIGHTS = {"yolov8x.pt": "--detector", "resnet50_places365.pth.tar": "--scene-model"}
_LITTLE_SPACE = 1e9
_JOIN_SECONDS = 90


@dataclass(frozen=True)
class Check:
    subject: str
    state: State
    """A note limits what can be done, and a problem stops a search."""
    finding: str
    """With the remedy, where one is needed."""


def doctor(*, address: str | None = None, out: str | Path = "runs") -> Iterator[Check]:
    """Check this machine's GPUs, weights, MLflow and `out`, and its Ray or that at `address`."""
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "GPUs": _gpus,
        "weights": _weights,
        "Ray": lambda: _cluster(address) if address else _ray(),
        "MLflow": _mlflow,
        "storage": lambda: _storage(out),
    }
    for subject, check in checks.items():
        try:
            yield Check(subject, *check())
        except PrivtuneError as error:
            yield Check(subject, "problem", str(error))


def _gpus() -> tuple[State, str]:
    import torch

    if torch.cuda.is_available():
        names = [torch.cuda.get_device_name(at) for at in range(torch.cuda.device_count())]
        try:
            torch.ones(2, device="cuda").sum().item()
        except RuntimeError as error:
            return "problem", f"{plain_cause(error)}. Install a torch built for {names[0]}."
        return "ok", ", ".join(names)
    if shutil.which("nvidia-smi") and os.environ.get("CUDA_VISIBLE_DEVICES") != "":
        fix = "Check `nvidia-smi` and the driver" if torch.version.cuda else "Install a CUDA build"
        return (
            "problem",
            f"there is an NVIDIA driver, but torch {torch.__version__} finds no GPU. {fix}.",
        )
    return "note", "none, so this machine trains on its CPUs."


def _weights() -> tuple[State, str]:
    folder = cache_folder() / "weights"
    if absent := [name for name in _WEIGHTS if not (folder / name).is_file()]:
        flags = " and ".join(_WEIGHTS[name] for name in absent)
        return "note", (
            f"no {' and no '.join(absent)} in {folder}. `extract` downloads them. Without a "
            f"network, put them there, or name other weights with {flags}."
        )
    return "ok", f"the default detector and scene model are in {folder}"


def _cluster(address: str) -> tuple[State, str]:
    from privtune.cluster.submission import Submission

    Submission(address)
    return "ok", "the cluster takes jobs, and has the same privtune, Ray and Python"


def _ray() -> tuple[State, str]:
    code = (
        "import ray\nfrom privtune.cluster.session import ray_session\n"
        "with ray_session() as nodes:\n"
        "    ray.get(ray.remote(num_cpus=0)(lambda: __import__('privtune.core') and 1).remote())\n"
        "    print(f'a task ran. Nodes: {len(nodes)}, CPUs: {sum(n.cpus for n in nodes):g}, '\n"
        "          f'GPUs: {sum(n.gpus for n in nodes):g}')"
    )
    remedy = "Check RAY_ADDRESS and RAY_AUTH_TOKEN, and that RAY_TMPDIR or /tmp is writable."
    return _in_a_process(code, dict(os.environ), remedy)


def _mlflow() -> tuple[State, str]:
    if not is_tracking():
        return "note", "off, since MLFLOW_TRACKING_URI is none."
    if (file := sqlite_file(tracking_uri())) and not file.exists():
        state, finding = _storage(file.parent)
        return state, f"the first search will create {file}" if state == "ok" else finding
    code = "import mlflow\nmlflow.search_experiments(max_results=1)\nprint('the store answers')"
    remedy = "Check MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    return _in_a_process(code, mlflow_environment(), remedy)


def _in_a_process(code: str, environment: dict[str, str], remedy: str) -> tuple[State, str]:
    """Ray and MLflow can both wait for long on what is not there."""
    command = [sys.executable, "-P", "-c", code]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_JOIN_SECONDS
        )
    except subprocess.TimeoutExpired:
        return "problem", f"no answer in {_JOIN_SECONDS} seconds. {remedy}"
    if done.returncode:
        lines = done.stderr.strip().splitlines() or ["it crashed"]
        last = next(
            (line for line in reversed(lines) if "Error" in line or "Exception" in line), lines[-1]
        )
        return "problem", f"{plain_cause(last.split(': ', 1)[-1]).rstrip('.')}. {remedy}"
    return "ok", done.stdout.strip().splitlines()[-1]


def _storage(out: str | Path) -> tuple[State, str]:
    if address := s3_address(out):
        from privtune.core.s3 import S3Folder

        folder, name = S3Folder(address), f".doctor-{uuid.uuid4().hex}"
        folder.list()
        with tempfile.NamedTemporaryFile() as empty:
            folder.put(name, Path(empty.name))
        folder.delete(name)
        return "ok", f"{address} can be written"
    path = Path(out).absolute()
    there = next(parent for parent in (path, *path.parents) if parent.exists())
    try:
        tempfile.TemporaryFile(dir=there).close()
    except OSError as error:
        return "problem", f"{there} cannot be written: {error.strerror}. Choose another folder."
    if (free := shutil.disk_usage(there).free) < _LITTLE_SPACE:
        return "problem", f"{there} has {free / 1e6:,.0f} MB free. Make room, or choose another."
    return "ok", f"{path} can be written, with {free / 1e9:,.0f} GB free"
