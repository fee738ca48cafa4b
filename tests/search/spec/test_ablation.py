"""Drawing the settings of a controlled random search."""

from pathlib import Path

import pytest

from privtune.core import InputError
from privtune.search.spec.loading import load_spec

SPACE = {
    "depth": [1, 2, 3],
    "batch_norm": [False, True],
    "width": {"low": 4, "high": 64, "log": True},
    "dropout": {"low": 0, "high": 0.5, "step": 0.1},
    "lr": {"low": 1e-4, "high": 1e-2, "log": True},
}


def ablation(**keys):
    return load_spec({"sampler": "random", "trials": 30, "ablate": "depth", "space": SPACE} | keys)


def others(config, key):
    return tuple(value for name, value in config.values().items() if name != key)


def test_each_value_is_trained_on_each_of_so_many_different_settings():
    space = ablation(ablate=["Depth", "batch-norm"]).space
    for key, draw in space.draws.items():
        assert len({others(setting[0], key) for setting in draw.settings}) == 30
        for setting in draw.settings:
            assert [getattr(config, key) for config in setting] == SPACE[key]
            assert len({others(config, key) for config in setting}) == 1
    # The two keys share one configuration of each setting.
    assert len(space.configs) == 30 * (3 + 2 - 1)


def test_the_draws_cover_their_ranges():
    configs = ablation(trials=400).space.configs.values()
    assert {config.dropout for config in configs} == {0, 0.1, 0.2, 0.3, 0.4, 0.5}
    widths = sorted(config.width for config in configs)
    assert (widths[0], widths[-1]) == (4, 64)
    assert 13 <= widths[len(widths) // 2] <= 19
    assert all(1e-4 <= config.lr <= 1e-2 for config in configs)


def test_more_trials_keys_or_values_keep_the_configurations_drawn_before():
    first = ablation(trials=10).space.configs.keys()
    assert first < ablation(trials=20).space.configs.keys()
    assert first < ablation(trials=10, ablate=["batch_norm", "depth"]).space.configs.keys()
    assert first < ablation(trials=10, space=SPACE | {"depth": [1, 2, 3, 4]}).space.configs.keys()
    assert first.isdisjoint(ablation(trials=10, sampler_seed=1).space.configs)


def test_the_stored_spec_draws_the_same():
    spec = ablation()
    Path("spec.yaml").write_text(spec.to_yaml())
    assert list(load_spec("spec.yaml").space.configs) == list(spec.space.configs)


def test_a_setting_that_cannot_take_every_value_is_passed_over():
    space = {"model": "gnn", "conv": ["gcn", "gat"], "heads": [1, 2], "width": [8, 16]}
    draw = ablation(ablate="heads", space=space).space.draws["heads"]
    assert sorted((two.conv, two.width) for _, two in draw.settings) == [("gat", 8), ("gat", 16)]
    assert "only gat has attention heads" in draw.refusals[0]


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"sampler": "tpe"}, "the sampler is tpe. Write `sampler: random`"),
        ({"sampler": "grid", "trials": None}, "Write `sampler: random`"),
        ({"trials": None, "time": "5m"}, "`trials: 20`"),
        ({"racing": True}, "cannot race"),
        ({"ablate": "deph"}, "no such key. Did you mean 'depth'"),
        ({"ablate": "lr"}, "lr is ablated, so it takes the values to compare and not a range"),
        ({"ablate": "model"}, "model cannot be ablated"),
        ({"space": {"depth": 2}}, "only one value"),
        ({"space": [{"depth": [1, 2]}, {"depth": [1, 3]}]}, "list different values"),
        ({"space": {"model": ["mlp", "svm"], "depth": [1, 2]}}, "svm in block 1 .* never train"),
        ({"trials": 50_000}, "150,000 configurations"),
        (
            {"ablate": "heads", "space": {"model": "gnn", "heads": [1, 2]}},
            "no setting takes every value of heads: .*`conv: gat`",
        ),
    ],
)
def test_a_bad_ablation_says_what_to_write(keys, message):
    with pytest.raises(InputError, match=message):
        ablation(**keys)
