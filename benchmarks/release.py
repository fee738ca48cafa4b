"""Whole commands, against the same in an earlier commit.

    unshare --net sh -c 'ip link set lo up && python benchmarks/release.py --picalert DIR'

The sides take turns, each in a new process, and the medians count. Both use the installed
libraries. Each side has compiled its kernels and made its MLflow store beforehand. Our side is the
last commit, without any changes since.
"""

import argparse
import json
import signal
import statistics
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import yaml
from common import hardware, record, require_loopback
from sides import LAST_RELEASE, Side

DROPOUT = {
    "seeds": 5,
    "space": {
        "depth": [1, 2],
        "width": [32, 64],
        "dropout": 0.5,
        "normalize": "zscore",
        "weighted_loss": True,
    },
}
GOOD_SCORE = 0.80
SAMPLER_SEEDS = (0, 1, 2)
TARGET = 0.9
"""No command may become slower by more than a tenth."""


def time_search(side, words):
    """Return the seconds of a search, after printing what it trained."""
    with tempfile.TemporaryDirectory() as scratch:
        seconds = side.run([*words, "--out=out"], scratch)
        runs = pd.read_parquet(Path(scratch, "out/runs.parquet"))
    assert (runs["status"] == "finished").all(), runs["error"].unique()
    print(
        f"{side.commit:10}{seconds:7.1f} s {len(runs):4} runs {runs['epochs'].sum():7,} epochs, "
        f"mean test balanced accuracy {runs['test_balanced_accuracy'].mean():.4f}",
        flush=True,
    )
    return seconds


def speed_up(sides, words_for, repeats):
    """Return how many times as fast as the first side the second one is."""
    for side in sides:
        with tempfile.TemporaryDirectory() as scratch:
            side.run([*words_for(side), "--set=max_epochs=1"], scratch)
    times = [[time_search(side, words_for(side)) for side in sides] for _ in range(repeats)]
    before, now = map(statistics.median, zip(*times, strict=True))
    return before / now


def recipe(name):
    def compare(sides, args):
        words = ["reproduce", name, "--data=demo", f"--seeds={args.seeds}"]
        ratio = speed_up(sides, lambda _: words, args.repeats)
        seeds = f"{args.seeds} seed{'s' * (args.seeds > 1)}"
        record(f"speed of `{name}`, {seeds}", "synthetic", sides[0].name, ratio, TARGET)

    return compare


def dropout(sides, args):
    def words_for(side):
        spec = side.folder / "dropout.yaml"
        spec.write_text(yaml.safe_dump(DROPOUT | {"seeds": args.seeds}))
        return ["run", spec, "--data", side.picalert(args.picalert)]

    ratio = speed_up(sides, words_for, args.repeats)
    record("speed of z-scored MLPs with dropout", "picalert-tags", sides[0].name, ratio, TARGET)


def has_good_run(records):
    for file in records.glob("*.json"):
        with suppress(ValueError):
            if counts := json.loads(file.read_bytes())["val"]:
                found, missed, false_alarms, spared = counts
                recalls = found / (found + missed), spared / (spared + false_alarms)
                if statistics.mean(recalls) > GOOD_SCORE:
                    return True
    return False


def time_to_good_run(side, data, sampler_seed):
    """Return the seconds until a run of the side's own `auto` is good, or infinity if none is."""
    spec = yaml.safe_load(next(side.source.rglob("auto.yaml")).read_text())
    with tempfile.TemporaryDirectory() as scratch:
        file = Path(scratch, "auto.yaml")
        file.write_text(yaml.safe_dump(spec | {"sampler_seed": sampler_seed}, sort_keys=False))

        started = time.perf_counter()
        with side.start(["run", file, "--data", data, "--out=out"], scratch) as process:
            while not (is_good := has_good_run(Path(scratch, "out/records"))):
                with suppress(subprocess.TimeoutExpired):
                    process.wait(0.5)
                    is_good = has_good_run(Path(scratch, "out/records"))
                    break
            seconds = time.perf_counter() - started
            process.send_signal(signal.SIGINT)

    outcome = "a run passed" if is_good else "it ended, and no run had passed"
    print(
        f"{side.commit:10}sampler seed {sampler_seed}: after {seconds:.1f} s {outcome}", flush=True
    )
    return seconds if is_good else float("inf")


def auto(sides, args):
    for side in sides:
        with tempfile.TemporaryDirectory() as scratch:
            words = ["reproduce", "auto", "--data", side.picalert(args.picalert)]
            side.run([*words, "--seeds=1", "--trials=8", "--set=max_epochs=1"], scratch)
    times = [
        [time_to_good_run(side, side.picalert(args.picalert), seed) for side in sides]
        for seed in SAMPLER_SEEDS
    ]
    before, now = map(statistics.median, zip(*times, strict=True))
    what = f"speed of `auto` to a validation score above {GOOD_SCORE:.2f}"
    record(what, "picalert-tags", sides[0].name, before / now, TARGET)


PARTS = {
    "dropout": dropout,
    "auto": auto,
    "gnn-design": recipe("gnn-design"),
    "gpa-design": recipe("gpa-design"),
    "mlp-grid": recipe("mlp-grid"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    parser.add_argument("--against", default=LAST_RELEASE)
    parser.add_argument("--picalert", type=Path, help="the folder of picalert-tags' tables")
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    require_loopback(parser)
    if not args.picalert and {"dropout", "auto"} & set(args.parts):
        parser.error("dropout and auto need --picalert")

    print(hardware())
    with tempfile.TemporaryDirectory() as scratch:
        sides = [Side(args.against, Path(scratch, "before")), Side("HEAD", Path(scratch, "now"))]
        for part in args.parts:
            PARTS[part](sides, args)


if __name__ == "__main__":
    main()
