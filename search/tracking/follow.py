"""The process that `Tracker` starts, which copies a search folder to MLflow.

It logs the runs that the folder has, and then each run whose id arrives on standard input. When
the input ends, it prints its outcome as one line of JSON. It never imports torch, so that it is
quick to start and small.

    python -m privtune.search.tracking.follow FOLDER RUNS_PER_CONFIG REGISTERED_NAME
"""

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
_END_OF_INPUT = ""


def follow(
    folder: SearchFolder, runs_per_config: int, registered_name: str
) -> dict[str, str | None]:
    """Mirror the folder until the input ends.

    After a failure it waits and starts over. Once the input has ended, it tries one last time.

    Returns:
        The `experiment` and the `model_uri`, or else the `error`.
    """
    # MLflow is imported here, so that the import runs under the settings that `main` makes.
    from privtune.search.tracking.mirror import Mirror

    new_ids: queue.SimpleQueue[str] = queue.SimpleQueue()
    input_ended = threading.Event()

    def read_input() -> None:
        for line in sys.stdin:
            new_ids.put(line.strip())
        input_ended.set()
        new_ids.put(_END_OF_INPUT)

    threading.Thread(target=read_input, daemon=True).start()

    # The process of an earlier search that was killed may still be logging this folder.
    with FileLock(folder.path / ".mlflow.lock"):
        while True:
            is_last_attempt = input_ended.is_set()
            try:
                mirror = Mirror(folder, runs_per_config)
                for record in folder.all_records():
                    mirror.add(record)
                if not is_last_attempt:
                    for record in folder.stored_records(iter(new_ids.get, _END_OF_INPUT)):
                        mirror.add(record)
                model_uri = mirror.finish(registered_name)
                return {"model_uri": model_uri, "experiment": mirror.experiment.name}
            except Exception as error:  # The failures of MLflow's stores have no common base.
                if is_last_attempt:
                    return {"error": plain_cause(error)}
                input_ended.wait(_RETRY_SECONDS)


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
