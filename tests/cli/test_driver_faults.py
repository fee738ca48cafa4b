"""Searches whose main process, the driver, is killed or meets another one."""

import subprocess
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from privtune.features import save_dataset

from fault_support import DATA, assert_whole, finished, write_slow_search
from support import PRIVTUNE, privtune, wait_until

pytestmark = pytest.mark.system

RUN = ["run", "spec.yaml", "--data", "data", "--workers=1", "--out"]


def start(*arguments):
    return psutil.Popen([PRIVTUNE, *arguments], stderr=subprocess.PIPE, text=True)


def test_a_driver_that_is_killed_after_its_last_run_resumes():
    """It is writing the report and the last of MLflow. The soak kills it while it trains."""
    save_dataset(DATA, "data")
    write_slow_search("killed", epochs=3, seeds=12)
    driver = start(*RUN, "out")
    wait_until(lambda: len(finished("out")) == 36)
    kept = finished("out")
    children = driver.children(recursive=True)
    driver.kill()
    # The process that logs to MLflow is killed too. It would otherwise finish its work.
    for child in children:
        with suppress(psutil.NoSuchProcess):
            if "privtune.results.tracking.follow" in child.cmdline():
                child.kill()
    assert driver.wait() == -9
    assert finished("out") == kept
    psutil.wait_procs(children, 30)
    driver.stderr.close()

    privtune(*RUN, "out")
    assert_whole("out", kept)


def test_searches_share_a_new_store_but_never_a_folder(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{Path.cwd()}/new.db")
    save_dataset(DATA, "data")
    for name in ("one", "two"):
        Path(f"{name}.yaml").write_text("{seeds: 2, space: {max_epochs: 2}}")
    names = ("one", "one", "two")
    drivers = [start("run", f"{name}.yaml", "--data", "data", "--workers=1") for name in names]
    errors = [driver.communicate(timeout=300)[1] for driver in drivers]
    assert sorted(driver.returncode for driver in drivers) == [0, 0, 2], errors
    assert "runs/one: another search is running" in errors[0] + errors[1]
    for name in ("one", "two"):
        assert_whole(f"runs/{name}", {})
