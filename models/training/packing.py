"""Which runs train together."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable

import torch

from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.pack import pack_key

CPU_FLOATS = 2_500_000
"""The most that a pack works on in a step. Past this it would fall out of a core's cache."""
_BYTES_PER_FLOAT = 16
"""Four times a float32, which leaves room for the inputs and for temporaries."""


def gpu_floats(share: float = 1) -> float:
    """Return the most that a pack works on in a step, with a share of this process's GPU."""
    return share * int(torch.cuda.get_device_properties().total_memory) / _BYTES_PER_FLOAT


def plan_packs(
    runs: Iterable[Run],
    examples: Examples,
    workers: int = 1,
    floats: float = CPU_FLOATS,
    device: str = "cpu",
) -> list[list[Run]]:
    """Divide `runs` into packs, the costliest first so that the workers end together.

    No pack is more than a worker's share of the work, or works on many more than `floats` numbers
    in a step, unless it is a single run.
    """
    groups: dict[Hashable, list[Run]] = defaultdict(list)
    costs = {}
    for run in runs:
        groups[_group_key(run, examples, torch.device(device))].append(run)
        costs[run] = run.config.size(examples).cost
    cost_per_worker = sum(costs.values()) / workers

    packs = []
    for group in groups.values():
        parts_for_memory = sum(_step_floats(run, examples) for run in group) / floats
        # Without the rounding, a floating-point error could add a part.
        parts_for_balance = round(sum(costs[run] for run in group) / cost_per_worker, 6)
        parts = min(len(group), math.ceil(max(1, parts_for_memory, parts_for_balance)))
        # Dealing the runs out by falling cost gives the parts about the same cost.
        group.sort(key=lambda run: costs[run], reverse=True)
        packs += [group[part::parts] for part in range(parts)]
    return sorted(packs, key=lambda pack: -sum(costs[run] for run in pack))


def _group_key(run: Run, examples: Examples, device: torch.device) -> Hashable:
    """Return a value that is equal for the runs that gain from sharing a pack on a device."""
    stacking = run.config.stacking(examples)
    if stacking is None or not stacking.form_for(device).runs_on(device):
        return run
    is_stacked = stacking.form_for(device) is stacking.net
    return pack_key(run, examples), stacking.net.architecture(run.config) if is_stacked else None


def _step_floats(run: Run, examples: Examples) -> float:
    stacking = run.config.stacking(examples)
    return stacking.floats if stacking else 0
