"""Listing, watching, stopping and fetching privtune's jobs on a cluster."""

import json
import re
import shlex
import shutil
import tempfile
import time
import uuid
import zipfile
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

from privtune.cluster import progress
from privtune.cluster.dashboard import ENDED, Dashboard, new_job_id
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import is_vacant, locked
from privtune.core.storage import readable, s3_address

if TYPE_CHECKING:
    from ray.job_submission import JobDetails

_RAY_PREAMBLE = re.compile(r"(.*Runtime env is setting up\.\n|Running entrypoint for job .*\n)*")
_FOLLOW_SECONDS = 1
_STOP_SECONDS = 120
_ARCHIVE_SECONDS = 3600


@dataclass(frozen=True)
class Job:
    """A search or an extraction that was submitted to a cluster."""

    id: str
    status: str
    """`PENDING`, `RUNNING`, `SUCCEEDED`, `FAILED` or `STOPPED`."""
    name: str
    out: str
    """The job's folder, on the cluster's head or on S3."""
    mlflow: str
    """The address of the MLflow store that the job logs to."""
    submitted: datetime
    exit_status: int | None


class Jobs:
    """The jobs on the cluster whose dashboard is at `address`.

    The token comes from `RAY_AUTH_TOKEN`, or else from Ray's token file.
    """

    def __init__(self, address: str) -> None:
        self._dashboard = Dashboard(address)

    def list(self) -> list[Job]:
        """Return privtune's jobs, the newest last."""
        jobs = [to_job(details) for details in self._dashboard.jobs() if _is_ours(details)]
        return sorted(jobs, key=lambda job: job.submitted)

    def status(self, id_: str) -> Job:
        """Return the job as it is now."""
        details = self._dashboard.job(id_)
        if not _is_ours(details):
            raise InputError(f"{id_}: not a job of privtune.")
        return to_job(details)

    def logs(self, id_: str) -> str:
        """Return what the job has printed, without Ray's lines about starting it."""
        return _RAY_PREAMBLE.sub("", self._dashboard.logs(id_), count=1)

    def progress(self, id_: str) -> str | None:
        """Return a line with the runs done and the best so far, or None before the first report."""
        details = self._dashboard.job(id_)
        node_id = details.driver_node_id
        name = progress.file_name(str(details.submission_id))
        if node_id is None or not self._dashboard.has_file(node_id, name):
            return None

        content = b"".join(self._dashboard.read_file(node_id, name))
        return progress.parse(content).text

    def follow(self, id_: str) -> Iterator[str]:
        """Yield the log in pieces, until the job has ended."""
        # Ray's `tail_job_logs` needs an event loop, which a notebook does not let a caller start.
        length_seen = 0
        while True:
            # The status is read before the log, so that an ended job's log is complete.
            has_ended = self.status(id_).status in ENDED
            log = self.logs(id_)
            yield log[length_seen:]
            if has_ended:
                return
            length_seen = len(log)
            time.sleep(_FOLLOW_SECONDS)

    def stop(self, id_: str) -> Job:
        """Stop a job, and wait until it has stored its finished work."""
        self.status(id_)  # This refuses a job that is not privtune's.
        self._dashboard.stop(id_)
        return to_job(self._dashboard.wait(id_, _STOP_SECONDS))

    def pull(self, id_: str, out: str | Path | None = None) -> Path:
        """Copy a job's folder to `out`, by default `runs/NAME`. An earlier copy is updated."""
        job = self.status(id_)
        out = Path(out or Path("runs", Path(job.out).name))

        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            if s3_address(job.out):
                source = readable(job.out)
            else:
                source = self._download(job.out, Path(scratch))

            if is_vacant(source):
                raise PrivtuneError(f"{id_}: has written nothing to {job.out} yet.")
            if not is_vacant(out) and not _is_copy_of(out, source):
                raise InputError(f"{out}: already holds something else. Choose another --out.")

            hidden_files = shutil.ignore_patterns(".*")
            with locked(out, "search"):
                shutil.copytree(source, out, dirs_exist_ok=True, ignore=hidden_files)
        return out

    def _download(self, folder_on_head: str, scratch: Path) -> Path:
        """Copy a folder of the head into `scratch`, and return the copy."""
        name = f"privtune-{uuid.uuid4().hex}.zip"
        archive_on_head, node_id = self._dashboard.call_head(
            "archive", folder_on_head, name, seconds=_ARCHIVE_SECONDS
        )
        try:
            with (scratch / name).open("wb") as file:
                file.writelines(self._dashboard.read_file(node_id, name))
        finally:
            remove = shlex.join(["rm", "-f", archive_on_head])
            self._dashboard.submit(new_job_id("privtune-helper"), remove)

        with zipfile.ZipFile(scratch / name) as archive:
            archive.extractall(scratch / "out")
        return scratch / "out"


def job_metadata(name: str, out: str, mlflow: str) -> dict[str, str]:
    """Return what Ray must store with a job for `to_job` to read it back."""
    return {"privtune.name": name, "privtune.out": out, "privtune.mlflow": mlflow}


def to_job(details: "JobDetails") -> Job:
    metadata = details.metadata or {}
    return Job(
        id=str(details.submission_id),
        status=details.status.value,
        name=metadata["privtune.name"],
        out=metadata["privtune.out"],
        mlflow=metadata["privtune.mlflow"],
        submitted=datetime.fromtimestamp((details.start_time or 0) / 1000, UTC),
        exit_status=details.driver_exit_code,
    )


def _is_ours(details: "JobDetails") -> bool:
    return "privtune.out" in (details.metadata or {})


def _is_copy_of(folder: Path, source: Path) -> bool:
    identity = _identity(source)
    return bool(identity) and _identity(folder) == identity


def _identity(folder: Path) -> object:
    """Return a search's id or a dataset's fingerprint, or None if the folder holds neither."""
    for name, key in (("search.json", "id"), ("manifest.json", "fingerprint")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            return json.loads((folder / name).read_bytes())[key]
    return None
