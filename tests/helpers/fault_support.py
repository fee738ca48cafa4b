"""What must hold of a search after any fault."""

import functools
from collections import Counter
from pathlib import Path

import pandas as pd

from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train
from privtune.results.store.folder import SearchFolder
from privtune.search.spec.loading import load_spec
from privtune.search.spec.space import config_id

from support import mlflow_runs, small_dataset

DATA = small_dataset()
SLOW_MODEL = """
import time
from torch import nn

class Slow(nn.Linear):
    def __init__(self, inputs, pause=0.1):
        super().__init__(inputs, 2)
        self.pause = pause

    def forward(self, x):
        time.sleep(self.pause if self.training and len(x) == 100 else 0)
        return super().forward(x)
"""
HELD_MODEL = """
import os
import socket
import time
from pathlib import Path
from torch import nn

class Held(nn.Linear):
    def __init__(self, inputs, folder=""):
        super().__init__(inputs, 2)
        self.folder = Path(folder)
        self.epochs = 0

    def forward(self, x):
        # The first epochs are slow, so that they are reported and checkpointed before the halt.
        if self.training and len(x) == 100:
            self.epochs += 1
            while (self.folder / "hold").exists():
                time.sleep(0.1)
                if self.epochs < 10:
                    break
                (self.folder / f"halted-on-{socket.gethostname()}-{os.getppid()}").touch()
        return super().forward(x)
"""


def write_slow_search(name, epochs, seeds=2):
    """Write a spec with a quick pack, and runs that take a tenth of a second for each epoch."""
    Path("slow.py").write_text(SLOW_MODEL)
    space = f"[{{depth: [1, 2], max_epochs: 3}}, {{model: 'slow:Slow', max_epochs: {epochs}}}]"
    Path("spec.yaml").write_text(f"{{name: {name}, seeds: {seeds}, space: {space}}}")


def write_held_search(name):
    """Write a spec whose runs halt after ten epochs on a worker, while the file `hold` exists."""
    Path("held.py").write_text(HELD_MODEL)
    space = f"{{model: 'held:Held', folder: '{Path.cwd()}', max_epochs: 40}}"
    Path("spec.yaml").write_text(f"{{name: {name}, seeds: 3, space: {space}}}")


def count_halted_nodes():
    return len(list(Path().glob("halted-on-*")))


def finished(out):
    """Return when each stored run ended."""
    return {record.id: record.finished_at for record in SearchFolder(out).records()}


@functools.cache
def undisturbed(run):
    return train([run], Examples.of(DATA))[0]


def assert_whole(out, before, experiment=None):
    """Each run is there once, with the numbers of a plain call, and those `before` were kept."""
    folder, spec = SearchFolder(out), load_spec(Path(out, "spec.yaml"))
    runs = [run for config in spec.space.configs.values() for run in spec.runs(config)]
    records = {(record.config_id, record.seed): record for record in folder.records()}
    for run in runs:
        record, expected = records[config_id(run.config), run.seed], undisturbed(run)
        assert (record.val, record.test) == (expected.val, expected.test)
        assert folder.curves(record) == expected.curves
    assert finished(out).items() >= before.items()
    table = pd.read_parquet(folder.runs_file)
    assert table["status"].tolist() == ["finished"] * len(runs)
    assert not table.duplicated(["configuration", "seed"]).any()

    client, logged = mlflow_runs(experiment or f"{spec.name} on small (synthetic data)")
    ids = [run.data.tags["privtune.id"] for run in logged["seed"]]
    assert sorted(ids) == sorted(finished(out))
    assert (len(logged["configuration"]), len(logged["summary"])) == (len(spec.space.configs), 1)
    assert {run.info.status for kind in logged.values() for run in kind} == {"FINISHED"}
    by_id = {record.id: record for record in records.values()}
    for run in logged["seed"]:
        steps = [p.step for p in client.get_metric_history(run.info.run_id, "curves/val_loss")]
        assert len(steps) == len(set(steps))
        assert max(steps) == run.data.metrics["epochs"]
        assert run.data.metrics.items() >= by_id[run.data.tags["privtune.id"]].measures().items()

    parents = Counter(run.data.tags["mlflow.parentRunId"] for run in logged["seed"])
    assert parents == {run.info.run_id: run.data.metrics["n"] for run in logged["configuration"]}
    models = client.search_logged_models([logged["summary"][0].info.experiment_id])
    assert {model.status for model in models} == {"READY"}
