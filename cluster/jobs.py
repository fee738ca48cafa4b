"""privtune's jobs on a cluster, through the Ray Jobs API."""

import json
import re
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
from typing import Any

from privtune.cluster.jobs_api import ENDED, JobsAPI
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import is_vacant, locked
from privtune.core.storage import readable, s3_address

_PROGRESS = re.compile(r"^[\d,]+/[\d,]+ (?:runs|photos)\b.*", re.MULTILINE)
_PREAMBLE = re.compile(r"(.*Runtime env is setting up\.\n|Running entrypoint for job .*\n)*")
_FOLLOW_SECONDS = 1
_STOP_SECONDS = 120

# The dashboard serves the files beside a job's log, and has no other way to send one back.
_PACK = """
import os, pathlib, sys, zipfile
out, logs = pathlib.Path(sys.argv[1]), pathlib.Path(os.readlink('/proc/self/fd/1')).parent
with zipfile.ZipFile(logs / sys.argv[2], 'w', zipfile.ZIP_DEFLATED, compresslevel=1) as packed:
    for file in out.rglob('*'):
        name = file.relative_to(out)
        if name.parts[0] != 'checkpoints' and not any(p.startswith('.') for p in name.parts):
            try:
                packed.write(file, name)
            except FileNotFoundError:
                pass
answer(str(logs / sys.argv[2]))
"""


@dataclass(frozen=True)
class Job:
    id: str
    status: str
    """`PENDING`, `RUNNING`, `SUCCEEDED`, `FAILED` or `STOPPED`."""
    name: str
    out: str
    """On the cluster's head, or on S3."""
    mlflow: str
    submitted: datetime
    exit_status: int | None


class Jobs:
    """The jobs at `address`. The token is Ray's: `RAY_AUTH_TOKEN`, or its token file."""

    def __init__(self, address: str) -> None:
        self._api = JobsAPI(address)

    def list(self) -> list[Job]:
        """Return them all, the newest last."""
        ours = (_job(one) for one in self._api.get("jobs/") if _is_ours(one))
        return sorted(ours, key=lambda job: job.submitted)

    def status(self, id_: str) -> Job:
        if not _is_ours(found := self._api.job(id_)):
            raise InputError(f"{id_}: not a job of privtune.")
        return _job(found)

    def logs(self, id_: str) -> str:
        """Return what the job has printed, without Ray's lines about starting it."""
        return _PREAMBLE.sub("", self._api.logs(id_), count=1)

    def progress(self, id_: str) -> str | None:
        """Return the job's latest line of progress: the runs done, and the best so far."""
        return next(reversed(_PROGRESS.findall(self.logs(id_))), None)

    def follow(self, id_: str) -> Iterator[str]:
        """Yield the log in pieces, until the job has ended."""
        seen, ended = 0, False
        while not ended:
            ended, log = self.status(id_).status in ENDED, self.logs(id_)
            yield log[seen:]
            seen = len(log)
            time.sleep(0 if ended else _FOLLOW_SECONDS)

    def stop(self, id_: str) -> Job:
        """Stop a job, and wait until it has stored what it has."""
        self.status(id_)
        self._api.stop(id_)
        self._api.wait(id_, _STOP_SECONDS)
        return self.status(id_)

    def pull(self, id_: str, out: str | Path | None = None) -> Path:
        """Copy a job's folder to `out`, by default `runs/NAME`. An earlier copy is updated."""
        job = self.status(id_)
        out = Path(out or Path("runs", Path(job.out).name))
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            if s3_address(job.out):
                source = readable(job.out)
            else:
                source = Path(scratch, "out")
                self._download(job, Path(scratch, "out.zip"), source)
            if is_vacant(source):
                raise PrivtuneError(f"{id_}: has written nothing to {job.out} yet.")
            if not is_vacant(out) and _identity(out) != (_identity(source) or object()):
                raise InputError(f"{out}: already holds something else. Choose another --out.")
            with locked(out, "search"):
                shutil.copytree(
                    source, out, dirs_exist_ok=True, ignore=shutil.ignore_patterns(".*")
                )
        return out

    def _download(self, job: Job, file: Path, folder: Path) -> None:
        name = f"privtune-{uuid.uuid4().hex}.zip"
        there, node = self._api.ask(_PACK, job.out, name, seconds=3600)
        try:
            self._api.download(node, name, file)
        finally:
            self._api.submit(["rm", "-f", there], helper=True)
        with zipfile.ZipFile(file) as packed:
            packed.extractall(folder)


def _identity(folder: Path) -> object:
    """Return what tells one search, or one dataset, from another."""
    for name, key in (("search.json", "id"), ("manifest.json", "fingerprint")):
        with suppress(OSError, ValueError, LookupError, TypeError):
            return json.loads((folder / name).read_bytes())[key]
    return None


def _is_ours(found: dict[str, Any]) -> bool:
    return "privtune.out" in (found.get("metadata") or {})


def _job(found: dict[str, Any]) -> Job:
    name, out, mlflow = (found["metadata"][f"privtune.{key}"] for key in ("name", "out", "mlflow"))
    submitted = datetime.fromtimestamp(found["start_time"] / 1000, UTC)
    status, code = found["status"], found.get("driver_exit_code")
    return Job(found["submission_id"], status, name, out, mlflow, submitted, code)
