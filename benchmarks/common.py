"""What the benchmarks share."""

import os
import platform
from pathlib import Path

import torch

DEPTHS = (1, 2, 3, 5, 7, 10)
WIDTHS = (4, 8, 16, 32, 64, 128)
FIRST_SEED = 789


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
