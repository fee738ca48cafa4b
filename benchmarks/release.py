"""The whole command of the MLP grid, against the same command in an earlier commit.

    unshare --net sh -c 'ip link set lo up && .venv/bin/python benchmarks/release.py'

The sides take turns, each in a new process, and the medians count. Both use the installed
libraries. Each side has compiled its kernels and made its MLflow store beforehand.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import hardware, measure, require_loopback, verdict

ROOT = Path(__file__).resolve().parents[1]
FIRST_RELEASE = "0c9e7cb"


def check_out(commit, folder):
    """Write a commit's files so that `folder` on the PYTHONPATH makes them `privtune`."""
    (folder / "privtune").mkdir(parents=True)
    archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
    subprocess.run(["tar", "-x"], input=archive, cwd=folder / "privtune", check=True)


def time_grid(side, options):
    """Return the seconds of one search with the source in `side`, and its format version."""
    command = [sys.executable, "-m", "privtune.cli", "reproduce", "mlp-grid", "--out=out", *options]
    variables = {"PYTHONPATH": str(side), "MLFLOW_TRACKING_URI": f"sqlite:///{side}/mlflow.db"}
    with tempfile.TemporaryDirectory() as scratch:
        seconds, _ = measure(command, Path(scratch), **variables)
        return seconds, json.loads(Path(scratch, "out/search.json").read_text())["format_version"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", default=FIRST_RELEASE)
    parser.add_argument("--data", default="demo", help="`demo`, or a dataset's absolute path")
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    require_loopback(parser)
    print(f"{args.data}{' (synthetic)' * (args.data == 'demo')}; {hardware()}")

    data = f"--data={args.data}"
    times = {args.against: [], "HEAD": []}
    with tempfile.TemporaryDirectory() as scratch:
        sides = {commit: Path(scratch, str(number)) for number, commit in enumerate(times)}
        for commit, side in sides.items():
            check_out(commit, side)
            time_grid(side, [data, "--seeds=1", "--set=max_epochs=2"])

        for _ in range(args.repeats):
            for commit, side in sides.items():
                seconds, version = time_grid(side, [data])
                times[commit].append(seconds)
                print(f"{commit:10}{seconds:6.1f} s, search format {version}", flush=True)

    before, now = map(statistics.median, times.values())
    print(f"time against {args.against}: {now / before:.2f}{verdict(now / before, 1.1, True)}")


if __name__ == "__main__":
    main()
