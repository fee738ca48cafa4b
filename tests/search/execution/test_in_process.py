"""A search that trains in the calling process."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

from privtune import search
from privtune.core import InputError
from privtune.features import save_dataset

from support import PRIVTUNE, small_dataset

pytestmark = pytest.mark.usefixtures("no_tracking")
DATA = small_dataset()
OF_THE_MOMENT = ["started_at", "finished_at", "seconds"]
NETS = """
import json, os, signal
from pathlib import Path
import numpy as np
import torch
from torch import nn

def main():
    print(Path("labels.csv").read_text())

class Reads(nn.Linear):
    def __init__(self, inputs):
        super().__init__(inputs, json.loads(Path("sizes.json").read_text())["outputs"])
        self.scale = float(np.load(Path(__file__).parent / "tables" / "scale.npy"))

    def forward(self, x):
        return self.scale * super().forward(x)

class Acts(nn.Linear):
    def __init__(self, inputs, act: str = "nothing"):
        super().__init__(inputs, 2)
        self.act = act

    def forward(self, x):
        match self.act:
            case "raise": raise KeyError("lost")
            case "exit": raise SystemExit(3)
            case "meddle": torch.set_float32_matmul_precision("high")
            case "break": breakpoint()
            case "interrupt":
                os.kill(os.getpid(), signal.SIGINT)
                signal.pause()
        return super().forward(x)

if __name__ == "__main__":
    main()
"""


@pytest.fixture(autouse=True)
def _project():
    Path("project/tables").mkdir(parents=True)
    Path("project/nets.py").write_text(NETS)
    np.save("project/tables/scale.npy", 2.0)
    Path("project/labels.csv").write_text("private")
    Path("sizes.json").write_text('{"outputs": 2}')


def spec(space):
    Path("project/spec.yaml").write_text(f"seeds: 2\nspace: {space}")
    return Path("project/spec.yaml").absolute()


def numbers(result):
    return result.runs.drop(columns=OF_THE_MOMENT, errors="ignore")


@pytest.mark.system
@pytest.mark.usefixtures("ray_cluster")
def test_ray_gives_the_same_numbers():
    file = spec(
        "[{width: [4, 8], dropout: 0.2, max_epochs: 4}, {model: svm}, "
        "{model: 'nets:Reads', max_epochs: 2}]"
    )
    here = search.run(file, data=DATA, out="here", workers=0)
    on_ray = search.run(file, data=DATA, out="on-ray", workers=1)
    assert set(here.runs["status"]) == {"finished"}
    pd.testing.assert_frame_equal(numbers(here), numbers(on_ray), check_exact=True)


def test_the_callers_settings_change_no_number_and_are_restored():
    file = spec("[{max_epochs: 2}, {model: 'nets:Acts', act: meddle, max_epochs: 2}]")
    plain = search.run(file, data=DATA, out="plain", workers=0)
    assert torch.get_float32_matmul_precision() == "highest"

    generator = torch.get_rng_state()
    torch.set_default_dtype(torch.float64)
    torch.set_num_threads(2)
    torch.backends.cuda.matmul.fp32_precision = "tf32"
    try:
        with torch.no_grad():
            result = search.run(file, data=DATA, out="out", workers=0)
            assert not torch.is_grad_enabled()
        assert (torch.get_default_dtype(), torch.get_num_threads()) == (torch.float64, 2)
        assert torch.backends.cuda.matmul.fp32_precision == "tf32"
    finally:
        torch.backends.cuda.matmul.fp32_precision = "none"
        torch.set_default_dtype(torch.float32)
        torch.set_num_threads(1)
    assert torch.equal(torch.get_rng_state(), generator)
    pd.testing.assert_frame_equal(numbers(plain), numbers(result), check_exact=True)


def test_a_run_that_raises_or_exits_fails_alone():
    file = spec("{model: 'nets:Acts', act: [nothing, raise, exit], max_epochs: 1}")
    runs = search.run(file, data=DATA, seeds=1, workers=0).runs.set_index("act")
    assert runs.loc["nothing", "status"] == "finished"
    assert runs.loc[["raise", "exit"], "error"].tolist() == ["KeyError: 'lost'", "SystemExit: 3"]


def test_ctrl_c_does_not_wait_for_the_epoch_and_keeps_the_finished_runs():
    handler = signal.getsignal(signal.SIGINT)
    file = spec("{model: 'nets:Acts', act: [nothing, interrupt], max_epochs: 1}")
    search.run(file, data=DATA, out="out", overrides={"act": "nothing"}, workers=0)
    with pytest.raises(KeyboardInterrupt):
        search.run(file, data=DATA, out="out", workers=0)
    assert pd.read_parquet("out/runs.parquet")["status"].tolist() == ["finished"] * 2
    assert signal.getsignal(signal.SIGINT) is handler


def test_a_stopped_pack_goes_on_from_its_checkpoint_to_the_same_numbers(monkeypatch):
    file = spec("{max_epochs: 6}")
    whole = search.run(file, data=DATA, out="whole", workers=0)

    def stop_at_a_checkpoint(_):
        if list(Path("out/checkpoints").glob("*")):
            os.kill(os.getpid(), signal.SIGINT)

    monkeypatch.setenv("PRIVTUNE_CHECKPOINT_SECONDS", "0")
    monkeypatch.setattr("privtune.search.execution.pack_worker._REPORT_SECONDS", 1e-4)
    with pytest.raises(KeyboardInterrupt):
        search.run(file, data=DATA, out="out", workers=0, on_progress=stop_at_a_checkpoint)
    resumed = search.run(file, data=DATA, out="out", workers=0)
    assert resumed.trained == 2
    pd.testing.assert_frame_equal(numbers(whole), numbers(resumed), check_exact=True)


def test_a_model_keeps_the_files_that_it_reads_and_no_others():
    file = spec("{model: 'nets:Reads', max_epochs: 2}")
    out = search.run(file, data=DATA, out="out", workers=0).out.absolute()
    expected = search.predict(out, DATA)
    assert not list(out.rglob("labels*"))

    np.save("project/tables/scale.npy", 3.0)
    with pytest.raises(InputError, match=r"tables/scale\.npy has changed"):
        search.run(file, data=DATA, out=out, seeds=3, workers=0)

    shutil.rmtree("project")
    Path("sizes.json").write_text('{"outputs": 7}')
    model = shutil.copytree(out / "model", "elsewhere")
    pd.testing.assert_frame_equal(search.predict(model, DATA), expected)
    assert search.run(out / "spec.yaml", data=DATA, out=out, seeds=3, workers=0).trained == 1


@pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU")
def test_a_gpu_that_is_not_there_is_refused():
    with pytest.raises(InputError, match="no GPU"):
        search.run(spec("{max_epochs: 1}"), data=DATA, workers=0, gpus_per_pack=1)


@pytest.mark.system
def test_a_debugger_stops_in_the_model_and_ray_is_never_imported():
    save_dataset(DATA, "data")
    file = spec("{model: 'nets:Acts', act: break}")
    done = subprocess.run(
        [sys.executable, "-X", "importtime", PRIVTUNE, "run", file, "--data=data", "--workers=0"],
        input="p 'act', self.act\nquit\n",
        capture_output=True,
        text=True,
        env=os.environ | {"RAY_ADDRESS": "ray://unused"},
    )
    assert "('act', 'break')" in done.stdout
    assert done.returncode == 1
    assert "Stopped." in done.stderr
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "torch" in imported
    assert "ray" not in imported
