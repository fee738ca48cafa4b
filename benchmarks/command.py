"""The whole `privtune reproduce mlp-grid` against stock Ray Tune, in finished runs per minute.

    unshare --net sh -c 'ip link set lo up && .venv/bin/python benchmarks/command.py'

Each side is a new process in an empty folder, so start-up, compiling, a new MLflow database and our
report all count. Memory is the peak over all of a side's processes, sampled every two seconds.
More seeds spread our start-up over more runs, so our side also trains just the stock side's.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import describe, hardware, measure, record, require_loopback, verdict

from privtune.features import open_dataset

SPEED_TARGET = 60
MEMORY_TARGET_GB = 4
COMMANDS = {
    "privtune": [Path(sys.executable).with_name("privtune"), "reproduce", "mlp-grid"],
    "stock": [sys.executable, Path(__file__).resolve().with_name("stock.py")],
}


def runs_per_minute(side, data, seeds):
    """Return the rate of one side, and its peak memory in GB."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        command = [*COMMANDS[side], "--data", data, "--seeds", seeds]
        seconds, peak = measure(command, folder, NUMBA_CACHE_DIR=scratch)
        if side == "stock":
            runs = int((folder / "finished").read_text())
        else:
            statuses = pd.read_parquet(folder / "runs/mlp-grid/runs.parquet")["status"]
            runs = (statuses == "finished").sum()
    rate = 60 * runs / seconds
    print(
        f"{side:9}{runs:4} runs {seconds:6.1f} s {rate:6.1f} per minute {peak:5.2f} GB", flush=True
    )
    return rate, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo")
    parser.add_argument("--seeds", default="5")
    parser.add_argument("--stock-seeds", default="1")
    args = parser.parse_args()
    require_loopback(parser)

    data = args.data if args.data == "demo" else str(Path(args.data).resolve())
    dataset = open_dataset(data)
    print(f"MLP grid on {describe(dataset)}; {hardware()}")
    ours, peak = runs_per_minute("privtune", data, args.seeds)
    ours_on_equal_work, _ = runs_per_minute("privtune", data, args.stock_seeds)
    stock, _ = runs_per_minute("stock", data, args.stock_seeds)

    name = "synthetic" if dataset.synthetic else dataset.name
    what = "runs a minute of `mlp-grid`"
    seeds = f"our {args.seeds} seeds to their {args.stock_seeds}"
    record(f"{what}, {seeds}", name, "stock Ray Tune", ours / stock, SPEED_TARGET)
    record(f"{what}, equal seeds", name, "stock Ray Tune", ours_on_equal_work / stock)
    print(f"memory {peak:.2f} GB{verdict(peak, MEMORY_TARGET_GB, at_most=True)}")


if __name__ == "__main__":
    main()
