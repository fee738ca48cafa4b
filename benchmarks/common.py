"""What the benchmarks share."""

import json
import os
import platform
import socket
import sys
import time
from contextlib import suppress
from pathlib import Path

import psutil
import torch

DEPTHS = (1, 2, 3, 5, 7, 10)
WIDTHS = (4, 8, 16, 32, 64, 128)
FIRST_SEED = 789
ROWS_VARIABLE = "BENCHMARK_ROWS"


def hardware(device="cpu"):
    if device != "cpu":
        return f"{torch.cuda.get_device_name()}, torch {torch.__version__}"
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.split(": ")[1] for line in lines if "model name" in line), platform.machine())
    capability = torch.backends.cpu.get_cpu_capability()
    return f"{name} ({capability}), {os.cpu_count()} cores, torch {torch.__version__}"


def describe(dataset):
    return dataset.name + " (synthetic)" * dataset.synthetic


def verdict(value, target, at_most=False):
    if target is None:
        return ""
    met = value <= target if at_most else value >= target
    return f" (target {target:g}: {'met' if met else 'MISSED'})"


def record(what, data, against, ratio, target=None, at_most=False):
    """Print a ratio, and note it as a row of the manual's table if table.py is collecting those."""
    print(f"{what}, against {against}: {ratio:.2f}{verdict(ratio, target, at_most)}", flush=True)
    if rows := os.environ.get(ROWS_VARIABLE):
        with Path(rows).open("a") as file:
            print(json.dumps([what, data, against, ratio]), file=file)


def require_loopback(parser):
    if [name for _, name in socket.if_nameindex() if psutil.net_if_stats()[name].isup] != ["lo"]:
        parser.error("stock Ray probes the network: run this with loopback alone, as --help shows")


def environment(**variables):
    """Return the variables for a command that is measured."""
    inherited = os.environ | {
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "PYTHONPATH": str(Path(__file__).resolve().parent),
    }
    for name in ("MLFLOW_TRACKING_URI", "RAY_ADDRESS"):
        inherited.pop(name, None)
    return inherited | variables


def measure(command, folder, **variables):
    """Run a command to its end. Return its seconds and its peak summed RSS in GB."""
    log = folder / "log"
    started, peak = time.perf_counter(), 0
    with log.open("w") as file:
        process = psutil.Popen(
            command, cwd=folder, env=environment(**variables), stdout=file, stderr=file
        )
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            with suppress(psutil.TimeoutExpired):
                process.wait(2)
    if process.returncode:
        sys.exit(log.read_text()[-3000:])
    return time.perf_counter() - started, peak / 1e9
