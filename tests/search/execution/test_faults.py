"""Faults of a worker or a file. tests/cli has those of the driver, and tests/cluster the rest."""

import os
import shutil
import signal
import subprocess
import weakref
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import torch

from privtune import search
from privtune.core import PrivtuneError
from privtune.models import registry
from privtune.models.families.mlp import MLP
from privtune.models.training.checkpoint import epoch_of

from fault_support import DATA, assert_whole, finished
from support import mlflow_runs, program, require

pytestmark = pytest.mark.usefixtures("ray_cluster")
CPUS = 2
SPACE = {"depth": [1, 2], "max_epochs": 5}


@pytest.mark.system
def test_a_pack_whose_worker_is_killed_goes_on_from_its_checkpoint(monkeypatch):
    monkeypatch.setenv("PRIVTUNE_CHECKPOINT_SECONDS", "0")
    space = {"depth": [3, 4], "width": 256, "batch_size": 2, "max_epochs": 45}
    epochs, killed = [], []

    def kill_once(_):
        epochs.extend(map(epoch_of, list(Path("out/checkpoints").glob("*.safetensors"))[:1]))
        if len(set(epochs)) == 3 and not killed:
            for child in psutil.Process().children(recursive=True):
                if child.status() != "zombie" and "PackTrainable" in "".join(child.cmdline()):
                    killed.append(child.send_signal(signal.SIGKILL))

    spec = {"name": "worker", "seeds": 1, "space": space}
    search.run(spec, data=DATA, out="out", workers=1, on_progress=kill_once)
    assert killed
    assert epochs == sorted(epochs)
    assert not list(Path("out/checkpoints").iterdir())
    assert_whole("out", {})


def test_a_pack_that_is_out_of_memory_is_split(monkeypatch, tmp_path):
    note = tmp_path / "too many"

    @dataclass(frozen=True)
    class Hungry(MLP):
        model = "hungry"

        def build(self, encoder):
            alive = vars(torch).setdefault("hungry_modules", weakref.WeakSet())
            if len(alive) == 2 and os.getpid() != driver:
                note.touch()
                torch.empty(2**50)
            alive.add(module := super().build(encoder))
            return module

    driver = os.getpid()
    monkeypatch.setitem(registry.REGISTERED, "hungry", Hungry)
    spec = {"name": "memory", "seeds": 3, "space": SPACE | {"model": "hungry"}}
    search.run(spec, data=DATA, out="out", workers=1)
    assert note.exists()
    assert_whole("out", {})


def test_a_configuration_that_raises_fails_alone():
    Path("moody.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, inputs, fussy=False):\n"
        "        super().__init__(inputs, 2)\n"
        "        self.refuses = fussy and torch.initial_seed() == 790\n"
        "    def forward(self, x):\n"
        "        assert not self.refuses, 'not this seed'\n"
        "        return super().forward(x)\n"
    )
    space = {"model": "moody:Net", "fussy": [False, True], "max_epochs": 2}
    result = search.run({"name": "raises", "seeds": 3, "space": space}, data=DATA)
    (failed,) = result.runs.query("status == 'failed'").itertuples()
    assert (failed.seed, failed.error) == (790, "AssertionError: not this seed")
    assert result.summary.set_index("fussy")["n"].to_dict() == {False: 3, True: 2}
    statuses = [run.info.status for run in mlflow_runs(result.experiment)[1]["seed"]]
    assert sorted(statuses) == ["FAILED"] + ["FINISHED"] * 5


def test_files_that_are_cut_short_are_made_again():
    spec = {"name": "cut", "seeds": 2, "space": SPACE}
    search.run(spec, data=DATA, out="out")
    before, record = finished("out"), next(Path("out/records").iterdir())
    del before[record.stem]
    views = "runs.parquet", "summary.csv", "study.log", "model/weights.safetensors"
    for file in (record, *(Path("out", name) for name in views)):
        os.truncate(file, file.stat().st_size // 2)
    assert search.run(spec, data=DATA, out="out").trained == 1
    assert_whole("out", before)
    assert len(search.predict("out", DATA)) == len(DATA.images)


@pytest.mark.system
def test_a_full_disk_stops_the_search_and_loses_nothing(tmp_path):
    # A process of its own holds the small disk, so that nothing stays mounted.
    (tmp_path / "disk").mkdir()
    mount = "mount -t tmpfs -o size=60k none disk && echo mounted && cat"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    spec = {"name": "full", "seeds": 8, "space": SPACE}
    with subprocess.Popen([program("unshare"), "--mount", "sh", "-c", mount], **pipes) as holder:
        require(holder.stdout.readline(), "the right to make namespaces")
        small = Path(f"/proc/{holder.pid}/cwd/disk/out")
        with pytest.raises(PrivtuneError, match="the disk is full"):
            search.run(spec, data=DATA, out=small)
        shutil.copytree(small, "out")
    before = finished("out")
    assert 0 < len(before) < 16
    assert search.run(spec, data=DATA, out="out").trained == 16 - len(before)
    assert_whole("out", before)
