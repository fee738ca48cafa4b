"""What surrounds the training: start-up, tracking and the report, and a second worker.

    unshare --net sh -c 'ip link set lo up && .venv/bin/python benchmarks/overheads.py'

The sides take turns, each in a new process, and the medians count. The kernels are compiled, and
the MLflow store is there, as after any earlier search.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

from common import hardware, measure, record, require_loopback

from privtune.results.store.folder import SearchFolder

PRIVTUNE = [Path(sys.executable).with_name("privtune")]
GRID = ["reproduce", "mlp-grid", "--data", "demo", "--out", "out"]
TINY = [*GRID, "--seeds=1", "--set=depth=1", "--set=width=4", "--set=max_epochs=1"]
BARE = (
    "import torch, ray; ray.init('local');"
    "ray.get(ray.remote(lambda: __import__('torch') and 1).remote())"
)
# The report has no switch.
UNREPORTED = [
    sys.executable,
    "-c",
    "import sys, types\n"
    "page = types.SimpleNamespace(write_report=lambda *_: None)\n"
    "sys.modules['privtune.results.report.page'] = page\n"
    "from privtune.cli.app import main; main()",
]


def timed(command, uri):
    """Return the seconds of the command, and those from its first pack to its last run."""
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = measure(command, Path(scratch), MLFLOW_TRACKING_URI=uri)
        records = list(SearchFolder(Path(scratch, "out")).records())
    first = min((record.started_at for record in records), default=0)
    return seconds, max((record.finished_at for record in records), default=0) - first


def medians(sides, repeats):
    rounds = [[timed(*side) for side in sides.values()] for _ in range(repeats)]
    found = []
    for name, times in zip(sides, zip(*rounds, strict=True), strict=True):
        found.append([statistics.median(part) for part in zip(*times, strict=True)])
        print(f"{name:40}{found[-1][0]:6.1f} s, training {found[-1][1]:5.1f} s", flush=True)
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["start", "grid"])
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    require_loopback(parser)
    print(f"demo (synthetic); {hardware()}")
    with tempfile.TemporaryDirectory() as scratch:
        store = f"sqlite:///{scratch}/mlflow.db"
        timed(PRIVTUNE + TINY, store)
        if "start" in args.parts:
            sides = {
                "bare script": ([sys.executable, "-c", BARE], "none"),
                "one tiny run": (PRIVTUNE + TINY, store),
                "the same without MLflow": (PRIVTUNE + TINY, "none"),
            }
            (bare, _), (tiny, _), _ = medians(sides, args.repeats)
            against = "importing torch, starting Ray and running one task"
            record("time of one tiny run", "synthetic", against, tiny / bare, 1.3, at_most=True)
        if "grid" in args.parts:
            sides = {
                "grid": (PRIVTUNE + GRID, store),
                "without MLflow and the report": (UNREPORTED + GRID, "none"),
                "the same on one worker": ([*UNREPORTED, *GRID, "--workers=1"], "none"),
            }
            (on, _), (off, two), (whole, one) = medians(sides, args.repeats)
            against = "no MLflow and no report"
            record("time of `mlp-grid`", "synthetic", against, on / off, 1.25, at_most=True)
            record("speed of training on two workers", "synthetic", "one worker", one / two, 1.8)
            record("the same, with start-up", "synthetic", "one worker", whole / off)


if __name__ == "__main__":
    main()
