"""What a run costs the driver and MLflow, early and late in a search of 10,000 short runs.

.venv/bin/python benchmarks/scale.py
"""

import argparse
import os
import sqlite3
import tempfile
import threading
import time
from contextlib import closing, suppress

import numpy as np
import psutil
from common import hardware, record

from privtune import search

SEEDS = 5


class Watch(threading.Thread):
    """Notes the runs that are stored and those in MLflow, with what their processes have used."""

    def __init__(self, store):
        super().__init__(daemon=True)
        self._store, self.driver, self.mirror = store, [], []

    def on_progress(self, progress):
        if not self.driver or progress.runs_done > self.driver[-1][0]:
            self.driver.append((progress.runs_done, *used(psutil.Process())))

    def run(self):
        # Not a count, whose scan would hold the writer up. A configuration has a run of its own.
        query = f"SELECT coalesce(max(rowid), 0) * {SEEDS} / {SEEDS + 1} FROM runs"
        while True:
            time.sleep(1)
            with suppress(sqlite3.Error, psutil.Error, StopIteration):
                children = psutil.Process().children()
                mirror = next(p for p in children if "tracking.follow" in " ".join(p.cmdline()))
                with closing(sqlite3.connect(f"file:{self._store}?mode=ro", uri=True)) as database:
                    (logged,) = database.execute(query).fetchone()
                if logged > (self.mirror[-1][0] if self.mirror else 0):
                    self.mirror.append((logged, *used(mirror)))


def used(process):
    return time.perf_counter(), sum(process.cpu_times()[:2]), process.memory_info().rss / 1e6


def show(name, samples, part):
    """Compare the first `part` runs, from the first that ended, with the last."""
    samples = np.array([sample for sample in samples if sample[0]])
    runs = samples[:, 0]
    edges = [runs[0], runs[0] + part, runs[-1] - part, runs[-1]]
    wall, cpu, memory = (np.interp(edges, runs, column) for column in samples[:, 1:].T)
    for what, at in (("time", wall), ("CPU time", cpu)):
        first, last = 1000 * np.diff(at)[::2] / part
        print(f"{name:7}{what:9}{first:6.1f} ms a run at first, {last:6.1f} at last")
        measured = f"{name}: {what} for the last {part:,} runs of a search"
        record(measured, "synthetic", f"the first {part:,}", last / first, 1.3, at_most=True)
    print(f"{name:7}memory {memory[1]:6.0f} MB after the first, {memory[3]:6.0f} at the end")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    args = parser.parse_args()
    rates = np.geomspace(1e-3, 1e-2, args.runs // SEEDS).tolist()
    spec = {"seeds": SEEDS, "space": {"lr": rates, "depth": 1, "width": 4, "max_epochs": 2}}
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["MLFLOW_TRACKING_URI"] = f"sqlite:///{scratch}/mlflow.db"
        watch, started = Watch(f"{scratch}/mlflow.db"), time.perf_counter()
        watch.start()
        result = search.run(spec, data="demo", out=f"{scratch}/out", on_progress=watch.on_progress)
    print(f"{result.trained:,} runs on demo (synthetic); {hardware()}")
    print(f"{time.perf_counter() - started:.0f} s in all; tracking error: {result.tracking_error}")
    show("driver", watch.driver, args.runs // 10)
    show("MLflow", watch.mirror, args.runs // 10)


if __name__ == "__main__":
    main()
