"""A cluster's dashboard, reached through Ray's `JobSubmissionClient`, with plain errors."""

import json
import logging
import os
import secrets
import shlex
import shutil
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, urlsplit

import requests

from privtune.cluster import head
from privtune.cluster.ray_internals import RAY_PYTHON, job_client
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import MIB

if TYPE_CHECKING:
    from ray.job_submission import JobDetails, JobSubmissionClient

ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
_CONNECT_SECONDS = 5
_READ_SECONDS = 120
_POLL_SECONDS = 0.2
_HEAD_PACKAGE = "privtune_head"
"""The package in which the head receives its copy of head.py."""


def new_job_id(prefix: str = "privtune") -> str:
    return f"{prefix}-{secrets.token_hex(4)}"


class Dashboard:
    """The dashboard at `address`. Nothing is contacted until a method is called."""

    def __init__(self, address: str) -> None:
        with_scheme = address if "://" in address else f"http://{address}"
        self.address = with_scheme.rstrip("/")
        if not _is_dashboard_address(self.address):
            raise InputError("--address: give the Ray dashboard's, such as http://127.0.0.1:8265.")

    def jobs(self) -> "list[JobDetails]":
        with self._plain_errors():
            return list(self._client.list_jobs())

    def job(self, id_: str) -> "JobDetails":
        with self._plain_errors(id_):
            details: JobDetails = self._client.get_job_info(_escaped(id_))
        return details

    def logs(self, id_: str) -> str:
        with self._plain_errors(id_):
            return str(self._client.get_job_logs(_escaped(id_)))

    def stop(self, id_: str) -> None:
        with self._plain_errors(id_):
            self._client.stop_job(_escaped(id_))

    def wait(self, id_: str, seconds: float) -> "JobDetails":
        """Return the job once it has ended, or raise an error after `seconds`."""
        deadline = time.monotonic() + seconds
        while True:
            job = self.job(id_)
            if job.status in ENDED:
                return job
            if time.monotonic() > deadline:
                raise PrivtuneError(f"{self.address}: job {id_} is still {job.status}.")
            time.sleep(_POLL_SECONDS)

    def submit(
        self,
        id_: str,
        shell_command: str,
        runtime_env: Mapping[str, Any] | None = None,
        metadata: dict[str, str] | None = None,
    ) -> None:
        """Start a job. Whoever can list the cluster's jobs sees each of these arguments."""
        with self._plain_errors(), _without_notices():
            self._client.submit_job(
                submission_id=id_,
                entrypoint=shell_command,
                runtime_env=dict(runtime_env or {}),
                metadata=metadata,
            )

    def call_head(self, command: str, *arguments: str, seconds: float = 120) -> tuple[Any, str]:
        """Run a command of head.py on the head. Return its answer and the id of the head's node."""
        id_ = new_job_id("privtune-helper")
        # PYTHONSAFEPATH does what `-P` does, but a Python before 3.11 does not fail on it.
        words = shlex.join(["-m", f"{_HEAD_PACKAGE}.head", command, *arguments])
        shell_command = f"PYTHONSAFEPATH=1 exec {RAY_PYTHON} {words}"
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            package = Path(scratch, _HEAD_PACKAGE)
            package.mkdir()
            shutil.copyfile(head.__file__, package / "head.py")
            self.submit(id_, shell_command, {"py_modules": [str(package)]})

        job = self.wait(id_, seconds)
        lines = self.logs(id_).splitlines()
        # A helper job that stays in the cluster's list does no harm.
        with suppress(PrivtuneError), self._plain_errors(id_):
            self._client.delete_job(id_)

        for line in lines:
            if line.startswith(head.ANSWER_PREFIX):
                return json.loads(line.removeprefix(head.ANSWER_PREFIX)), str(job.driver_node_id)
        cause = lines[-1] if lines else job.message
        raise PrivtuneError(f"{self.address}: the cluster's head cannot run Python: {cause}")

    def has_file(self, node_id: str, name: str) -> bool:
        """Return whether a node's log folder holds a file."""
        with self._plain_errors():
            listing = self._get("logs", node_id=node_id, glob=name).json()
        return any(name in names for names in listing["data"]["result"].values())

    def read_file(self, node_id: str, name: str) -> Iterator[bytes]:
        """Yield the content of a file in a node's log folder, in pieces."""
        with (
            self._plain_errors(),
            self._get("logs/file", node_id=node_id, filename=name, lines=-1) as response,
        ):
            yield from response.iter_content(MIB)

    def _get(self, path: str, **query: str | int) -> requests.Response:
        # These requests are our own because `JobSubmissionClient` cannot fetch files, and the
        # log functions of `ray.util.state` take no token but the one that Ray has cached.
        response = requests.get(
            f"{self.address}/api/v0/{path}",
            params=query,
            headers={"Authorization": _authorization()},
            timeout=(_CONNECT_SECONDS, _READ_SECONDS),
            stream=True,
        )
        response.raise_for_status()
        return response

    @cached_property
    def _client(self) -> "JobSubmissionClient":
        with self._plain_errors():
            try:
                return job_client(
                    self.address,
                    _authorization(),
                    timeout=(_CONNECT_SECONDS, _READ_SECONDS),
                    hooks={"response": _raise_for_status},
                )
            except (KeyError, TypeError):  # The server's JSON names no version of Ray.
                raise PrivtuneError(f"{self.address}: not a Ray dashboard.") from None

    @contextmanager
    def _plain_errors(self, job_id: str | None = None) -> Iterator[None]:
        """Turn a failed request into one message that names the address and the remedy."""
        try:
            yield
        except requests.HTTPError as error:
            raise self._refusal(error.response, job_id) from None
        except requests.JSONDecodeError:
            raise PrivtuneError(f"{self.address}: not a Ray dashboard.") from None
        except (requests.RequestException, ConnectionError, UnicodeError):
            raise PrivtuneError(
                f"{self.address}: no Ray dashboard answers there. Its port is usually 8265."
            ) from None

    def _refusal(self, response: requests.Response, job_id: str | None) -> PrivtuneError:
        if response.status_code in (401, 403):
            cause = "refused this token" if _authorization() else "wants a token"
            return InputError(f"{self.address}: {cause}. Set RAY_AUTH_TOKEN to the cluster's.")
        if response.status_code == 404 and job_id is not None:
            return InputError(f"{_escaped(job_id)}: no such job at {self.address}.")

        explanation = response.text.strip() or response.reason
        last_line = explanation.splitlines()[-1][:300]
        return PrivtuneError(f"{self.address}: answered {response.status_code}: {last_line}")


