"""Which Ray a command connects to, and what its workers get from the command's surroundings."""

import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
import ray.util.client

from privtune import search
from privtune.cluster.session import ray_session
from privtune.core import InputError, PrivtuneError

from batch_support import long_folder, write_stray_scripts
from support import program, wait_until


@pytest.mark.parametrize("address", ["ray://127.0.0.1:9", "http://me:secret@127.0.0.1:9"])
def test_a_url_in_ray_address_is_refused_with_a_pointer_to_submit(address, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", address)
    with pytest.raises(InputError, match="privtune submit --address") as refusal:
        ray_session()
    assert "secret" not in str(refusal.value)


def test_a_caller_that_is_connected_through_ray_client_is_refused(monkeypatch):
    monkeypatch.setattr(ray.util.client.ray, "is_connected", lambda: True)
    with pytest.raises(InputError, match=r"Ray Client.*privtune submit"):
        ray_session()


@pytest.mark.usefixtures("no_tracking")
def test_doctor_passes_the_refusal_on_and_does_not_judge_the_gpus(monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "ray://127.0.0.1:9")
    gpus, _, cluster, *_ = search.doctor()
    assert (gpus.state, cluster.state) == ("note", "problem")
    assert cluster.finding.startswith("RAY_ADDRESS=ray://127.0.0.1:9: privtune cannot work")


@pytest.mark.system
def test_a_ray_that_dies_as_it_starts_gets_advice_that_works_and_leaves_no_process():
    before = set(psutil.Process().children())

    def started():
        return {child.name(): child for child in set(psutil.Process().children()) - before}

    def kill_raylet():
        wait_until(lambda: "raylet" in started())
        started()["raylet"].kill()

    with ThreadPoolExecutor() as threads:
        threads.submit(kill_raylet)
        with pytest.raises(PrivtuneError, match=r"Ray did not start.*same command"), ray_session():
            pass
    assert not started()

    with ray_session():
        assert ray.get(ray.remote(lambda: 7).remote()) == 7


@contextmanager
def cgroup_below_a_quota(cpus):
    """Yield the file through which a process joins a cgroup whose parent has a quota of CPUs."""
    cgroups = Path("/proc/self/cgroup").read_text() if sys.platform == "linux" else ""
    own = re.search(r"[:,]cpu(?:,\w+)*:/(.*)", cgroups)
    if own is None:
        pytest.skip("needs the CPU controller of cgroup v1")
    parent = Path("/sys/fs/cgroup/cpu", own[1], f"privtune-{os.getpid()}")
    if not os.access(parent.parent, os.W_OK):
        pytest.skip("needs the right to make a cgroup")

    child = parent / "step"
    child.mkdir(parents=True)
    try:
        period = int((parent / "cpu.cfs_period_us").read_text())
        (parent / "cpu.cfs_quota_us").write_text(str(int(cpus * period)))
        yield child / "cgroup.procs"
    finally:
        wait_until(lambda: not (child / "cgroup.procs").read_text())
        child.rmdir()
        parent.rmdir()


@pytest.mark.parametrize("quota", [0.9, 1.5])
def test_a_real_quota_on_a_parent_cgroup_is_heeded(quota):
    code = "from privtune.cluster.machine.limits import allowed_cpus; print(allowed_cpus())"
    with cgroup_below_a_quota(quota) as members:
        command = ["sh", "-c", f'echo $$ >{members}; exec "$@"', "-", sys.executable, "-c", code]
        assert subprocess.check_output(command, text=True) == "1\n"


PRIVATE_RAY = """
import os, ray
from privtune.cluster.machine import limits
from privtune.cluster.session import private_ray

def in_worker():
    import statistics, timeit
    return os.getcwd(), os.environ.get("TORCH_DISABLE_NATIVE_JIT")

limits.allowed_memory = lambda: 2_500_000_000
with private_ray(None, 0):
    assert not ray.get_runtime_context().runtime_env, "Ray uploaded the current folder"
    assert ray.get(ray.remote(in_worker).remote()) == (os.getcwd(), "1")
    offered = ray.cluster_resources()
    assert offered["CPU"] == 1, offered
    assert abs(offered["memory"] - 1e9) < 1e6, offered
"""


@pytest.mark.system
def test_a_private_ray_under_uv_run_with_little_memory_no_compiler_and_a_long_tmpdir():
    pytest.importorskip("triton")
    witness, scratch = write_stray_scripts(), long_folder()
    # Ray recognises `uv run` by the command line of a parent process.
    Path("uv").symlink_to(program("bash"))
    Path("run").write_text(f"{shlex.join([sys.executable, '-P', '-c', PRIVATE_RAY])}\nexit $?")

    variables = os.environ | {"TMPDIR": str(scratch), "CC": "absent"}
    done = subprocess.run(["./uv", "run"], env=variables, capture_output=True, timeout=300)
    assert done.returncode == 0, done.stderr.decode()
    assert not witness.exists(), witness.read_text()
    assert list(scratch.glob("ray/session_2*/logs/raylet.out"))
