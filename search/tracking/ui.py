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
from typing import IO, Any
from urllib.parse import urlencode

from privtune.core.errors import InputError, PrivtuneError
from privtune.search.tracking.saved_views import view_path
from privtune.search.tracking.settings import (
    experiment_name,
    mlflow_environment,
    sqlite_file,
    tracking_uri,
)
from privtune.search.tracking.tags import NAMED_TAG, SEARCH_TAG, searches_in

_HOST = "127.0.0.1"
_DEFAULT_PORT = 5000
_ANY_PORT = 0
_START_SECONDS = 120
_MAX_NAMED_EXPERIMENTS = 1000


@dataclass(frozen=True)
class ServedUI:
    address: str
    latest: str | None
    """The name of the newest search's experiment."""
    links: dict[str, str]
    """The addresses of that search's saved views `ranking` and `chart`."""


@contextmanager
def serve_ui(port: int | None = None) -> Iterator[ServedUI]:
    """Serve the MLflow store on loopback for the length of the block.

    Args:
        port: by default 5000, or any free one if that is taken.
    """
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        raise InputError("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
    database = sqlite_file(uri)
    if database and not database.exists():
        raise InputError(
            f"{database}: no MLflow store. Run this in the folder where the search was run, "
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
            yield _describe(port, _wait_for_server(server, port, log))
        finally:
            # The server starts processes of its own, which are in its process group.
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _free_port(wanted: int | None) -> int:
    candidates = [_DEFAULT_PORT, _ANY_PORT] if wanted is None else [wanted]
    for port in candidates:
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"--port {wanted}: in use, or not allowed. Choose another.")


def _wait_for_server(
    server: subprocess.Popen[bytes], port: int, log: IO[str]
) -> list[dict[str, Any]]:
    """Wait until the server answers, and return the experiments that may hold the newest search."""
    deadline = time.monotonic() + _START_SECONDS
    while True:
        own = _ask_for_experiments(port, SEARCH_TAG, limit=1)
        named = _ask_for_experiments(port, NAMED_TAG, limit=_MAX_NAMED_EXPERIMENTS)
        if own is not None and named is not None:
            return own + named

        if server.poll() is not None or time.monotonic() > deadline:
            log.seek(0)
            lines = log.readlines()
            cause = lines[-1].strip() if lines else ""
            raise PrivtuneError(f"The MLflow UI did not start. {cause}")
        time.sleep(0.2)


def _ask_for_experiments(port: int, tag: str, limit: int) -> list[dict[str, Any]] | None:
    """Return the newest experiments that have a tag, or None if the server does not answer yet."""
    query = {"max_results": limit, "filter": f"tags.`{tag}` LIKE '%'"}
    with suppress(OSError), closing(http.client.HTTPConnection(_HOST, port, timeout=30)) as client:
        client.request("GET", f"/api/2.0/mlflow/experiments/search?{urlencode(query)}")
        response = client.getresponse()
        if response.status == http.HTTPStatus.OK:
            return list(json.load(response).get("experiments", []))
    return None


def _describe(port: int, experiments: list[dict[str, Any]]) -> ServedUI:
    """Link to the newest search, in the experiment that the user has named if that has any."""
    address = f"http://{_HOST}:{port}"
    wanted = [experiment for experiment in experiments if experiment["name"] == experiment_name()]

    newest = ServedUI(address, None, {})
    newest_time = -1
    for experiment in wanted or experiments:
        tags = {tag["key"]: tag["value"] for tag in experiment["tags"]}
        created_at = int(experiment.get("creation_time", 0))
        for search_id, came_at in searches_in(tags, created_at).items():
            if came_at <= newest_time:
                continue
            is_own = tags.get(SEARCH_TAG) == search_id
            links = {
                view: address + view_path(experiment["experiment_id"], view, search_id, is_own)
                for view in ("ranking", "chart")
            }
            newest = ServedUI(address, experiment["name"], links)
            newest_time = came_at
    return newest
