"""Faults of a worker or a file. tests/cli has those of the driver, and tests/cluster the rest."""

import os
import shutil
import signal
import subprocess
import weakref
from contextlib import suppress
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
from privtune.search.execution.retries import MAX_DEATHS
from privtune.search.spec.loading import load_spec

from fault_support import DATA, assert_whole, finished, write_slow_search
from support import program, require

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("ray_cluster")]
CPUS = 2
SPACE = {"depth": [1, 2], "max_epochs": 5}


def test_a_run_goes_on_from_its_checkpoint_however_often_its_worker_is_killed(monkeypatch):
    monkeypatch.setenv("PRIVTUNE_CHECKPOINT_SECONDS", "0")
    write_slow_search("pre-empted", epochs=70, seeds=1)
    *_, slow_run = load_spec("spec.yaml").space.configs
    epochs, killed_at = [], [0]

    def kill_after_progress(_):
        epochs.extend(map(epoch_of, Path("out/checkpoints").glob(f"{slow_run}-*")))
        if epochs and epochs[-1] > killed_at[-1] + 8 and len(killed_at) <= MAX_DEATHS + 1:
            killed_at.append(epochs[-1])
            for child in psutil.Process().children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    if "PackTrainable" in "".join(child.cmdline()):
                        child.send_signal(signal.SIGKILL)

    search.run("spec.yaml", data=DATA, out="out", workers=1, on_progress=kill_after_progress)
    assert len(killed_at[1:]) == MAX_DEATHS + 1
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
    monkeypatch.setitem(registry.FAMILIES._own, "hungry", Hungry)
    spec = {"name": "memory", "seeds": 3, "space": SPACE | {"model": "hungry"}}
    search.run(spec, data=DATA, out="out", workers=1)
    assert note.exists()
    assert_whole("out", {})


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
