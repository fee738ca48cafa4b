"""The MLflow UI on loopback."""

import http.client
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from privtune.core.errors import InputError, PrivtuneError
from privtune.search.tracking.settings import mlflow_environment, sqlite_file, tracking_uri
from privtune.search.tracking.views import SEARCH_TAG, view_path

_HOST = "127.0.0.1"
_START_SECONDS = 120


@dataclass(frozen=True)
class ServedUI:
    address: str
    latest: str | None
    """The name of the newest search's experiment."""
    links: dict[str, str]
    """The addresses of its `ranking` and its `chart`."""


@contextmanager
def serve_ui(port: int | None = None) -> Iterator[ServedUI]:
    """Serve the MLflow store on loopback for the length of the block.

    Args:
        port: by default 5000, or any free one if that is taken.
    """
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        raise InputError("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
    if (file := sqlite_file(uri)) and not file.exists():
        raise InputError(
            f"{file}: no MLflow store. Run this in the folder where the search was run, "
            "or set MLFLOW_TRACKING_URI."
        )
    port = _free_port(port)
    command = ["mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", *command, "--no-serve-artifacts"],
            # The safe path keeps the user's own modules away from MLflow's processes.
            env=mlflow_environment() | {"MLFLOW_BACKEND_STORE_URI": uri, "PYTHONSAFEPATH": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            deadline = time.monotonic() + _START_SECONDS
            while (latest := _latest_search(port)) is None:
                if server.poll() is not None or time.monotonic() > deadline:
                    log.seek(0)
                    cause = "".join(log.readlines()[-1:]).strip()
                    raise PrivtuneError(f"The MLflow UI did not start. {cause}")
                time.sleep(0.2)
            address = f"http://{_HOST}:{port}"
            links = {
                view: address + view_path(experiment["experiment_id"], view)
                for experiment in latest
                for view in ("ranking", "chart")
            }
            yield ServedUI(address, latest[0]["name"] if latest else None, links)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _free_port(wanted: int | None) -> int:
    for port in (5000, 0) if wanted is None else (wanted,):
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"--port {wanted}: in use, or not allowed. Choose another.")


def _latest_search(port: int) -> list[dict[str, Any]] | None:
    """Return the newest experiment of ours in a list, or None while the server does not answer."""
    query = {"max_results": 1, "filter": f"tags.`{SEARCH_TAG}` LIKE '%'"}
    with suppress(OSError), closing(http.client.HTTPConnection(_HOST, port, timeout=30)) as client:
        client.request("GET", f"/api/2.0/mlflow/experiments/search?{urlencode(query)}")
        if (response := client.getresponse()).status == 200:
            return list(json.load(response).get("experiments", []))
    return None
