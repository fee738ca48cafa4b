"""How long a tiny search takes with `--workers 0`, against the same search with `--workers 1`.

    python benchmarks/without_ray.py [--repeats 3]

Each time is that of the whole command, with MLflow off. The two ways take turns.
"""

import argparse
import statistics
import tempfile
from pathlib import Path

from common import hardware, record
from sides import Side

TINY = ["reproduce", "mlp-grid", "--data=demo", "--seeds=1", "--set=depth=1", "--set=max_epochs=3"]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    print(hardware())

    with tempfile.TemporaryDirectory() as scratch:
        side = Side("HEAD", Path(scratch))

        def timed(workers):
            with tempfile.TemporaryDirectory() as folder:
                return side.run([*TINY, f"--workers={workers}"], folder, MLFLOW_TRACKING_URI="none")

        timed(0)  # This compiles the kernels.
        pairs = [(timed(0), timed(1)) for _ in range(args.repeats)]

    in_process, on_ray = map(statistics.median, zip(*pairs, strict=True))
    print(f"--workers 0: {in_process:.1f} s, --workers 1: {on_ray:.1f} s")
    what = "time of six short runs with `--workers 0`"
    record(what, "demo (synthetic)", "`--workers 1`", in_process / on_ray, 0.5, at_most=True)


if __name__ == "__main__":
    main()
