"""The module that runs on a cluster's head, here with a Python that has no package installed."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

from privtune.cluster import head


def call(*arguments, **variables):
    """Run a copy of the module from where Ray would unpack it, and return its answer."""
    Path("session/logs").mkdir(parents=True)
    Path("session/runtime_resources/package").mkdir(parents=True)
    copy = shutil.copy(head.__file__, "session/runtime_resources/package")
    command = [sys.executable, "-I", "-S", copy, *arguments]
    last_line = subprocess.check_output(command, env=variables, text=True).splitlines()[-1]
    return json.loads(last_line.removeprefix(head.ANSWER_PREFIX))


def test_a_head_without_privtune_describes_itself_without_its_passwords(tmp_path):
    uri = "postgresql://me:secret@database/mlflow?password=secret"
    paths = [str(tmp_path), str(tmp_path / "absent")]
    described = call("describe", *paths, MLFLOW_TRACKING_URI=uri, PRIVTUNE_HOME="home")

    assert described["versions"]["privtune"] == "not installed"
    assert described["versions"]["Python"] == head.versions()["Python"]
    assert described["mlflow"] == "postgresql://database/mlflow"
    assert described["home"] == str(tmp_path / "home")
    assert described["log_folder"] == str(tmp_path / "session/logs")
    assert described["existing_paths"] == [str(tmp_path)]


def test_an_archive_leaves_out_checkpoints_and_hidden_files():
    for name in ("search.json", "records/1.json", "records/.part", "checkpoints/1", ".lock"):
        Path("out", name).parent.mkdir(parents=True, exist_ok=True)
        Path("out", name).touch()

    with zipfile.ZipFile(call("archive", "out", "out.zip")) as archive:
        assert sorted(archive.namelist()) == ["records/", "records/1.json", "search.json"]
