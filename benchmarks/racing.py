"""Racing the MLP grid against training all of it, both with ten seeds.

    .venv/bin/python benchmarks/racing.py [--data DATA] [--set KEY=VALUE]

The figures are counts of epochs, so they do not depend on the machine's load.
"""

import argparse
import os
import tempfile
from pathlib import Path

from common import describe, record

from privtune import search
from privtune.features import open_dataset
from privtune.search.spec.loading import parse_overrides

TARGET = 1 / 3


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="demo")
    parser.add_argument("--set", action="append", default=[])
    parser.add_argument("--keep", type=Path, help="a folder for the two searches")
    args = parser.parse_args()
    os.environ["MLFLOW_TRACKING_URI"] = "none"
    dataset = open_dataset(args.data)
    options = {"data": dataset, "seeds": 10, "overrides": parse_overrides(args.set)}
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        whole = search.reproduce("mlp-grid", out=folder / "whole", **options)
        raced = search.reproduce("mlp-grid", out=folder / "raced", racing=True, **options)

    print(f"MLP grid on {describe(dataset)}")
    for name, result in (("exhaustive", whole), ("racing", raced)):
        best, runs = result.summary.iloc[0], result.runs
        print(
            f"{name:11}{len(runs):4} runs, {(runs.status == 'pruned').sum():2} pruned, "
            f"{runs.epochs.sum():6,} epochs: {best.configuration}, "
            f"{best.val_balanced_accuracy_mean:.4f} over {best.n} seeds"
        )
    share = raced.runs.epochs.sum() / whole.runs.epochs.sum()
    ranking = whole.summary.set_index("configuration")
    winner = raced.summary.configuration[0]
    data = "synthetic" if dataset.synthetic else dataset.name
    what = "epochs of the MLP grid with racing"
    record(what, data, "the whole grid", share, round(TARGET, 3), at_most=True)
    print(
        f"the race's winner is number {ranking.index.get_loc(winner) + 1} of the exhaustive "
        f"ranking, {'within' if ranking.within_noise[winner] else 'OUTSIDE'} noise of the first"
    )


if __name__ == "__main__":
    main()
