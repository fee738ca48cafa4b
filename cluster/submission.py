"""Putting a job together: what the cluster has, what must be sent, and where the result goes."""

import logging
import os
import shlex
import tempfile
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from privtune.cluster import head, progress
from privtune.cluster.dashboard import Dashboard, new_job_id
from privtune.cluster.jobs import Job, job_metadata, to_job
from privtune.core.errors import InputError
from privtune.core.files import MIB, visible_files
from privtune.core.sqlite_uri import sqlite_uri
from privtune.core.storage import s3_address

MAX_SHIPPED_BYTES = 100 * MIB
_USERS_SETTINGS = (
    "MLFLOW_EXPERIMENT_NAME",
    "PRIVTUNE_CHECKPOINT_SECONDS",
    "PRIVTUNE_BACKEND",
    "PRIVTUNE_CUDA_GRAPHS",
    "PRIVTUNE_IDLE_SECONDS",
    "PRIVTUNE_WAIT_SECONDS",
)
"""The variables that a job takes from the shell that submits it. None of them is a secret."""


class Submission:
    """A job in preparation. Creating one refuses a cluster with another privtune, Ray or Python.

    Args:
        paths: every path that will be passed to `reach` or `has`. The head is asked about all of
            them at once, because each question takes a second or more.
    """

    def __init__(self, address: str, paths: Iterable[str | Path] = ()) -> None:
        self._dashboard = Dashboard(address)
        self._files: dict[str, bytes] = {}

        absolute_paths = [str(Path(path).absolute()) for path in paths if not s3_address(path)]
        description, _ = self._dashboard.call_head("describe", *absolute_paths)
        self._head: head.Description = description
        self._check_versions()

    def add(self, name: str, data: bytes) -> str:
        """Send a file along, and return its path in the job."""
        self._files[name] = data
        return name

    def reach(self, path: str | Path, name: str, only: Sequence[str] = ()) -> str:
        """Return the path at which the job finds a file or folder.

        A local one is sent along if it is small enough. Otherwise the head must have it too.

        Args:
            name: the folder of the job into which it is copied.
            only: if given, only a folder's files with these endings are sent.
        """
        if address := s3_address(path):
            return address

        local = Path(path).absolute()
        path_in_job = f"{name}/{local.name}"
        files = _files_to_send(local, path_in_job, tuple(only))
        size = sum(file.stat().st_size for file in files.values())
        size_so_far = sum(len(data) for data in self._files.values())

        if files and size_so_far + size <= MAX_SHIPPED_BYTES:
            for target, file in files.items():
                self.add(target, file.read_bytes())
            return path_in_job
        if self.has(path):
            return str(local)
        if not files:
            raise InputError(f"{path}: not found here, nor on the cluster's head.")
        raise InputError(
            f"{path}: {size / MIB:,.0f} MiB, and a job takes {MAX_SHIPPED_BYTES // MIB} in "
            "all. Put it at a path that the cluster's head has, or at an s3:// address."
        )

    def has(self, path: str | Path) -> bool:
        """Return whether the head has something at the same path."""
        return str(Path(path).absolute()) in self._head["existing_paths"]

    def start(
        self, name: str, words: Sequence[str], out: str | Path, flags: Mapping[str, object]
    ) -> Job:
        """Run `privtune WORDS --out OUT FLAGS`. A relative `out` is below the head's home."""
        id_ = new_job_id()
        home = PurePosixPath(self._head["home"])
        job_folder = s3_address(out) or str(home / Path(out).as_posix())
        mlflow = _own_mlflow_server() or self._head["mlflow"] or sqlite_uri(home / "runs/mlflow.db")

        command = [self._head["python"], "-P", "-m", "privtune.cli", *words]
        command += _as_options({"out": job_folder, **flags})
        runtime_env: dict[str, Any] = {"env_vars": self._variables(id_, mlflow)}

        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            if self._files:
                runtime_env["working_dir"] = str(self._write_archive(Path(scratch, "job.zip")))
            # With `exec`, the signal that stops the job reaches privtune and not a shell.
            shell_command = f"exec {shlex.join(command)}"
            metadata = job_metadata(name, job_folder, mlflow)
            self._dashboard.submit(id_, shell_command, runtime_env, metadata)
        return to_job(self._dashboard.job(id_))

    def _check_versions(self) -> None:
        on_head = self._head["versions"]
        differences = [
            f"{name} is {version} here and {on_head[name]} there"
            for name, version in head.versions().items()
            if version != on_head[name]
        ]
        if differences:
            address = self._dashboard.address
            raise InputError(f"{address}: {', and '.join(differences)}. Install the same.")

    def _variables(self, job_id: str, mlflow: str) -> dict[str, str]:
        variables = {
            # By default Ray kills a job three seconds after asking it to stop.
            "RAY_JOB_STOP_WAIT_TIME_S": "60",
            "PYTHONUNBUFFERED": "1",
            progress.FILE_VARIABLE: f"{self._head['log_folder']}/{progress.file_name(job_id)}",
        }
        variables |= {name: os.environ[name] for name in _USERS_SETTINGS if os.environ.get(name)}
        # The head's own address is left as it is, because it may hold a password.
        if mlflow != self._head["mlflow"]:
            variables["MLFLOW_TRACKING_URI"] = mlflow
        return variables

    def _write_archive(self, path: Path) -> Path:
        """Zip the files. Given a folder, Ray would leave out whatever a .gitignore matches."""
        with zipfile.ZipFile(path, "w") as archive:
            for name, data in self._files.items():
                # The entries have no date, so the same files make the same archive, which Ray
                # does not upload a second time.
                archive.writestr(zipfile.ZipInfo(name), data)
        return path


def _files_to_send(local: Path, path_in_job: str, endings: tuple[str, ...]) -> dict[str, Path]:
    """Return the file `local`, or the files in that folder, each under its path in the job."""
    if not local.is_dir():
        return {path_in_job: local} if local.exists() else {}

    names = sorted(visible_files(local))
    if endings:
        names = [name for name in names if name.endswith(endings)]
    return {f"{path_in_job}/{name}": local / name for name in names}


def _as_options(flags: Mapping[str, object]) -> list[str]:
    """Write flags for a command line.

    A collection repeats its flag, True gives the bare flag, and False or None leaves it out.
    """
    options = []
    for name, given in flags.items():
        flag = f"--{name.replace('_', '-')}"
        values = given if isinstance(given, list | tuple | set) else [given]
        for value in values:
            if value is True:
                options.append(flag)
            elif value is not None and value is not False:
                options.append(f"{flag}={value}")
    return options


def _own_mlflow_server() -> str | None:
    """Return the server in this machine's `MLFLOW_TRACKING_URI`, if any, without a password."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if not uri.startswith(("http://", "https://")):
        return None
    if "@" in uri:
        logging.getLogger("privtune").warning(
            "The password in MLFLOW_TRACKING_URI stays here. The job uses the cluster's."
        )
    return head.without_credentials(uri)
