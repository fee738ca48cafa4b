import itertools
from collections import Counter

import pytest

from privtune.features import demo_dataset
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.training.packing import pack_key, plan_packs

EXAMPLES = Examples.of(demo_dataset())
GRID = itertools.product((1, 3, 10), (4, 8, 16, 128), (False, True), range(5))
RUNS = [Run(MLP(depth=d, width=w, batch_norm=norm), seed) for d, w, norm, seed in GRID]


@pytest.mark.parametrize("workers", [1, 2, 32])
def test_each_run_is_in_one_pack_and_the_costliest_pack_is_first(workers):
    packs = plan_packs(RUNS, EXAMPLES, workers)
    assert Counter(run for pack in packs for run in pack) == Counter(RUNS)
    assert all(len({pack_key(run, EXAMPLES) for run in pack}) == 1 for pack in packs)
    costs = [sum(run.config.size(EXAMPLES).cost for run in pack) for pack in packs]
    assert costs == sorted(costs, reverse=True)
    assert workers <= len(packs) < len(RUNS)


def test_one_configuration_still_fills_the_workers():
    runs = [Run(MLP(), seed) for seed in range(8)]
    assert [len(pack) for pack in plan_packs(runs, EXAMPLES, workers=4)] == [2, 2, 2, 2]


def test_packs_shrink_with_the_device():
    runs = [Run(MLP(), seed) for seed in range(8)]
    each = runs[0].config.stacking(EXAMPLES).floats
    sizes = [
        [len(pack) for pack in plan_packs(runs, EXAMPLES, floats=n * each)] for n in (8, 4, 0.5)
    ]
    assert sizes == [[8], [4, 4], [1] * 8]
