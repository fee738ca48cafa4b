"""The whole `privtune reproduce mlp-grid` against stock Ray Tune, in finished runs per minute.

    unshare --net sh -c 'ip link set lo up && .venv/bin/python benchmarks/command.py'

Each side is a new process in an empty folder, so start-up, compiling, a new MLflow database and our
report all count. Memory is the peak over all of a side's processes, sampled every two seconds.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import describe, hardware, measure, require_loopback, verdict

from privtune.features import open_dataset

SPEED_TARGET = 30
MEMORY_TARGET_GB = 4


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo")
    parser.add_argument("--seeds", default="5")
    parser.add_argument("--stock-seeds", default="1")
    args = parser.parse_args()
    require_loopback(parser)

    data = args.data if args.data == "demo" else str(Path(args.data).resolve())
    ours = [Path(sys.executable).with_name("privtune"), "reproduce", "mlp-grid"]
    stock = [sys.executable, Path(__file__).resolve().with_name("stock.py")]
    print(f"MLP grid on {describe(open_dataset(data))}; {hardware()}")
    rates, peaks = {}, {}
    for name, command, seeds in (
        ("privtune", ours, args.seeds),
        ("stock", stock, args.stock_seeds),
    ):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            command += ["--data", data, "--seeds", seeds]
            seconds, peaks[name] = measure(command, folder, NUMBA_CACHE_DIR=scratch)
            if name == "stock":
                runs = int((folder / "finished").read_text())
            else:
                statuses = pd.read_parquet(folder / "runs/mlp-grid/runs.parquet")["status"]
                runs = (statuses == "finished").sum()
        rates[name] = 60 * runs / seconds
        print(f"{name:9}{runs:4} runs {seconds:6.1f} s {rates[name]:6.1f} per minute", end="")
        print(f" {peaks[name]:5.2f} GB", flush=True)
    ratio, peak = rates["privtune"] / rates["stock"], peaks["privtune"]
    print(f"ratio {ratio:.1f}{verdict(ratio, SPEED_TARGET)}")
    print(f"memory {peak:.2f} GB{verdict(peak, MEMORY_TARGET_GB, at_most=True)}")


if __name__ == "__main__":
    main()
