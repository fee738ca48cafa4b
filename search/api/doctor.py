"""The function behind `privtune doctor`."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from privtune.core.errors import PrivtuneError
from privtune.core.files import cache_folder
from privtune.core.sqlite_uri import sqlite_file
from privtune.core.storage import s3_address
from privtune.features.extraction.networks.shared_install import ultralytics_problem
from privtune.results.tracking.settings import (
    is_tracking,
    mlflow_environment,
    plain_cause,
    tracking_uri,
)
from privtune.search.api import doctor_probes

if TYPE_CHECKING:
    from privtune.cluster.survey import Survey

State = Literal["ok", "note", "problem"]
_FLAG_OF_WEIGHTS = {"yolov8x.pt": "--detector", "resnet50_places365.pth.tar": "--scene-model"}
_MIN_FREE_BYTES = 1e9
_MLFLOW_SECONDS = 90
_BACKENDS_SECONDS = 300
_SURVEY_SECONDS = 150


@dataclass(frozen=True)
class Check:
    """The outcome of one check."""

    subject: str
    state: State
    """A note limits what can be done, and a problem stops a search."""
    finding: str
    """What was found, with the remedy where one is needed."""


def doctor(*, address: str | None = None, out: str | Path = "runs") -> Iterator[Check]:
    """Check the GPUs, the weights, Ray, MLflow and `out`, and time this machine's backends.

    The GPUs and Ray are those of the cluster whose dashboard is at `address`, or else of the one in
    `RAY_ADDRESS`, or else of this machine. Each node that has a problem gets a check of its own.

    Args:
        address: a Ray dashboard's, such as `http://HEAD:8265`.
        out: where searches are going to be stored.
    """
    survey = None
    try:
        survey = _survey_at(address) if address else _survey_from_here()
        ray_checks = _describe_ray(survey)
    except PrivtuneError as error:
        ray_checks = [Check("Ray", "problem", str(error))]

    is_cluster = bool(address) or os.environ.get("RAY_ADDRESS", "") not in ("", "local")
    if survey and (survey["working_gpus"] or survey["gpu_problems"]):
        yield from _describe_gpus(survey)
    elif is_cluster:
        yield Check("GPUs", "note", _why_no_cluster_gpus(survey))
    else:
        yield _checked("GPUs", _check_own_gpus)

    yield _checked("weights", _check_weights)
    yield from ray_checks
    yield _checked("MLflow", _check_mlflow)
    yield _checked("storage", lambda: _check_storage(out))
    if not address:
        yield _checked("backends", _check_backends)


def _checked(subject: str, check: Callable[[], tuple[State, str]]) -> Check:
    try:
        return Check(subject, *check())
    except PrivtuneError as error:
        return Check(subject, "problem", str(error))


def _survey_at(address: str) -> "Survey":
    from privtune.cluster.dashboard import Dashboard
    from privtune.cluster.submission import Submission

    Submission(address)  # This refuses a head that has another privtune, Ray or Python.
    survey: Survey = Dashboard(address).call_head("survey", seconds=_SURVEY_SECONDS)[0]
    return survey


def _survey_from_here() -> "Survey":
    remedy = "Check RAY_ADDRESS and RAY_AUTH_TOKEN, and that RAY_TMPDIR or /tmp is writable."
    survey: Survey = _run_probe("ray", dict(os.environ), remedy, _SURVEY_SECONDS)
    return survey


def _describe_ray(survey: "Survey") -> list[Check]:
    if survey["node_problems"]:
        return [Check("Ray", "problem", problem) for problem in survey["node_problems"]]
    if not survey["worker_nodes"]:
        finding = (
            "the head answers, but the cluster has no worker node at present. A search waits for "
            "an autoscaler to start one."
        )
        return [Check("Ray", "note", finding)]

    counts = f"Nodes: {survey['worker_nodes']}, CPUs: {survey['cpus']:g}, GPUs: {survey['gpus']:g}"
    return [Check("Ray", "ok", f"a task ran on each node. {counts}")]


def _describe_gpus(survey: "Survey") -> Iterator[Check]:
    if survey["working_gpus"]:
        yield Check("GPUs", "ok", _count_by_name(survey["working_gpus"]))
    for problem in survey["gpu_problems"]:
        yield Check("GPUs", "problem", problem)


def _count_by_name(gpus: list[str]) -> str:
    return ", ".join(f"{count} × {name}" for name, count in Counter(gpus).items())


def _why_no_cluster_gpus(survey: "Survey | None") -> str:
    if survey is None or survey["node_problems"]:
        return "not checked, because of the problem with Ray below."
    if not survey["worker_nodes"]:
        return "not checked, because there is no worker node. Repeat this while a search runs."
    return "none on the nodes that the cluster has at present, so these train on their CPUs."


def _check_own_gpus() -> tuple[State, str]:
    """Check a machine on which Ray was given no GPU, or did not start."""
    gpus_are_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    if gpus_are_hidden or not shutil.which("nvidia-smi"):
        return "note", "none, so this machine trains on its CPUs."

    from privtune.cluster.survey import probe_all_gpus

    return "ok", _count_by_name(probe_all_gpus(expected=1))


def _check_backends() -> tuple[State, str]:
    remedy = "Try PRIVTUNE_BACKEND=plain, which needs torch alone."
    pack, timings = _run_probe("backends", dict(os.environ), remedy, _BACKENDS_SECONDS)
    _, _, plain_rate, _ = timings[0]

    lines = [f"epochs a second for {pack}, and the gain over a plain loop on one core"]
    for backend, device, rate, notice in timings:
        speed = f"{rate:,.0f} ({rate / plain_rate:,.1f}×)" if rate else "none"
        place = "one core" if device == "cpu" else "the GPU"
        lines.append(". ".join(filter(None, [f"{backend} on {place}: {speed}", notice])))
    is_slowed = any(notice for *_, notice in timings)
    return "note" if is_slowed else "ok", "\n".join(lines)


def _check_weights() -> tuple[State, str]:
    if problem := ultralytics_problem():
        return "problem", problem

    folder = cache_folder() / "weights"
    absent = [name for name in _FLAG_OF_WEIGHTS if not (folder / name).is_file()]
    if absent:
        flags = " and ".join(_FLAG_OF_WEIGHTS[name] for name in absent)
        return "note", (
            f"no {' and no '.join(absent)} in {folder}. `extract` downloads them. Without a "
            f"network, put them there, or name other weights with {flags}."
        )
    return "ok", f"the default detector and scene model are in {folder}"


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
    return "ok", _run_probe("mlflow", mlflow_environment(), remedy, _MLFLOW_SECONDS)


def _run_probe(name: str, environment: dict[str, str], remedy: str, seconds: float) -> Any:
    """Run a probe of doctor_probes.py. Ray and MLflow both wait for minutes on a dead server."""
    command = [sys.executable, "-P", "-m", doctor_probes.__name__, name]
    try:
        done = subprocess.run(
            command, env=environment, capture_output=True, text=True, timeout=seconds
        )
    except subprocess.TimeoutExpired:
        raise PrivtuneError(f"no answer in {seconds} seconds. {remedy}") from None

    _, _, last_line = done.stdout.strip().rpartition("\n")
    if done.returncode == doctor_probes.BAD_INPUT_STATUS:
        raise PrivtuneError(last_line)
    if done.returncode != 0:
        raise PrivtuneError(f"{_cause_of_failure(done.stderr)}. {remedy}")
    return json.loads(last_line)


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
