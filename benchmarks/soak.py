"""Kill the parts of a running search at random, and check that its results do not change.

    python benchmarks/soak.py [--kills 100] [--seed 1]

The search is a job on the cluster of tests/helpers/lab.py: a head, two nodes, MLflow on
PostgreSQL and S3, in network namespaces that lead nowhere. It needs what those tests need.

Starting a process takes far longer than killing it, so the kills come in bursts. A burst begins
once both nodes are training again. The seed decides what is killed, and in which order. The moment
that a kill meets also depends on the machine.
"""

import argparse
import math
import os
import random
import re
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import chdir, suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests/helpers"))
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"

from privtune import search
from privtune.cluster import Jobs
from privtune.core.files import write_text
from privtune.features import save_dataset
from privtune.models.training.checkpoint import epoch_of

from fault_support import DATA, assert_whole, finished
from lab import JOBS, running_lab

KINDS = ("worker", "node", "driver", "MLflow server", "MLflow logger")
NODES = (1, 2)
OPTIONS = {"data": "s3://bucket/soak-data", "out": "s3://bucket/soak"}

_COMMAND_LINES = {
    # During a step, Ray names a worker after Tune's wrapper of its class.
    "worker": "ray::(PackTrainable|_Inner)",
    "driver": " -m privtune.cli run ",
    "MLflow logger": " -m privtune.results.tracking.follow ",
}
_SEEDS = 4
_SPARE_RUNS = 6
_WAIT_SECONDS = 300
_SLOW_EPOCH_SECONDS = 0.5
_QUICK_EPOCH_SECONDS = 0.01
_PACED_MODEL = """
import time
from pathlib import Path
from torch import nn

class Paced(nn.Sequential):
    def __init__(self, inputs):
        super().__init__(nn.Linear(inputs, 8), nn.ReLU(), nn.Dropout(0.2), nn.Linear(8, 2))

    def forward(self, x):
        if self.training and len(x) == 100:
            time.sleep(float(Path({pause_file!r}).read_text()))
        return super().forward(x)
"""
"""A model whose pause in each epoch the soak sets, so that the runs outlast the kills."""


@dataclass(frozen=True)
class Kill:
    kind: str
    node: int | None = None
    delay: float = 0
    """The seconds since the kill before it."""


def random_bursts(kills, seed):
    """Return bursts with that many kills in all. No kill takes away the target of a later one."""
    rng = random.Random(seed)
    bursts = []
    while kills:
        groups = []
        for node in NODES:
            fates = [[], ["worker"], ["node"], ["worker", "node"]]
            (kinds,) = rng.choices(fates, weights=[1, 6, 1.5, 1.5])
            groups.append([(kind, node) for kind in kinds])
        for kind, chance in (("MLflow logger", 0.9), ("MLflow server", 0.4)):
            if rng.random() < chance:
                groups.append([(kind, None)])
        rng.shuffle(groups)
        if rng.random() < 0.5:
            groups.append([("driver", None)])

        targets = [target for group in groups for target in group][:kills]
        if targets:
            bursts.append([Kill(kind, node, rng.uniform(0, 1)) for kind, node in targets])
            kills -= len(targets)
    return bursts


