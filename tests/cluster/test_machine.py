"""The limits, the temporary folder and the compiler of a machine."""

import os
import socket
from pathlib import Path
from types import SimpleNamespace

import pytest

from privtune.cluster import autoscaling, capacity, gpu_probe
from privtune.cluster.machine import limits, temporary_folder
from privtune.cluster.machine.compiler import torch_variables
from privtune.cluster.machine.limits import NodeResources, allowed_cpus, node_resources
from privtune.cluster.machine.temporary_folder import ray_temporary_folder
from privtune.cluster.survey import probe_all_gpus
from privtune.cluster.worker_size import WorkerSize
from privtune.core import InputError, PrivtuneError
from privtune.search.execution.preflight import MemoryNeed, Request, check_this_machine

from batch_support import long_folder

GB = 10**9


@pytest.fixture
def cgroups(monkeypatch, tmp_path):
    """A function that lays out the files of a machine with 64 CPUs and 256 GB."""
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    memory = SimpleNamespace(total=256 * GB, available=250 * GB)
    monkeypatch.setattr(limits.psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(limits, "_OWN_PROCESS", tmp_path)
    monkeypatch.delenv("SLURM_CPUS_ON_NODE", raising=False)

    def lay_out(version, files, own="/job/step", mounted="/"):
        controllers = {1: "cpu,cpuacct,memory", 2: ""}[version]
        kind = {1: f"cgroup cgroup rw,{controllers}", 2: "cgroup2 cgroup2 rw"}[version]
        Path("cgroup").write_text(f"7:cpuset:/elsewhere\n0:{controllers}:{own}\n")
        mounts = [
            "1 0 8:1 / / rw - ext4 /dev/a rw",
            f"2 1 0:9 {mounted} {tmp_path}/c\\040g rw - {kind}",
        ]
        Path("mountinfo").write_text("\n".join(mounts))
        for name, text in files.items():
            Path("c g", name).parent.mkdir(parents=True, exist_ok=True)
            Path("c g", name).write_text(f"{text}\n")

    return lay_out


@pytest.mark.parametrize(("quota", "cpus"), [(0.05, 1), (0.5, 1), (1.5, 1), (6, 6), (100, 64)])
@pytest.mark.parametrize("level", [".", "job", "job/step"])
@pytest.mark.parametrize("version", [1, 2])
def test_a_quota_on_any_level_limits_the_cpus(cgroups, version, level, quota, cpus):
    files = {}
    for folder in (".", "job", "job/step"):
        microseconds = int(quota * 50_000) if folder == level else None
        if version == 1:
            files[f"{folder}/cpu.cfs_quota_us"] = microseconds or -1
            files[f"{folder}/cpu.cfs_period_us"] = 50_000
        else:
            files[f"{folder}/cpu.max"] = f"{microseconds or 'max'} 50000"
    cgroups(version, files)
    assert node_resources() == NodeResources(cpus, 250 * GB)


def test_a_container_that_sees_only_its_own_cgroup_finds_its_limit(cgroups):
    files = {"cpu.cfs_quota_us": 300, "cpu.cfs_period_us": 100}
    cgroups(1, files, own="/docker/abc", mounted="/docker/abc")
    assert allowed_cpus() == 3


def test_the_smallest_of_quota_affinity_and_slurms_share_counts(cgroups, monkeypatch):
    cgroups(2, {"cpu.max": "800 100"})
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {0, 1, 2, 3})
    assert allowed_cpus() == 4
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "3")
    assert allowed_cpus() == 3


@pytest.mark.parametrize(("gigabytes", "cpus"), [(0.2, 1), (2, 1), (4, 4), (100, 64)])
@pytest.mark.parametrize(
    ("version", "name", "unlimited"),
    [
        (1, "memory.limit_in_bytes", 2**63 - 4096),
        (2, "memory.max", "max"),
        (2, "memory.high", "max"),
    ],
)
def test_a_limit_on_memory_bounds_the_workers_the_store_and_the_models(
    cgroups, version, name, unlimited, gigabytes, cpus
):
    limit = int(gigabytes * GB)
    cgroups(version, {f"job/{name}": limit, f"job/step/{name}": unlimited})

    resources = node_resources()
    assert resources.cpus == cpus
    assert 75 * 2**20 <= resources.object_store_memory < 10 * GB, "Ray would refuse this store"
    assert resources.object_store_memory < resources.memory <= max(limit, 0.6 * GB)

    check_this_machine(MemoryNeed(0.1 * GB, "small"), Request(None, 1, None))
    if gigabytes < 1:  # A larger model would be checked against a GPU, if there is one.
        with pytest.raises(InputError, match=r"this machine has 0\.2 GB"):
            check_this_machine(MemoryNeed(0.3 * GB, "large"), Request(None, 1, None))


def test_the_workers_of_a_kuberay_pod_stay_within_its_limit():
    pod = autoscaling._node({"CPU": 16, "memory": 16 * GB, "object_store_memory": 4.8 * GB})
    assert capacity.workers_that_fit([pod], WorkerSize(1), memory=4 * GB) == 4


@pytest.mark.parametrize("variable", ["TMPDIR", "RAY_TMPDIR"])
def test_a_long_folder_gets_a_short_path_for_the_length_of_the_block(variable, monkeypatch):
    monkeypatch.delenv("RAY_TMPDIR", raising=False)
    scratch = long_folder()
    monkeypatch.setenv(variable, str(scratch))
    with ray_temporary_folder() as folder, socket.socket(socket.AF_UNIX) as listener:
        listener.bind(f"{folder}/{'s' * 74}")
    assert not folder.parent.exists()
    assert (scratch / ("s" * 74)).is_socket()


def test_a_folder_that_cannot_serve_is_named(monkeypatch):
    Path("file").touch()
    monkeypatch.setenv("RAY_TMPDIR", "file/below")
    with pytest.raises(PrivtuneError, match="file/below: Ray cannot keep its files there"):
        ray_temporary_folder().__enter__()

    monkeypatch.setenv("RAY_TMPDIR", str(long_folder()))
    monkeypatch.setattr(temporary_folder, "_SHORT_FOLDERS", ("absent",))
    with pytest.raises(PrivtuneError, match="too long for Ray's sockets"):
        ray_temporary_folder().__enter__()


def test_a_gpu_node_without_a_compiler_is_a_problem_until_torch_is_told_not_to_compile(monkeypatch):
    pytest.importorskip("triton")
    monkeypatch.setattr(gpu_probe, "probe_gpu", lambda: "a card")
    monkeypatch.setattr("torch.cuda.device_count", lambda: 1)
    monkeypatch.delenv("TORCH_DISABLE_NATIVE_JIT", raising=False)
    monkeypatch.setenv("CC", "absent")
    with pytest.raises(PrivtuneError, match=r"has no C compiler.*TORCH_DISABLE_NATIVE_JIT=1"):
        probe_all_gpus(expected=1)

    for name, value in torch_variables().items():
        monkeypatch.setenv(name, value)
    assert probe_all_gpus(expected=1) == ["a card"]
    with pytest.raises(PrivtuneError, match="offers 2 GPUs to Ray, and torch sees 1"):
        probe_all_gpus(expected=2)
