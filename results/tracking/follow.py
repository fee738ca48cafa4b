"""The process that `Tracker` starts, which copies a search folder to MLflow.

It logs the runs that the folder has, and then each run whose id arrives on standard input. A line
of JSON there is a `LiveSearch`. When the input ends, it prints its outcome as one line of JSON. It
never imports torch, so that it is quick to start and small.

    python -m privtune.results.tracking.follow FOLDER RUNS_PER_CONFIG REGISTERED_NAME
"""

import gc
import json
import os
import queue
import sys
import threading
import time
from collections.abc import Iterator

from filelock import FileLock
from pydantic import TypeAdapter

from privtune.results.store.folder import SearchFolder
from privtune.results.store.live import LiveSearch
from privtune.results.tracking.settings import plain_cause

_RETRY_SECONDS = 30
_GATHER_SECONDS = 1
_PAUSE_FACTOR = 10
"""Showing the runs in training is followed by a pause of this many times its length."""
_LIVE_SEARCH = TypeAdapter(LiveSearch)


class _Input:
    """Reads standard input in a thread. Of the search's states it keeps only the latest."""

    def __init__(self) -> None:
        self.ended = threading.Event()
        self._new_ids: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._live = ""
        threading.Thread(target=self._read, daemon=True).start()

    def batches(self) -> Iterator[list[str]]:
        """Yield the ids that have arrived, about once a second, until the input ends."""
        while True:
            has_ended = self.ended.is_set()
            yield [self._new_ids.get() for _ in range(self._new_ids.qsize())]
            if has_ended:
                return
            self.ended.wait(_GATHER_SECONDS)

    def take_live(self) -> LiveSearch | None:
        """Return the search's latest state, if that is new and the search goes on."""
        line, self._live = self._live, ""
        if not line or self.ended.is_set():
            return None
        return _LIVE_SEARCH.validate_python(json.loads(line))

    def _read(self) -> None:
        for line in sys.stdin:
            if line.startswith("{"):
                self._live = line
            else:
                self._new_ids.put(line.strip())
        self.ended.set()


def follow(
    folder: SearchFolder, runs_per_config: int, registered_name: str
) -> dict[str, str | None]:
    """Mirror the folder until the input ends.

    After a failure it waits and starts over. Once the input has ended, it tries one last time.

    Returns:
        The `experiment`, the `model_uri` or why it is `kept_back`, and any `notice`. After a
        failure, only the `error`.
    """
    # MLflow is imported here, so that the import runs under the settings that `main` makes.
    from privtune.results.tracking.mirror import Mirror

    news = _Input()

    # The process of an earlier search that was killed may still be logging this folder.
    with FileLock(folder.path / ".mlflow.lock"):
        while True:
            is_last_attempt = news.ended.is_set()
            try:
                mirror = Mirror(folder, runs_per_config)
                for record in folder.all_records():
                    mirror.add(record)
                if not is_last_attempt:
                    show_at = time.monotonic()
                    for ids in news.batches():
                        for record in folder.stored_records(ids):
                            mirror.add(record)
                        mirror.flush()
                        if (began := time.monotonic()) >= show_at and (live := news.take_live()):
                            mirror.show(live)
                            show_at = began + _PAUSE_FACTOR * (time.monotonic() - began)
                model_uri = mirror.finish(registered_name)
                return {
                    "experiment": mirror.experiment.name,
                    "model_uri": model_uri,
                    "kept_back": mirror.kept_back,
                    "notice": mirror.notice,
                }
            except Exception as error:  # The failures of MLflow's stores have no common base.
                if is_last_attempt:
                    return {"error": plain_cause(error)}
                news.ended.wait(_RETRY_SECONDS)


def main() -> None:
    # Importing MLflow makes many objects and little garbage, so collecting often only costs time.
    gc.set_threshold(100_000)

    folder, runs_per_config, registered_name = sys.argv[1:]
    outcome = follow(SearchFolder(folder), int(runs_per_config), registered_name)
    print(json.dumps(outcome), flush=True)

    # Everything is stored and the search is waiting, so Python's slow shutdown is skipped.
    os._exit(0)


if __name__ == "__main__":
    main()