class Soak:
    """A search on the lab's cluster, and what has been seen of it. It writes to the current folder.

    Args:
        shared: a folder that the lab's nodes see too.
    """

    def __init__(self, lab, shared, bursts):
        self._lab = lab
        self._bursts = bursts
        self._pause_file = Path(shared, "pause")
        self._planned_kills = sum(map(len, bursts))
        self._epochs_seen = defaultdict(list)
        self._jobs = Jobs(JOBS)
        self.kept = {}
        self.kills = Counter()

    def start(self):
        configurations = math.ceil((_SPARE_RUNS + self._planned_kills) / _SEEDS)
        rates = [round(0.001 + 0.0001 * number, 4) for number in range(configurations)]
        self._paced_runs = configurations * _SEEDS
        paced = f"{{model: 'paced:Paced', max_epochs: 70, lr: {rates}}}"
        space = f"[{paced}, {{dropout: [0, 0.2], max_epochs: 3}}]"
        Path("spec.yaml").write_text(f"{{name: soak, seeds: {_SEEDS}, space: {space}}}")
        Path("paced.py").write_text(_PACED_MODEL.format(pause_file=str(self._pause_file)))

        save_dataset(DATA, OPTIONS["data"])
        self._set_pause(_SLOW_EPOCH_SECONDS)
        self._submit()
        self._wait_for("the search to begin", lambda: self._files("search.json"))

    def disturb(self, on_burst=lambda burst: None):
        for burst in self._bursts:
            self._wait_until_all_is_at_work()
            # During a burst, runs should end and be logged, as far as there are enough of them.
            if len(self.kept) <= self.kills.total() * 0.8:
                self._set_pause(_QUICK_EPOCH_SECONDS)
            for kill in burst:
                self._kill(kill)
                if len(self.kept) > self.kills.total():
                    self._set_pause(_SLOW_EPOCH_SECONDS)
            self._set_pause(_SLOW_EPOCH_SECONDS)
            self._replace(burst)
            on_burst(burst)

    def finish(self):
        """Let the search end, and check it. Return its log since the driver's last start."""
        self._wait_until_all_is_at_work()
        self._set_pause(0)
        log = "".join(self._jobs.follow(self._job.id))
        assert self._jobs.status(self._job.id).status == "SUCCEEDED", log
        assert "not up to date" not in log, log
        assert "entrypoint for job" not in log

        folder = self._jobs.pull(self._job.id, "pulled")
        assert_whole(folder, self.kept)
        self.kept = finished(folder)
        return log

    def _kill(self, kill):
        time.sleep(kill.delay)
        self._observe()
        assert len(self.kept) < self._paced_runs, "the runs were over before the kills"

        if kill.kind in ("node", "MLflow server"):
            name = f"worker{kill.node}" if kill.node else "mlflow"
            assert self._lab.processes[name].poll() is None, f"{name} had ended by itself"
            self._lab.kill(name)
        else:
            self._wait_for(f"a living {kill.kind}", lambda: self._kill_process(kill))
        self.kills[kill.kind] += 1

        if kill.kind == "driver":
            self._forget_what_may_not_be_uploaded()

    def _kill_process(self, kill):
        """Kill the oldest process of a kind, and return whether there was one."""
        for process in self._processes(kill.kind, kill.node):
            with suppress(psutil.NoSuchProcess):
                process.kill()
                return True
        return False

    def _processes(self, kind, node=None):
        found = []
        machine = self._lab.processes[f"worker{node}" if node else "head"]
        for process in machine.children(recursive=True):
            # A process that has died has no command line.
            with suppress(psutil.NoSuchProcess):
                if re.search(_COMMAND_LINES[kind], " ".join(process.cmdline())):
                    found.append(process)
        return sorted(found, key=psutil.Process.create_time)

    def _replace(self, burst):
        """Do what a cluster's owner and the user would. The rest is up to privtune."""
        for kill in burst:
            if kill.kind == "node":
                self._restart_node(kill.node)
            elif kill.kind == "MLflow server":
                self._lab.start_mlflow()
            elif kill.kind == "driver":
                self._submit()

    def _restart_node(self, number):
        # The kernel takes its time to remove the dead node's network link.
        link = f"worker{number}"
        subprocess.run(["ip", "link", "delete", link], capture_output=True)
        while link in dict(socket.if_nameindex()).values():
            time.sleep(0.1)
        self._lab.start_worker(number)

    def _submit(self):
        self._job = search.submit("spec.yaml", address=JOBS, **OPTIONS)

    def _wait_until_all_is_at_work(self):
        self._wait_for("the driver", self._driver_has_opened_the_folder)
        self._wait_for("the workers", lambda: all(self._processes("worker", n) for n in NODES))
        before = self._observe()

        def both_nodes_train():
            # One more checkpoint may have been on its way at the kill, so a run must pass it.
            epochs = self._observe()
            return sum(epochs[run] > before.get(run, 0) + 1 for run in epochs) >= len(NODES)

        self._wait_for("training on both nodes", both_nodes_train)
        self._lab.wait_for_mlflow()

    def _driver_has_opened_the_folder(self):
        """It starts its logger once it has. A killed driver's logger may still be there too."""
        with suppress(psutil.NoSuchProcess):
            children = {
                child for driver in self._processes("driver") for child in driver.children()
            }
            return not children.isdisjoint(self._processes("MLflow logger"))

    def _wait_for(self, what, condition):
        deadline = time.monotonic() + _WAIT_SECONDS
        check_job_at = time.monotonic() + 5
        while not condition():
            if time.monotonic() > check_job_at:
                is_alive = self._jobs.status(self._job.id).status in ("PENDING", "RUNNING")
                is_in_time = time.monotonic() < deadline
                assert is_alive, f"the job ended:\n{self._jobs.logs(self._job.id)}"
                assert is_in_time, f"waited in vain for {what}:\n{self._jobs.logs(self._job.id)}"
                check_job_at = time.monotonic() + 5
            time.sleep(0.4)

    def _observe(self):
        """Check that no run has gone back. Return the epoch of each run that has a checkpoint."""
        for manifest in self._files("search.json"):
            stored = finished(manifest.parent)
            assert stored.items() >= self.kept.items(), "a stored run was lost or trained again"
            self.kept = stored

        epochs = {file.stem: epoch_of(file) for file in self._files("checkpoints/*.safetensors")}
        # A checkpoint that was deleted after it was listed has the epoch 0.
        epochs = {run: epoch for run, epoch in epochs.items() if epoch > 0}
        for run, epoch in epochs.items():
            seen = self._epochs_seen[run]
            assert epoch >= max(seen, default=0), f"{run} started again from an earlier epoch"
            if epoch not in seen:
                seen.append(epoch)
        return epochs

    def _forget_what_may_not_be_uploaded(self):
        """The soak reads the head's copy, which is up to one file ahead of S3.

        The next driver replaces that copy with what S3 has, so nothing is read until it trains.
        """
        for seen in self._epochs_seen.values():
            del seen[-1:]
        if self.kept:
            del self.kept[max(self.kept, key=self.kept.get)]

    def _files(self, pattern):
        home = self._lab.on_head(self._lab.folder)
        return list(home.glob(f".cache/privtune/s3-write/*/bucket/soak/{pattern}"))

    def _set_pause(self, seconds):
        write_text(self._pause_file, str(seconds))


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1)
    options = parser.parse_args()
    bursts = random_bursts(options.kills, options.seed)
    started = time.monotonic()
    # Leaving by an exception ends the cluster's processes too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)

    def report(burst):
        minutes = (time.monotonic() - started) / 60
        kinds = ", ".join(kill.kind for kill in burst)
        state = f"{soak.kills.total()} kills, {len(soak.kept)} runs"
        print(f"{minutes:4.1f} min, {state}: {kinds}", flush=True)

    with (
        tempfile.TemporaryDirectory(prefix="soak") as laptop,
        tempfile.TemporaryDirectory(prefix="soak") as shared,
        chdir(laptop),
        running_lab(laptop) as lab,
    ):
        os.environ["PRIVTUNE_CACHE"] = f"{laptop}/cache"
        soak = Soak(lab, shared, bursts)
        soak.start()
        soak.disturb(report)
        soak.finish()

    kills = ", ".join(f"{kind} {soak.kills[kind]}" for kind in KINDS)
    print(f"Seed {options.seed}: {soak.kills.total()} kills in {len(bursts)} bursts ({kills}).")
    minutes = (time.monotonic() - started) / 60
    print(f"None of the {len(soak.kept)} runs is lost, doubled, failed or changed.")
    print(f"It took {minutes:.0f} minutes.")


if __name__ == "__main__":
    main()
