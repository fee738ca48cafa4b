"""The search's end of the process that fills MLflow in."""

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
        runs_per_config: after how many runs a configuration's means are logged, or 0 for the end.
        register: a name in the model registry.

    Attributes:
        model_uri: of the search's model, if it has one.
        experiment: the experiment's name, once the mirror is complete.
        error: why it is not.
    """

    def __init__(self, folder: SearchFolder, runs_per_config: int, register: str | None) -> None:
        self._arguments = [str(folder.path.absolute()), str(runs_per_config), register or ""]
        self._ids: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self.experiment: str | None = None
        self.model_uri: str | None = None
        self.error: str | None = None
        self._is_on = is_tracking()

    def __enter__(self) -> Self:
        if not self._is_on:
            return self
        self._process = subprocess.Popen(
            # -P keeps the user's own modules off the path.
            [sys.executable, "-P", "-m", "privtune.search.tracking.follow", *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=mlflow_environment(),
            start_new_session=True,  # Ctrl-C is for the search; the mirror finishes its backlog
        )
        # Through a thread, because a write to a full pipe would block.
        self._feeder = threading.Thread(target=self._feed, daemon=True)
        self._feeder.start()
        return self

    def add(self, record: Record) -> None:
        """Say that the folder has a new record."""
        if self._is_on:
            self._ids.put(record.id)

    def __exit__(self, *_: object) -> None:
        if not self._is_on:
            return
        assert self._process.stdout is not None
        self._ids.put(None)
        try:
            last_line = self._process.stdout.read().splitlines()[-1:]
        except BaseException:
            self._process.kill()
            raise
        finally:
            self._process.wait()
            self._process.stdout.close()
        if self._process.returncode == 0:
            outcome = json.loads(last_line[0])
            self.experiment, self.error = outcome.get("experiment"), outcome.get("error")
            self.model_uri = outcome.get("model_uri")
        else:
            self.error = f"its process ended with status {self._process.returncode}"

    def _feed(self) -> None:
        assert self._process.stdin is not None
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            for id_ in iter(self._ids.get, None):
                pipe.write(f"{id_}\n".encode())
                pipe.flush()
