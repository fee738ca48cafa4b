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
from privtune.search.api import doctor_probes
from privtune.search.tracking.settings import (
    is_tracking,
    mlflow_environment,
    plain_cause,
    sqlite_file,
    tracking_uri,
)

State = Literal["ok", "note", "problem"]
_FLAG_OF_WEIGHTS = {"yolov8x.pt": "--detector", "resnet50_places365.pth.tar": "--scene-model"}
_MIN_FREE_BYTES = 1e9
_PROBE_SECONDS = 90


@dataclass(frozen=True)
class Check:
    """The outcome of one check."""

    subject: str
    state: State
    """A note limits what can be done, and a problem stops a search."""
    finding: str
    """What was found, with the remedy where one is needed."""


def doctor(*, address: str | None = None, out: str | Path = "runs") -> Iterator[Check]:
    """Check this machine's GPUs, weights, MLflow and `out`, and its Ray or that at `address`."""
    checks: dict[str, Callable[[], tuple[State, str]]] = {
        "GPUs": _check_gpus,
        "weights": _check_weights,
        "Ray": lambda: _check_cluster(address) if address else _check_ray(),
        "MLflow": _check_mlflow,
        "storage": lambda: _check_storage(out),
    }
    for subject, check in checks.items():
        try:
            yield Check(subject, *check())
        except PrivtuneError as error:
            yield Check(subject, "problem", str(error))


def _check_gpus() -> tuple[State, str]:
    import torch

    if torch.cuda.is_available():
        names = [torch.cuda.get_device_name(index) for index in range(torch.cuda.device_count())]
        try:
            torch.ones(2, device="cuda").sum().item()
        except RuntimeError as error:
            return "problem", f"{plain_cause(error)}. Install a torch built for {names[0]}."
        return "ok", ", ".join(names)

    gpus_are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") == ""
    if shutil.which("nvidia-smi") and not gpus_are_hidden:
        finding = f"there is an NVIDIA driver, but torch {torch.__version__} finds no GPU."
        if torch.version.cuda:
            return "problem", f"{finding} Check `nvidia-smi` and the driver."
        return "problem", f"{finding} Install a CUDA build."
    return "note", "none, so this machine trains on its CPUs."


def _check_weights() -> tuple[State, str]:
    folder = cache_folder() / "weights"
    absent = [name for name in _FLAG_OF_WEIGHTS if not (folder / name).is_file()]
    if absent:
        flags = " and ".join(_FLAG_OF_WEIGHTS[name] for name in absent)
        return "note", (
            f"no {' and no '.join(absent)} in {folder}. `extract` downloads them. Without a "
            f"network, put them there, or name other weights with {flags}."
        )
    return "ok", f"the default detector and scene model are in {folder}"


def _check_cluster(address: str) -> tuple[State, str]:
    from privtune.cluster.submission import Submission

    Submission(address)  # This runs a job on the head, and compares the versions.
    return "ok", "the cluster takes jobs, and has the same privtune, Ray and Python"


def _check_ray() -> tuple[State, str]:
    remedy = "Check RAY_ADDRESS and RAY_AUTH_TOKEN, and that RAY_TMPDIR or /tmp is writable."
    return _run_probe("ray", dict(os.environ), remedy)


def _check_mlflow() -> tuple[State, str]:
    if not is_tracking():
        return "note", "off, since MLFLOW_TRACKING_URI is none."

    file = sqlite_file(tracking_uri())
    if file and not file.exists():
        # Opening the store would create it, so only its folder is checked.
        state, finding = _check_local_folder(file.parent)
        if state == "ok":
            finding = f"the first search will create {file}"
        return state, finding

    remedy = "Check MLFLOW_TRACKING_URI, MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD."
    return _run_probe("mlflow", mlflow_environment(), remedy)


def _run_probe(name: str, environment: dict[str, str], remedy: str) -> tuple[State, str]:
    """Run a probe of doctor_probes.py. Ray and MLflow both wait for minutes on a dead server."""
    command = [sys.executable, "-P", "-m", doctor_probes.__name__, name]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=_PROBE_SECONDS
        )
    except subprocess.TimeoutExpired:
        return "problem", f"no answer in {_PROBE_SECONDS} seconds. {remedy}"

    if done.returncode != 0:
        return "problem", f"{_cause_of_failure(done.stderr)}. {remedy}"
    return "ok", done.stdout.strip().splitlines()[-1]


def _cause_of_failure(stderr: str) -> str:
    """Return the message of the last exception in a process's output, or else its last line."""
    lines = stderr.strip().splitlines() or ["it crashed"]
    exception_lines = [line for line in lines if "Error" in line or "Exception" in line]
    last_line = (exception_lines or lines)[-1]
    without_class_name = last_line.split(": ", 1)[-1]
    return plain_cause(without_class_name).rstrip(".")


def _check_storage(out: str | Path) -> tuple[State, str]:
    if address := s3_address(out):
        return _check_s3_folder(address)
    return _check_local_folder(Path(out))


def _check_s3_folder(address: str) -> tuple[State, str]:
    from privtune.core.s3 import S3Folder

    folder = S3Folder(address)
    folder.list()

    name = f".doctor-{uuid.uuid4().hex}"
    with tempfile.NamedTemporaryFile() as empty:
        folder.put(name, Path(empty.name))
    folder.delete(name)
    return "ok", f"{address} can be written"


def _check_local_folder(folder: Path) -> tuple[State, str]:
    # The check creates nothing, so it looks at the nearest folder that exists already.
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        return "problem", f"{nearest} cannot be written: {error.strerror}. Choose another folder."

    free = shutil.disk_usage(nearest).free
    if free < _MIN_FREE_BYTES:
        return "problem", f"{nearest} has {free / 1e6:,.0f} MB free. Make room, or choose another."
    return "ok", f"{folder} can be written, with {free / 1e9:,.0f} GB free"
