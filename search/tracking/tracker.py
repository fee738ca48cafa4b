"""Starting and feeding the process that copies a search to MLflow, which is in follow.py."""

import json
import queue
import subprocess
import sys
import threading
from contextlib import suppress
from typing import Self

from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.tracking.settings import is_tracking, mlflow_environment


class Tracker:
    """Mirrors a search folder into MLflow for the length of a block, and waits for it at the end.

    MLflow runs in a process of its own, so that neither its slow start nor an outage ever holds
    the training up. That process ends by itself if this one is killed.

    Args:
        runs_per_config: after how many runs a configuration's means are logged. With 0, they are
            logged at the end.
        register: the model's name in MLflow's registry, if it is to go there.

    Attributes:
        model_uri: the URI of the search's model, if it has one.
        experiment: the experiment's name, once the mirror is complete.
        error: why the mirror is not complete.
    """

    def __init__(self, folder: SearchFolder, runs_per_config: int, register: str | None) -> None:
        self._arguments = [str(folder.path.absolute()), str(runs_per_config), register or ""]
        self._new_ids: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.experiment: str | None = None
        self.model_uri: str | None = None
        self.error: str | None = None
        self._is_enabled = is_tracking()

    def __enter__(self) -> Self:
        if not self._is_enabled:
            return self
        self._process = subprocess.Popen(
            # -P keeps the user's own modules off the path.
            [sys.executable, "-P", "-m", "privtune.search.tracking.follow", *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=mlflow_environment(),
            # Ctrl-C must stop only the search, so that the runs that have ended are still logged.
            start_new_session=True,
        )
        # A thread sends the ids, because a write to a full pipe would block the search.
        threading.Thread(target=self._send_ids, daemon=True).start()
        return self

    def add(self, record: Record) -> None:
        """Say that the folder has a new record."""
        if self._is_enabled:
            self._new_ids.put(record.id)

    def __exit__(self, *_: object) -> None:
        if not self._is_enabled:
            return
        assert self._process.stdout is not None
        self._new_ids.put(None)
        try:
            output = self._process.stdout.read()
        except BaseException:
            self._process.kill()
            raise
        finally:
            self._process.wait()
            self._process.stdout.close()

        if self._process.returncode != 0:
            self.error = f"its process ended with status {self._process.returncode}"
            return
        # MLflow may print lines of its own before the outcome.
        outcome = json.loads(output.splitlines()[-1])
        self.experiment = outcome.get("experiment")
        self.model_uri = outcome.get("model_uri")
        self.error = outcome.get("error")

    def _send_ids(self) -> None:
        """Write each new id to the process, and close its input when None arrives."""
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            for record_id in iter(self._new_ids.get, None):
                pipe.write(f"{record_id}\n".encode())
                pipe.flush()
