"""The installed command, as a user runs it."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pandas as pd
import psutil
import pytest

from privtune.features import save_dataset

from fault_support import SLOW_MODEL
from support import PRIVTUNE, ROOT, mlflow_runs, privtune, small_dataset, snapshot, wait_until


def test_help_imports_nothing_heavy():
    done = privtune("--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "reproduce" in done.stdout
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "pandas", "pyarrow", "pydantic", "torch", "ray", "mlflow"}


def test_demo_data_says_that_it_is_synthetic():
    assert "synthetic" in privtune("data", "demo", "--out", "data").stdout
    stats = json.loads(privtune("data", "stats", "data", "--json").stdout)
    assert stats["splits"]["train"] == {"private": 787, "public": 2347}
    expected = {"images": 6793, "entities": 80, "scenes": 365, "positive": "private"}
    assert stats.items() >= (expected | {"synthetic": True}).items()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("reproduce mlp-grid --data demo --set depht=3", "Did you mean 'depth'?"),
        ("reproduce mlp-grid --data nowhere", "nowhere: no such dataset folder"),
        ("reproduce mlp-grid --data demo --out mine", "mine: holds something other than a search"),
        ("reproduce mlp-gird --data demo", "Did you mean 'mlp-grid'?"),
        ("data import mine/labels.csv --out data", "labels.csv: only one class, '[red]\\x1b[2j'"),
        ("data import absent.csv --out data", "absent.csv: cannot be read"),
        ("ui", "no MLflow store"),
    ],
)
def test_bad_input_is_one_line_and_status_2_before_ray(arguments, message, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    Path("mine").mkdir()
    Path("mine/labels.csv").write_text("image,label\nfirst.jpg,[red]\x1b[2J\n")
    before = snapshot(".")
    done = privtune(*arguments.split(), check=False)
    lines = done.stderr.splitlines()
    (shown,) = (line for line in lines if not line.startswith("import time:"))
    assert (done.returncode, done.stdout) == (2, "")
    assert message in shown
    assert "ray" not in {line.split("|")[-1].strip() for line in lines}
    assert snapshot(".") == before


@pytest.mark.system
def test_ctrl_c_stops_cleanly_and_the_same_command_resumes():
    save_dataset(small_dataset(), "data")
    Path("slow.py").write_text(SLOW_MODEL)
    Path("spec.yaml").write_text(
        "{name: stop, seeds: 2, space: {model: 'slow:Slow', max_epochs: [1, 15]}}"
    )
    arguments = ["run", "spec.yaml", "--data", "data", "--workers", "1"]
    search = psutil.Popen(
        [PRIVTUNE, *arguments], stderr=subprocess.PIPE, text=True, start_new_session=True
    )
    wait_until(lambda: list(Path().glob("runs/stop/records/*.json")))
    children = search.children(recursive=True)
    os.killpg(search.pid, signal.SIGINT)  # A terminal signals the whole process group.
    _, errors = search.communicate(timeout=120)

    assert search.returncode == 1
    assert errors.splitlines()[-1].startswith("Stopped.")
    assert "Traceback" not in errors
    wait_until(lambda: not any(map(is_alive, children)), 30)
    before = pd.read_parquet("runs/stop/runs.parquet")
    assert 0 < len(before) < 4

    done = privtune(*arguments)
    assert f"4 runs on synthetic data: 4 finished ({4 - len(before)} trained now)" in done.stdout
    assert "runs/stop/report.html" in done.stdout
    notices = [line for line in done.stderr.splitlines() if "runs on synthetic data" not in line]
    reuse, device, collapse = notices
    assert f"reused, {4 - len(before)} to train" in reuse
    assert device.startswith("Training on CPU")
    assert "has nearly collapsed" in collapse, "so few epochs leave the model as it started"
    assert len(pd.read_parquet("runs/stop/runs.parquet").merge(before)) == len(before)
    _, runs = mlflow_runs("stop on small (synthetic data)")
    assert [run.info.status for run in runs["seed"]] == ["FINISHED"] * 4


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.system
def test_the_wheel_runs_the_grid_beside_a_users_own_modules(tmp_path):
    listed = subprocess.check_output(["git", "ls-files", "-co", "--exclude-standard"], cwd=ROOT)
    for name in listed.decode().splitlines():
        if (ROOT / name).is_file():
            (tmp_path / "source" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "source" / name).write_bytes((ROOT / name).read_bytes())
    pip = [sys.executable, "-m", "pip", "-q"]
    subprocess.run([*pip, "wheel", "--no-deps", "--no-build-isolation", "./source"], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "env"], check=True)
    python = tmp_path / "env/bin/python"
    install = ["--python", python, "install", "--no-deps", next(tmp_path.glob("*.whl"))]
    subprocess.run([*pip, *install], check=True)
    # The dependencies come from this environment. Its own link to the checkout does not.
    ours = next(path for path in sys.path if path.endswith("site-packages"))
    (next(tmp_path.glob("env/lib/*/site-packages")) / "dependencies.pth").write_text(ours)

    for name in ("models", "features", "search", "cluster", "core", "cli"):
        Path(f"{name}.py").write_text("raise SystemExit('this module is not privtune\\'s')")
    command = ["reproduce", "mlp-grid", "--data", "demo", "--seeds", "1", "--set", "max_epochs=1"]
    subprocess.run([python.with_name("privtune"), *command, "--workers=1"], check=True)
    assert pd.read_parquet("runs/mlp-grid/runs.parquet")["status"].tolist() == ["finished"] * 36
    where = [python, "-c", "import privtune.models as m; print(m.__file__)"]
    assert subprocess.check_output(where, text=True).startswith(str(tmp_path / "env"))


def test_repeated_entities_are_joined_and_two_values_for_another_option_are_refused():
    rows = "".join(f"{n},{['public', 'private'][n % 2]}\n" for n in range(6))
    Path("labels.csv").write_text("image,label\n" + rows)
    for name in "ab":
        Path(name).write_text(f"image,entity\n1,{name}\n")
    command = ["data", "import", "labels.csv", "--entities=a", "--entities=b", "--out=d"]
    done = privtune(*command, "--out=c", check=False)
    assert (done.returncode, "--out" in done.stderr, Path("c").exists()) == (2, True, False)
    privtune(*command, "--out", "d")
    assert json.loads(privtune("data", "stats", "d", "--json").stdout)["entities"] == 2
