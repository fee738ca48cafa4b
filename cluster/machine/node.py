"""One node of a cluster, as node.sh and slurm.sh run it: `python -m ... OPTION...`.

The options go to `ray start`. By itself, that command ignores most limits of a container, fails
under a long TMPDIR, exits with 1 when it is asked to stop, and may leave processes behind.
"""

import ctypes
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path

import psutil

from privtune.cluster.machine.compiler import torch_variables
from privtune.cluster.machine.limits import node_resources
from privtune.cluster.machine.temporary_folder import ray_temporary_folder, short_path
from privtune.core.errors import PrivtuneError

_STOP_SECONDS = 15
"""How long Ray gets to stop by itself. Slurm and Kubernetes kill a process after 30 seconds."""
_POLL_SECONDS = 0.2
_PR_SET_PDEATHSIG = 1
_PR_SET_CHILD_SUBREAPER = 36


def run_node(options: Sequence[str]) -> int:
    """Run a node until a signal stops it or Ray fails, and return the exit status."""
    stop_requested = threading.Event()
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        # A signal that the caller ignores, as `nohup` does, stays ignored.
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda *_: stop_requested.set())

    # A process whose parent dies then becomes a child of this one, which can still find it.
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)

    # The dashboard also has a socket in Python's temporary folder.
    with ray_temporary_folder() as folder, short_path(Path(tempfile.gettempdir())) as tmpdir:
        # Of an option that is given twice, the later one counts, which is the user's.
        start = ["start", "--block", *_default_options(folder), *options]
        ray = subprocess.Popen(
            [sys.executable, "-m", "privtune.cluster.machine.ray_command", *start],
            env=_variables(folder, tmpdir),
            # Ray also stops if this process is killed.
            preexec_fn=lambda: _prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
        )
        try:
            while ray.poll() is None and not stop_requested.wait(_POLL_SECONDS):
                _reap_orphans(ray.pid)
            ray.terminate()
            with suppress(subprocess.TimeoutExpired):
                ray.wait(_STOP_SECONDS)
        finally:
            _kill_descendants()
    return 0 if stop_requested.is_set() or ray.returncode == 0 else 1


def _default_options(folder: Path) -> list[str]:
    resources = asdict(node_resources())
    resources["num_cpus"] = resources.pop("cpus")
    options = [f"--{name.replace('_', '-')}={size}" for name, size in resources.items() if size]
    if folder.is_symlink() or os.environ.get("RAY_TMPDIR"):
        # A node would otherwise use the same path as the head, whatever its own variables say.
        options.append(f"--temp-dir={folder}/ray")
    return options


def _variables(folder: Path, tmpdir: Path) -> dict[str, str]:
    defaults = {
        # Ray would wait 30 seconds for the workers to end, although they have checkpoints.
        "RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S": "2",
        # Under `uv run`, the head would upload its current folder in order to start a job.
        "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
    }
    required = {
        # Some of Ray's own processes would import a random.py in the current folder.
        "PYTHONSAFEPATH": "1",
        "TMPDIR": str(tmpdir),
        "RAY_AUTH_MODE": "token",
        "RAY_TMPDIR": str(folder),
        "RAY_USAGE_STATS_ENABLED": "0",
        # Ray posts one report even with its statistics off, so it goes to a closed local port.
        "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9",
    }
    return defaults | dict(os.environ) | torch_variables() | required


def _reap_orphans(ray_pid: int) -> None:
    """Collect the adopted processes that have ended, which would otherwise stay as zombies."""
    if sys.platform != "linux":
        return
    while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
        if ended.si_pid == ray_pid:
            return
        os.waitpid(ended.si_pid, 0)


def _kill_descendants() -> None:
    # A process may start another between the listing and its death, so this takes several rounds.
    for _ in range(5):
        descendants = psutil.Process().children(recursive=True)
        for process in descendants:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(descendants, timeout=1)


def _prctl(option: int, value: int) -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(option, ctypes.c_ulong(value))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        sys.exit(run_node(sys.argv[1:]))
    except PrivtuneError as error:
        sys.exit(f"Error: {error}")
