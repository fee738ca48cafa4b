"""If one of these fails after an upgrade of Ray, mend cluster/ray_internals.py."""

import inspect
import pkgutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from privtune.cluster import ray_internals
from privtune.cluster.ray_internals import PrivateName, resolve
from privtune.core import PrivtuneError


@pytest.mark.parametrize("name", PrivateName)
def test_ray_still_has_the_private_name(name):
    resolve(name)


def test_the_token_loader_still_has_a_cache_to_reset():
    assert callable(resolve(PrivateName.TOKEN_LOADER).instance().reset_cache)


def test_a_name_that_ray_has_moved_is_reported_by_name(monkeypatch):
    monkeypatch.delattr("ray.air._internal.usage.tag_callbacks")
    with (
        pytest.raises(PrivtuneError, match=r"Ray has no ray\.air\._internal\.usage:tag_callbacks"),
        ray_internals.tune_patches(),
    ):
        pass


def test_tune_copies_the_s3_secret_to_workers_only_without_the_patches():
    with ray_internals.tune_patches():
        assert "AWS_SECRET_ACCESS_KEY" not in resolve(PrivateName.TUNE_COPIED_VARIABLES)
    assert "AWS_SECRET_ACCESS_KEY" in resolve(PrivateName.TUNE_COPIED_VARIABLES)


def test_importing_the_module_imports_no_ray():
    code = "import sys, privtune.cluster.ray_internals; assert 'ray' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_tunes_statistics_still_import_mlflow_without_the_patches():
    usage = pkgutil.resolve_name(PrivateName.TUNE_CALLBACK_STATISTICS.partition(":")[0])
    assert "integrations.mlflow import" in inspect.getsource(usage)


@pytest.mark.usefixtures("ray_cluster")
def test_a_private_ray_has_no_spare_processes():
    programs = set()
    for child in psutil.Process().children():
        with suppress(psutil.Error):
            programs |= {Path(word).name for word in child.cmdline()[:3]}
    assert "raylet" in programs
    assert not programs & {"monitor.py", "log_monitor.py", "dashboard.py"}
