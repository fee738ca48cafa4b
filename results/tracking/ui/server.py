"""The MLflow UI on loopback."""

import http.client
import json
import logging
import os
import signal
import socket
import sqlite3
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any
from urllib.parse import urlencode

from privtune.core.errors import InputError, PrivtuneError
from privtune.core.sqlite_uri import sqlite_file, sqlite_uri
from privtune.core.storage import readable, shown
from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.local_store import follow_move, has_search
from privtune.results.tracking.settings import (
    DEFAULT_DATABASE,
    experiment_name,
    is_tracking,
    mlflow_environment,
    plain_cause,
    tracking_uri,
)
from privtune.results.tracking.tags import NAMED_TAG, SEARCH_TAG
from privtune.results.tracking.ui.links import SearchLinks, searches_by_last_use

_HOST = "127.0.0.1"
_DEFAULT_PORT = 5000
_ANY_PORT = 0
_START_SECONDS = 120
_MAX_EXPERIMENTS = 10_000

_log = logging.getLogger("privtune")


@dataclass(frozen=True)
class ServedUI:
    address: str
    latest: str | None
    """The name of the experiment of the search that was asked for, or else that ran last."""
    links: dict[str, str]
    """The addresses of that search's `ranking`, `chart`, `training` and, if any, `report`."""
    others: list[SearchLinks] = field(default_factory=list)
    """The store's other searches, the last to run first."""


@contextmanager
def serve_ui(port: int | None = None, out: str | Path | None = None) -> Iterator[ServedUI]:
    """Serve the MLflow store on loopback for the length of the block.

    Args:
        port: by default 5000, or any free one if that is taken.
        out: the folder of the search to link to. By default, that is the one that ran last.
    """
    search_id = None if out is None else SearchFolder(readable(out)).manifest().id
    uri = _store_to_serve(out, search_id)

    port = _free_port(port)
    command = ["mlflow", "server", "--host", _HOST, "--port", str(port), "--workers", "1"]
    with tempfile.TemporaryFile("w+") as log:
        server = subprocess.Popen(
            [sys.executable, "-m", *command, "--no-serve-artifacts", "--app-name", "privtune"],
            # The safe path keeps the user's own modules away from MLflow's processes.
            env=mlflow_environment() | {"MLFLOW_BACKEND_STORE_URI": uri, "PYTHONSAFEPATH": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
        try:
            yield _describe(port, _wait_for_server(server, port, log), out, search_id)
        finally:
            # The server starts processes of its own, which are in its process group.
            with suppress(ProcessLookupError):
                os.killpg(server.pid, signal.SIGTERM)
            server.wait()


def _store_to_serve(out: str | Path | None, search_id: str | None) -> str:
    uri = tracking_uri()
    if uri.startswith(("http://", "https://")):
        raise InputError("MLFLOW_TRACKING_URI names a server. Open that address in a browser.")
    if not is_tracking():
        raise InputError("MLFLOW_TRACKING_URI is none, so there is no store to show. Unset it.")
    database = sqlite_file(uri)
    if database is None:
        return uri

    if out is not None and search_id is not None:
        # The search may have been run from another folder than this one.
        candidates = [database]
        if not os.environ.get("MLFLOW_TRACKING_URI"):
            candidates += [folder / DEFAULT_DATABASE for folder in Path(out).resolve().parents]
        database = next((file for file in candidates if has_search(file, search_id)), None)
        if database is None:
            raise _not_logged(out)
        uri = uri if database == candidates[0] else sqlite_uri(database)
    elif not database.exists():
        raise InputError(
            f"{database}: no MLflow store. Run this in the folder where the search was run, "
            "or set MLFLOW_TRACKING_URI."
        )

    try:
        follow_move(database)
    except sqlite3.Error as error:
        _log.warning("%s: if it was moved, the UI lacks reports and models: %s.", database, error)
    return uri


def _free_port(wanted: int | None) -> int:
    candidates = [_DEFAULT_PORT, _ANY_PORT] if wanted is None else [wanted]
    for port in candidates:
        with suppress(OSError, OverflowError), socket.create_server((_HOST, port)) as probe:
            return int(probe.getsockname()[1])
    raise InputError(f"--port {wanted}: in use, or not allowed. Choose another.")


def _wait_for_server(
    server: subprocess.Popen[bytes], port: int, log: IO[str]
) -> list[dict[str, Any]]:
    """Wait until the server answers, and return the experiments that hold searches."""
    deadline = time.monotonic() + _START_SECONDS
    while True:
        own = _ask_for_experiments(port, SEARCH_TAG)
        named = _ask_for_experiments(port, NAMED_TAG)
        if own is not None and named is not None:
            return own + named

        if server.poll() is not None or time.monotonic() > deadline:
            log.seek(0)
            lines = log.readlines()
            cause = lines[-1].strip() if lines else ""
            raise PrivtuneError(f"The MLflow UI did not start. {cause}")
        time.sleep(0.2)


def _ask_for_experiments(port: int, tag: str) -> list[dict[str, Any]] | None:
    """Return the newest experiments that have a tag, or None if the server does not answer yet."""
    query = {"max_results": _MAX_EXPERIMENTS, "filter": f"tags.`{tag}` LIKE '%'"}
    with suppress(OSError), closing(http.client.HTTPConnection(_HOST, port, timeout=30)) as client:
        client.request("GET", f"/api/2.0/mlflow/experiments/search?{urlencode(query)}")
        response = client.getresponse()
        if response.status == http.HTTPStatus.OK:
            return list(json.load(response).get("experiments", []))
    return None


def _describe(
    port: int, experiments: list[dict[str, Any]], out: str | Path | None, search_id: str | None
) -> ServedUI:
    """Link to the search that was asked for, else to the latest in the named experiment."""
    address = f"http://{_HOST}:{port}"
    searches = searches_by_last_use(address, experiments)
    wanted = [search for search in searches if search_id in (None, search.id)]
    if out is not None and not wanted:
        raise _not_logged(out)
    if not wanted:
        return ServedUI(address, None, {}, [])

    first = next((search for search in wanted if search.experiment == experiment_name()), wanted[0])
    others = [search for search in searches if search is not first]
    return ServedUI(address, first.experiment, first.links, others)


def _not_logged(out: str | Path) -> InputError:
    return InputError(
        f"{shown(out)}: this search is not in MLflow's store, {plain_cause(tracking_uri())}. "
        f"`privtune report {shown(out)}` puts it there."
    )
