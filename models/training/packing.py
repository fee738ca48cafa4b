"""Which runs train together."""

import math
from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping

from torch import Tensor, nn

from privtune.models.config import Run
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Inputs
from privtune.models.training.module_pack import ModulePack
from privtune.models.training.pack import Pack, PacksInTurn

CPU_FLOATS = 2_500_000
"""The most that a pack works on in a step. Past this it would fall out of a core's cache."""
GPU_FLOATS = 250_000_000
"""The same on a whole GPU. With as much again three times over for inputs and temporaries, it takes
4 GB. That fits any card, so the packs are known before they are sent, and do not depend on it."""


def plan_packs(
    runs: Iterable[Run],
    examples: Examples,
    workers: int = 1,
    floats: float = CPU_FLOATS,
    device: str = "cpu",
    backend: Backend | None = None,
) -> list[list[Run]]:
    """Divide `runs` into packs, the costliest first so that the workers end together.

    No pack is more than a worker's share of the work, or works on many more than `floats` numbers
    in a step, unless it is a single run.
    """
    groups: dict[Hashable, list[Run]] = defaultdict(list)
    costs = {}
    for run in runs:
        groups[pack_key(run, examples, device, backend)].append(run)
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


def pack_key(
    run: Run, examples: Examples, device: str = "cpu", backend: Backend | None = None
) -> Hashable:
    """Return a value that is equal for the runs that one pack trains together on a device."""
    config = run.config
    stacking, form = config.stacking(examples), config.fast_form(examples, device, backend)
    if stacking is None or form is None:
        return run  # a plain module trains alone

    # A repeat is there to show that a training repeats, so it shares nothing with the first.
    common = form.backend, config.model, run.reading, config.batch_size, run.repeat
    if form is stacking.kernel:
        return common
    architecture = stacking.net.architecture(config) if form is stacking.net else None
    # A stack has one activation, and takes one fused step, for all of its members.
    return common, stacking.key, architecture, config.activation, config.optimizer, config.momentum


def make_pack(
    modules: Mapping[Run, nn.Module],
    examples: Examples,
    inputs: Inputs,
    like: Tensor,
    backend: Backend | None,
) -> Pack:
    """Return the fastest pack for some runs. Those of different `pack_key`s take turns in it."""
    groups: dict[Hashable, dict[Run, nn.Module]] = defaultdict(dict)
    for run, module in modules.items():
        groups[pack_key(run, examples, like.device.type, backend)][run] = module

    packs: list[Pack] = []
    for group in groups.values():
        first = next(iter(group))
        if form := first.config.fast_form(examples, like.device, backend):
            packs.append(form.make_pack(group, inputs, like.device, like.dtype))
        else:
            packs.append(ModulePack(first, group[first], inputs, like))
    return packs[0] if len(packs) == 1 else PacksInTurn(packs)


def _step_floats(run: Run, examples: Examples) -> float:
    stacking = run.config.stacking(examples)
    # With many classes or labels, an epoch's margins and their weights take room too.
    return stacking.floats + len(examples.labels) * (examples.columns - 1) if stacking else 0
