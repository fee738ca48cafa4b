"""The time of `privtune reproduce` for each recipe, start-up, MLflow and report included.

python benchmarks/recipes.py --seeds 5 [RECIPE ...]
"""

import argparse
import sys
import tempfile
from pathlib import Path

import pandas as pd
from common import describe, hardware, measure

from privtune.features import open_dataset
from privtune.search.spec.recipes import recipes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "recipes", nargs="*", default=[name for name in recipes() if name != "auto"]
    )
    parser.add_argument("--data", default="demo")
    parser.add_argument("--seeds", default="5")
    parser.add_argument("--keep", type=Path, help="a folder to leave the searches in")
    args = parser.parse_args()

    data = args.data if args.data == "demo" else str(Path(args.data).resolve())
    print(f"{args.seeds} seeds on {describe(open_dataset(data))}; {hardware()}")
    for recipe in args.recipes:
        with tempfile.TemporaryDirectory() as scratch:
            folder = (args.keep or Path(scratch)) / recipe
            folder.mkdir(parents=True)
            command = [Path(sys.executable).with_name("privtune"), "reproduce", recipe]
            seconds, peak = measure([*command, "--data", data, "--seeds", args.seeds], folder)
            statuses = pd.read_parquet(folder / "runs" / recipe / "runs.parquet")["status"]
        counts = ", ".join(f"{n} {status}" for status, n in statuses.value_counts().items())
        print(f"{recipe:19}{seconds:6.0f} s {peak:5.1f} GB  {counts}", flush=True)


if __name__ == "__main__":
    main()
