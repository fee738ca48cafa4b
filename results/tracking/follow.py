"""The process that `Tracker` starts, which copies a search folder to MLflow.

It logs the runs that the folder has, and then each run whose id arrives on standard input. When
the input ends, it prints its outcome as one line of JSON. It never imports torch, so that it is
quick to start and small.

    python -m privtune.results.tracking.follow FOLDER RUNS_PER_CONFIG REGISTERED_NAME
"""

import gc
import json
import os
import queue
import sys
import threading
from collections.abc import Iterator

from filelock import FileLock

from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.settings import plain_cause

_RETRY_SECONDS = 30
_GATHER_SECONDS = 1
_END_OF_INPUT = ""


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
                    mirror.flush()
                    for ids in _batches(new_ids, input_ended):
                        for record in folder.stored_records(ids):
                            mirror.add(record)
                        mirror.flush()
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
                input_ended.wait(_RETRY_SECONDS)


def _batches(new_ids: queue.SimpleQueue[str], input_ended: threading.Event) -> Iterator[list[str]]:
    """Yield the ids as they arrive, each with those that follow it within a moment."""
    while (first := new_ids.get()) != _END_OF_INPUT:
        input_ended.wait(_GATHER_SECONDS)
        ids = [first]
        while not new_ids.empty():
            ids.append(new_ids.get())
        if ids[-1] == _END_OF_INPUT:
            yield ids[:-1]
            return
        yield ids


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
