"""The process behind `Tracker`: it logs the folder, then each run named on standard input."""

import json
import re
import sys

from filelock import FileLock

from privtune.search.folder import SearchFolder
from privtune.search.tracking.mirror import Mirror


def follow(folder: SearchFolder, runs_per_config: int, name: str) -> dict[str, str | None]:
    # The process of a search that was killed may still be working off its backlog.
    with FileLock(folder.path / ".mlflow.lock"):
        mirror = Mirror(folder, runs_per_config)
        for record in folder.records():
            mirror.add(record)
        for line in sys.stdin:
            for record in folder.records([line.strip()]):
                mirror.add(record)
        model_uri = mirror.finish(name)
    return {"experiment": mirror.experiment.name, "model_uri": model_uri}


if __name__ == "__main__":
    try:
        outcome = follow(SearchFolder(sys.argv[1]), int(sys.argv[2]), sys.argv[3])
    except Exception as error:
        cause = (str(error).strip() or repr(error)).splitlines()[0]
        outcome = {"error": re.sub(r"://[^/\s]*@", "://", cause)[:300]}  # without any password
    print(json.dumps(outcome))
