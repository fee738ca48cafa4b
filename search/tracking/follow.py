"""The process behind `Tracker`: it logs the folder, then each run named on standard input."""

import gc
import json
import os
import queue
import sys
import threading

from filelock import FileLock

from privtune.search.store.folder import SearchFolder
from privtune.search.tracking.settings import plain_cause

_RETRY_SECONDS = 30


def follow(folder: SearchFolder, runs_per_config: int, name: str) -> dict[str, str | None]:
    """Mirror until the input ends. After an outage it starts over, and once more at the end."""
    from privtune.search.tracking.mirror import Mirror

    ids: queue.SimpleQueue[str] = queue.SimpleQueue()
    ended = threading.Event()

    def read() -> None:
        for line in sys.stdin:
            ids.put(line.strip())
        ended.set()
        ids.put("")

    threading.Thread(target=read, daemon=True).start()
    # The process of a search that was killed may still be working off its backlog.
    with FileLock(folder.path / ".mlflow.lock"):
        while True:
            is_last = ended.is_set()
            try:
                mirror = Mirror(folder, runs_per_config)
                for record in folder.records():
                    mirror.add(record)
                for record in folder.records([] if is_last else iter(ids.get, "")):
                    mirror.add(record)
                return {"model_uri": mirror.finish(name), "experiment": mirror.experiment.name}
            except Exception as error:  # MLflow's stores share no base for their failures
                if is_last:
                    return {"error": plain_cause(error)}
                ended.wait(_RETRY_SECONDS)


if __name__ == "__main__":
    gc.set_threshold(100_000)
    print(json.dumps(follow(SearchFolder(sys.argv[1]), int(sys.argv[2]), sys.argv[3])), flush=True)
    os._exit(0)  # all is stored, and the search is waiting