def _is_dashboard_address(address: str) -> bool:
    try:
        parts = urlsplit(address)
        has_host = bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
    # A password in the address would be repeated in every message.
    return parts.scheme in ("http", "https") and has_host and "@" not in address


def _escaped(job_id: str) -> str:
    """Return the id as one segment of a URL. Ray's client puts it into the URL as it is."""
    return quote(job_id.strip(), safe="") or "-"


def _raise_for_status(response: requests.Response, **_: object) -> None:
    """Raise an error that keeps the status code, which Ray's own errors hold only as text."""
    # The client asks whether the cluster has an archive before it uploads one.
    is_new_archive = response.status_code == 404 and "/api/packages/" in response.url
    if not is_new_archive:
        response.raise_for_status()


def _authorization() -> str | None:
    """Return the HTTP header with the token, from the places where Ray looks for one.

    Ray's own lookup depends on `RAY_AUTH_MODE`, and keeps its first result for the process's life.
    """
    token = os.environ.get("RAY_AUTH_TOKEN", "").strip()
    if not token:
        file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
        token = file.read_text(encoding="utf-8").strip() if file.is_file() else ""
    return f"Bearer {token}" if token else None


@contextmanager
def _without_notices() -> Iterator[None]:
    """Keep Ray's lines about each upload off the terminal."""
    before = logging.root.manager.disable
    logging.disable(max(before, logging.INFO))
    try:
        yield
    finally:
        logging.disable(before)
