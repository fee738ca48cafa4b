"""The CPUs and the memory that this process may use.

Ray reads only the cgroup at the top of the hierarchy, which is the right one under Docker alone.
Slurm and systemd put a process several levels down, with the limit on any level above it.
"""

import logging
import math
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import psutil

_WORKER_BYTES = 600_000_000
"""What a worker takes with torch loaded, before its models."""
_RESERVED_BYTES = 1_500_000_000
"""What the command itself, the process that writes to MLflow and Ray's own processes take."""
_OBJECT_STORE_SHARE = 0.3
_MAX_OBJECT_STORE_BYTES = 8_000_000_000
"""From 10 GB on, Ray refuses to start unless /dev/shm is as large as the store."""
_OWN_PROCESS = Path("/proc/self")

_log = logging.getLogger("privtune")


@dataclass(frozen=True)
class NodeResources:
    """What a Ray node offers. Memory is in bytes."""

    cpus: int
    memory: int
    """It includes the object store, of which privtune uses little. Ray's default leaves it out."""
    object_store_memory: int | None = None
    """None leaves the amount to Ray."""


def node_resources() -> NodeResources:
    """Return the resources of a Ray node that stays within this process's limits."""
    cpus = allowed_cpus()
    memory = allowed_memory()

    # However small the limit is, one worker gets to try.
    for_workers = max(memory - _RESERVED_BYTES, _WORKER_BYTES)
    workers = for_workers // _WORKER_BYTES
    if workers < cpus:
        _log.info(
            "Using %d of %d CPUs, because %.1f GB of memory hold no more workers.",
            workers,
            cpus,
            memory / 1e9,
        )
        cpus = workers

    machine = psutil.virtual_memory()
    if memory == machine.total:
        return NodeResources(cpus, machine.available)
    object_store = min(int(for_workers * _OBJECT_STORE_SHARE), _MAX_OBJECT_STORE_BYTES)
    return NodeResources(cpus, for_workers, object_store)


def allowed_cpus() -> int:
    """Return how many whole CPUs this process may use, and at least one: 1.5 and 0.5 give 1."""
    limits: list[float] = [os.cpu_count() or 1, *_cpu_quotas()]
    if hasattr(os, "sched_getaffinity"):
        limits.append(len(os.sched_getaffinity(0)))

    # Some sites allot CPUs to a job without confining it to them.
    allotted = os.environ.get("SLURM_CPUS_ON_NODE", "")
    if allotted.isdecimal():
        limits.append(int(allotted))
    return max(1, math.floor(min(limits)))


def allowed_memory() -> int:
    """Return the bytes of memory that this process and its children may use together."""
    limits = [psutil.virtual_memory().total]
    for folder in _cgroup_folders("memory"):
        # The first file is version 1's. Above `memory.high`, a process is slowed to a crawl.
        for name in ("memory.limit_in_bytes", "memory.max", "memory.high"):
            limit = _read(folder / name)
            if limit.isdecimal():
                limits.append(int(limit))
    return min(limits)


def _cpu_quotas() -> Iterator[float]:
    """Yield each quota in CPUs. A cgroup without one has `max` in version 2, and -1 in 1."""
    for folder in _cgroup_folders("cpu"):
        quota, _, period = _read(folder / "cpu.max").partition(" ")
        if not quota:
            quota = _read(folder / "cpu.cfs_quota_us")
            period = _read(folder / "cpu.cfs_period_us")
        if quota.isdecimal() and period.isdecimal():
            yield int(quota) / int(period)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """Yield the folders of this process's cgroup and of those above it, in both versions."""
    own_cgroups = {}
    for line in _read(_OWN_PROCESS / "cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            own_cgroups["cgroup2"] = PurePosixPath(path)
        elif controller in controllers.split(","):
            own_cgroups["cgroup"] = PurePosixPath(path)

    for line in _read(_OWN_PROCESS / "mountinfo").splitlines():
        mount, _, file_system = line.partition(" - ")
        kind, *_, options = file_system.split(" ")
        is_other_controller = kind == "cgroup" and controller not in options.split(",")
        if kind not in own_cgroups or is_other_controller:
            continue

        # A container often has only its own part of the hierarchy mounted.
        mounted_cgroup, mount_point = map(_unescape, mount.split(" ")[3:5])
        if own_cgroups[kind].is_relative_to(mounted_cgroup):
            below_mount = own_cgroups[kind].relative_to(mounted_cgroup)
        else:
            below_mount = PurePosixPath()
        for level in (below_mount, *below_mount.parents):
            yield Path(mount_point, level)


def _unescape(field: str) -> str:
    """Undo the octal escapes with which `mountinfo` writes spaces and backslashes."""
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), field)


def _read(file: Path) -> str:
    """Return a file's text, or nothing where this system lacks the file."""
    try:
        return os.fsdecode(file.read_bytes()).strip()
    except OSError:
        return ""
