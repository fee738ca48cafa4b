"""A run that fails leaves its traceback, and can be trained again."""

from pathlib import Path

import pytest
from typer.testing import CliRunner

from privtune import search
from privtune.cli.app import app
from privtune.core import InputError, PrivtuneError

from fault_support import DATA, finished
from support import mlflow_runs

pytestmark = [pytest.mark.system, pytest.mark.usefixtures("ray_cluster")]
CPUS = 2
MODEL = """
import os
import torch

class Net(torch.nn.Linear):
    def __init__(self, inputs, fussy=False, device="cpu"):
        super().__init__(inputs, 2)
        self.is_chosen = fussy and torch.initial_seed() == 790

    def forward(self, x):
        {check}
        return super().forward(x)
"""


def write_model(check):
    Path("moody.py").write_text(MODEL.format(check=check))


def test_a_run_that_raises_fails_alone_and_is_retried_only_on_request(tmp_path):
    obstacle = tmp_path / "obstacle"
    obstacle.touch()
    write_model(f"assert not (self.is_chosen and os.path.exists('{obstacle}')), 'not this seed'")
    space = {"model": "moody:Net", "fussy": [False, True], "max_epochs": 2}
    spec = {"name": "raises", "seeds": 3, "space": space}

    result = search.run(spec, data=DATA, out="out")
    (failed,) = result.runs.query("status == 'failed'").itertuples()
    assert (failed.seed, failed.error) == (790, "AssertionError: not this seed")
    assert result.summary.set_index("fussy")["n"].to_dict() == {False: 3, True: 2}
    assert result.runs["device"].str.startswith("CPU (").all()
    traceback_file = result.tracebacks[failed.error]
    assert 'moody.py", line 11, in forward' in traceback_file.read_text()

    client, logged = mlflow_runs(result.experiment)
    (logged_failure,) = [run for run in logged["seed"] if run.info.status == "FAILED"]
    copy = client.download_artifacts(logged_failure.info.run_id, "traceback.txt", str(tmp_path))
    assert Path(copy).read_text() == traceback_file.read_text()

    obstacle.unlink()
    before = finished("out")
    del before[traceback_file.stem]
    assert search.run(spec, data=DATA, out="out").trained == 0
    result = search.run(spec, data=DATA, out="out", retry_failed=True)
    assert result.trained == 1
    assert result.runs["status"].tolist() == ["finished"] * 6
    assert finished("out").items() >= before.items()
    assert not traceback_file.exists()
    assert [run.info.status for run in mlflow_runs(result.experiment)[1]["seed"]] == [
        "FINISHED"
    ] * 6

    write_model("pass")
    with pytest.raises(InputError, match=r"holds a different search: moody\.py has changed"):
        search.run(spec, data=DATA, out="out", retry_failed=True)


@pytest.mark.usefixtures("no_tracking")
def test_a_broken_model_stops_the_search_early_and_can_be_mended(caplog):
    write_model("raise KeyError('typo')")
    space = {"model": "moody:Net", "device": "cpu", "lr": [0.01, 0.1], "max_epochs": 1}
    spec = {"seeds": 15, "space": space}
    result = search.run(spec, data=DATA, out="out", workers=0)
    assert set(result.runs["status"]) == {"failed"}
    assert 10 <= len(result.runs) < 30
    assert "all failed in the same way" in caplog.text
    assert set(result.runs["device"]) == {"cpu"}  # The user's key keeps its column.

    write_model("pass")
    with pytest.raises(InputError, match=r"moody\.py has changed .* Add `retry_failed`"):
        search.run(spec, data=DATA, out="out")
    result = search.run(spec, data=DATA, out="out", retry_failed=True, workers=0)
    assert result.runs["status"].tolist() == ["finished"] * 30
    assert Path("out/code/moody.py").read_text() == Path("moody.py").read_text()
    assert not list(Path("out/errors").iterdir())


@pytest.mark.usefixtures("no_tracking")
def test_the_command_fails_when_no_run_finished_and_says_where_the_traceback_is():
    write_model("raise KeyError('typo')")
    Path("spec.yaml").write_text("{seeds: 2, space: {model: 'moody:Net'}}")
    done = CliRunner().invoke(app, ["run", "spec.yaml", "--data=demo", "--out=out", "--workers=0"])
    assert isinstance(done.exception, PrivtuneError)
    assert "No run finished" in str(done.exception)
    assert "2 failed: KeyError: 'typo'." in done.output
    assert "--retry-failed" in done.output
    named_file = done.output.partition("Traceback: ")[2].splitlines()[0]
    assert "raise KeyError('typo')" in Path(named_file).read_text()


@pytest.mark.usefixtures("no_tracking")
def test_a_run_that_takes_its_worker_down_every_time_fails_alone():
    write_model("self.is_chosen and os._exit(1)")
    spec = {"seeds": 2, "space": {"model": "moody:Net", "fussy": True, "max_epochs": 2}}
    result = search.run(spec, data=DATA)
    assert result.runs["status"].tolist() == ["finished", "failed"]
    assert result.runs["error"][1].startswith("its worker died 3 times with no progress")
