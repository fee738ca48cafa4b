"""Starting and feeding the process that copies a search to MLflow, which is in follow.py."""

import json
import logging
import queue
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Self

from privtune.results.store.folder import SearchFolder
from privtune.results.store.live import LiveSearch
from privtune.results.store.records import Record
from privtune.results.tracking.settings import experiment_name, is_tracking, mlflow_environment

_RESTART_SECONDS = 5
"""The least time from one start of the process to the next, while the search goes on."""
_RESTARTS_AT_THE_END = 2
_LIVE_EVERY_SECONDS = 2

_log = logging.getLogger("privtune")


class Tracker:
    """Mirrors a search folder into MLflow for the length of a block, and waits for it at the end.

    MLflow runs in a process of its own, so that neither its slow start nor an outage ever holds
    the training up. That process ends by itself if this one is killed. If it is the one that is
    killed, as when memory runs out, it is started again and finds its place by the folder.

    Args:
        runs_per_config: after how many runs all of a configuration's means are logged. With 0,
            only those of the ranking are logged before the end.
        register: the model's name in MLflow's registry, if it is to go there.

    Attributes:
        live: returns the running search's state. It is called every few seconds, in a thread.
        model_uri: the URI of the search's model, if it has one.
        kept_back: the private content for which the model was not sent, if any.
        experiment: the experiment's name, once the mirror is complete.
        error: why the mirror is not complete.
    """

    def __init__(self, folder: SearchFolder, runs_per_config: int, register: str | None) -> None:
        self._arguments = [str(folder.path.absolute()), str(runs_per_config), register or ""]
        self._new_ids: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._search_ended = threading.Event()
        self._lock = threading.Lock()
        self._is_abandoned = False
        self.live: Callable[[], LiveSearch | None] = lambda: None
        self.experiment: str | None = None
        self.model_uri: str | None = None
        self.kept_back: str | None = None
        self.error: str | None = None
        self._is_enabled = is_tracking()
        if self._is_enabled:
            experiment_name()  # A name that cannot work is refused before anything is trained.

    def __enter__(self) -> Self:
        if self._is_enabled:
            self._environment = mlflow_environment()
            self._start_process()
            self._watcher = threading.Thread(target=self._watch, daemon=True)
            self._watcher.start()
        return self

    def add(self, record: Record) -> None:
        """Say that the folder has a new record."""
        if self._is_enabled:
            self._new_ids.put(record.id)

    def __exit__(self, *_: object) -> None:
        if not self._is_enabled:
            return
        with self._lock:
            self._search_ended.set()
            self._new_ids.put(None)
        try:
            self._watcher.join()
        except BaseException:
            with self._lock:
                self._is_abandoned = True
                self._process.kill()
            self._process.wait()
            raise

        if self._process.returncode != 0:
            self.error = f"its process ended with status {self._process.returncode}"
            return
        # MLflow may print lines of its own before the outcome.
        outcome = json.loads(self._output.splitlines()[-1])
        self.experiment = outcome.get("experiment")
        self.model_uri = outcome.get("model_uri")
        self.kept_back = outcome.get("kept_back")
        self.error = outcome.get("error")
        if notice := outcome.get("notice"):
            _log.info("%s", notice)

    def _start_process(self) -> None:
        # A new process begins with all that the folder has, so it needs only the ids from now on.
        self._new_ids.put(None)
        self._new_ids = queue.SimpleQueue()
        if self._search_ended.is_set():
            self._new_ids.put(None)

        self._started_at = time.monotonic()
        self._process = subprocess.Popen(
            # -P keeps the user's own modules off the path.
            [sys.executable, "-P", "-m", "privtune.results.tracking.follow", *self._arguments],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=self._environment,
            # Ctrl-C must stop only the search, so that the runs that have ended are still logged.
            start_new_session=True,
        )
        # A thread sends the ids, because a write to a full pipe would block the search.
        arguments = [self._new_ids, self._process.stdin]
        threading.Thread(target=self._send, args=arguments, daemon=True).start()

    def _watch(self) -> None:
        """Read the process's output to its end, and replace a process that a signal has killed."""
        restarts_left = _RESTARTS_AT_THE_END
        while True:
            assert self._process.stdout is not None
            with self._process.stdout as pipe:
                self._output = pipe.read()
            if self._process.wait() >= 0:
                return

            lifetime = time.monotonic() - self._started_at
            if self._search_ended.wait(max(0, _RESTART_SECONDS - lifetime)):
                restarts_left -= 1
            with self._lock:
                if self._is_abandoned or restarts_left < 0:
                    return
                self._start_process()

    def _send(self, new_ids: queue.SimpleQueue[str | None], pipe: IO[bytes]) -> None:
        """Write each new id and the search's state to a process, until None closes its input."""
        due_at = time.monotonic()
        with suppress(BrokenPipeError), pipe:
            while True:
                with suppress(queue.Empty):
                    record_id = new_ids.get(timeout=max(0, due_at - time.monotonic()))
                    if record_id is None:
                        return
                    pipe.write(f"{record_id}\n".encode())

                if time.monotonic() >= due_at:
                    if live := self.live():
                        pipe.write(json.dumps(live, default=vars).encode() + b"\n")
                    due_at = time.monotonic() + _LIVE_EVERY_SECONDS
                pipe.flush()
