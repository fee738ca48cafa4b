"""The HTTP calls of the Ray Jobs API. Ray's own client would add seconds of imports."""

import hashlib
import json
import os
import secrets
import shlex
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import requests

from privtune.core.errors import InputError, PrivtuneError

ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
PYTHON = "python"
"""As a command's first word, it stands for the Python that runs the cluster's Ray."""

# That one need not be on the PATH, as after `.venv/bin/ray start`.
_FIND_PYTHON = (
    r"""py=$(tr '\0' '\n' </proc/$RAY_RAYLET_PID/cmdline """
    r"""| sed -n 's/^--python_worker_command=\([^ ]*\).*/\1/p'); exec "${py:-python}" -P"""
)
_MARK = "privtune-answer:"
_ANSWER = f"import json\ndef answer(value): print('\\n' + {_MARK!r} + json.dumps(value))\n"
_TIMEOUTS = (5, 120)


class JobsAPI:
    def __init__(self, address: str) -> None:
        self.address = (address if "://" in address else f"http://{address}").rstrip("/")
        try:
            parts = urlsplit(self.address)
            sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            sound = False
        if not sound or "@" in address:
            raise InputError("--address: give the Ray dashboard's, such as http://127.0.0.1:8265.")

    def get(self, path: str) -> Any:
        try:
            return self._call("GET", path).json()
        except requests.JSONDecodeError:
            raise PrivtuneError(f"{self.address}: not a Ray dashboard.") from None

    def job(self, id_: str) -> dict[str, Any]:
        return dict(self.get(_path(id_)))

    def logs(self, id_: str) -> str:
        return str(self.get(f"{_path(id_)}/logs")["logs"])

    def stop(self, id_: str) -> None:
        self._call("POST", f"{_path(id_)}/stop")

    def wait(self, id_: str, seconds: float) -> dict[str, Any]:
        deadline = time.monotonic() + seconds
        while (found := self.job(id_))["status"] not in ENDED:
            if time.monotonic() > deadline:
                raise PrivtuneError(f"{self.address}: job {id_} is still {found['status']}.")
            time.sleep(0.2)
        return found

    def submit(
        self,
        command: Sequence[str],
        *,
        helper: bool = False,
        package: bytes | None = None,
        variables: Mapping[str, str] | None = None,
        metadata: Mapping[str, str] | None = None,
    ) -> str:
        """Start a job and return its id. Whoever can list jobs sees all but `package`.

        Args:
            package: a zip archive, which becomes the job's current folder.
        """
        environment: dict[str, Any] = {"env_vars": variables} if variables else {}
        if package:
            name = f"_ray_pkg_{hashlib.sha256(package).hexdigest()[:32]}.zip"
            self._call("PUT", f"packages/gcs/{name}", data=package)
            environment["working_dir"] = f"gcs://{name}"
        first = _FIND_PYTHON if command[0] == PYTHON else shlex.quote(command[0])
        id_ = f"privtune-{'helper-' * helper}{secrets.token_hex(4)}"
        job = {"submission_id": id_, "entrypoint": f"{first} {shlex.join(command[1:])}"}
        self._call("POST", "jobs/", json=job | {"runtime_env": environment, "metadata": metadata})
        return id_

    def ask(self, code: str, *arguments: str, seconds: float = 120) -> tuple[Any, str]:
        """Run Python on the head. Return what it passes to `answer`, and the node's id."""
        id_ = self.submit([PYTHON, "-c", _ANSWER + code, *arguments], helper=True)
        found, lines = self.wait(id_, seconds), self.logs(id_).splitlines()
        with suppress(PrivtuneError):
            self._call("DELETE", _path(id_))
        for line in lines:
            if line.startswith(_MARK):
                return json.loads(line.removeprefix(_MARK)), found["driver_node_id"]
        cause = lines[-1] if lines else found["message"]
        raise PrivtuneError(f"{self.address}: the cluster's head cannot run Python: {cause}")

    def download(self, node: str, name: str, file: Path) -> None:
        """Fetch a file from a node's folder of logs."""
        query = {"node_id": node, "filename": name, "lines": -1}
        response = self._call("GET", "v0/logs/file", params=query, stream=True)
        with response, file.open("wb") as opened:
            opened.writelines(response.iter_content(2**20))

    def _call(self, method: str, path: str, **options: Any) -> requests.Response:
        headers = {"Authorization": f"Bearer {token}"} if (token := _token()) else {}
        url = f"{self.address}/api/{path}"
        try:
            response = requests.request(method, url, headers=headers, timeout=_TIMEOUTS, **options)
        except (requests.RequestException, UnicodeError):
            raise PrivtuneError(
                f"{self.address}: no Ray dashboard answers there. Its port is usually 8265."
            ) from None
        if response.status_code in (401, 403):
            cause = "refused this token" if token else "wants a token"
            raise InputError(f"{self.address}: {cause}. Set RAY_AUTH_TOKEN to the cluster's.")
        if response.status_code == 404 and path.startswith("jobs/") and path != "jobs/":
            raise InputError(f"{path.split('/')[1]}: no such job at {self.address}.")
        if not response.ok:
            cause = (response.text.strip() or response.reason).splitlines()[-1][:300]
            raise PrivtuneError(f"{self.address}: answered {response.status_code}: {cause}")
        return response


def _path(id_: str) -> str:
    return f"jobs/{quote(id_.strip(), safe='') or '-'}"


def _token() -> str:
    if token := os.environ.get("RAY_AUTH_TOKEN", "").strip():
        return token
    file = Path(os.environ.get("RAY_AUTH_TOKEN_PATH") or "~/.ray/auth_token").expanduser()
    return file.read_text(encoding="utf-8").strip() if file.is_file() else ""
