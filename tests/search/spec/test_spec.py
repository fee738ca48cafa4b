from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from privtune.core import InputError
from privtune.models.families.mlp import MLP
from privtune.search.spec.loading import load_spec, parse_overrides
from privtune.search.spec.recipes import recipe_path
from privtune.search.spec.space import config_id


def load(text, *settings, seeds=None):
    Path("spec.yaml").write_text(text, encoding="utf-8")
    return load_spec("spec.yaml", seeds, parse_overrides(settings))


def configs(spec):
    return list(spec.space.configs.values())


def test_the_mlp_grid():
    spec = load_spec(recipe_path("mlp-grid"))
    assert spec.seeds == [789, 790, 791, 792, 793]
    assert {(config.depth, config.width) for config in configs(spec)} == {
        (depth, width) for depth in (1, 2, 3, 5, 7, 10) for width in (4, 8, 16, 32, 64, 128)
    }
    assert spec.space.name_of(MLP(depth=2, width=8)) == "mlp depth=2 width=8"


def test_blocks_are_a_union_without_repeats():
    spec = load("space:\n- &a {depth: [1, 3], width: 8}\n- {<<: *a, depth: 3, dropout: [0, 0.5]}")
    assert configs(spec) == [MLP(depth=1, width=8), MLP(width=8), MLP(width=8, dropout=0.5)]


def test_set_replaces_or_adds_a_key_in_every_block():
    spec = load("space: [{depth: 1}, {depth: 2, width: 4}]", "width=[8,32]", "Top-Entities=80")
    expected = [MLP(depth=d, width=w, top_entities=80) for d in (1, 2) for w in (8, 32)]
    assert configs(spec) == expected


def test_the_released_protocol_brings_its_defaults_but_overrides_nothing():
    space = "space: [{model: [mlp, ga-mlp, resnet-ft, gpa, gip]}, {model: ga-mlp, batch_size: 7}]"
    released = configs(load(space, "protocol=released"))
    assert [config.batch_size for config in released] == [64, 64, 30, 100, 2, 7]
    assert (released[1].pooling, configs(load(space))[1].pooling) == ("mean", "sum")


def test_a_key_goes_to_the_models_that_have_it():
    spec = load("space: [{model: [mlp, s2p], width: [4, 8]}, {model: random}]", "depth=2")
    names = [spec.space.name_of(config) for config in configs(spec)]
    assert names == ["mlp width=4", "mlp width=8", "s2p", "random"]


@pytest.mark.parametrize(
    "text",
    [
        "space: {lr: 1e-2, batch_norm: Yes, normalize: no, top_entities: all, depth: 010}",
        "SPACE:\r\n\tModel: MLP\r\n\tLR: .01\r\n\tBatch-Norm: on\n\tnormalize: None\n\tdepth: 10.0",
        '\ufeff{"space": {"lr": 0.01, "batch_norm": true, "normalize": "none", "depth": 10}}',
    ],
)
def test_a_spec_as_people_type_it(text):
    assert configs(load(text)) == [MLP(lr=0.01, batch_norm=True, normalize="none", depth=10)]


BOMB = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(12)
)
TPE = "sampler: tpe\ntrials: 5\nspace: "
THOUSAND = list(range(1, 1001))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("space:\n  dept: 3", "spec.yaml, line 2: mlp has no key 'dept'. Did you mean 'depth'"),
        ("seed: 3\nspace: {}", "line 1: unknown key 'seed'. Did you mean 'seeds'"),
        ("space:\n  depth: 1\n  Depth: 2", "line 3: the key 'Depth' is given twice"),
        ("space:\n  depth: [1,\n    0]", "line 3: depth cannot be '0'.*greater than or equal to 1"),
        ("space: {depth: 2.5}", "depth cannot be '2.5'"),
        ("space: {depth: yes}", "depth cannot be 'yes'"),
        ("space: {depth: []}", "the list for depth is empty"),
        ("space: {dropout: 1}", "dropout cannot be '1'.*less than 1"),
        ("space: {lr: inf}", "lr cannot be 'inf'.*finite"),
        ("space:\n  lr: 0,01", "decimals with a point"),
        ("space: {normalize: zcore}", "Did you mean 'zscore'"),
        ("space: {model: mpl}", "unknown model 'mpl'"),
        ("space: {lr: {low: 1e-4, high: 1}}", "a grid needs a value or a list"),
        ("sampler: tpe\nspace: {}", "tpe needs a budget"),
        ("trials: 5\nspace: {}", "a grid takes no trials"),
        ("time: soon\nspace: {}", "line 1: time cannot be 'soon'"),
        ("objective: [parameters]\nspace: {}", "one objective must be a val_ measure"),
        (TPE + "{lr: {low: 1, high: 0.1}}", "needs a low and a high number"),
        (TPE + "{lr: {min: 1, high: 2}}", "the range for lr has no 'min'"),
        (TPE + "{dropout: {low: 0, high: 0.5, log: yes}}", "needs a low above 0"),
        (TPE + "{depth: {low: 1, high: 4, step: 2}}", "does not reach 4 from 1"),
        (TPE + "{depth: {low: 1, high: 400}}", "depth cannot be '400'"),
        (TPE + "{normalize: {low: 1, high: 2}}", "takes a list and not a range"),
        ("space: {model: 'absent:Net'}", "absent:Net: it cannot be imported: ModuleNotFound"),
        ("space: {model: 'json:loads'}", "json has no nn.Module called loads"),
        ("space: {model: 'torch.nn:Linear'}", "needs a value for out_features"),
        ("space: {batch_norm: true, batch_size: 1}", "batch_size of at least 2"),
        ("table: table-99\nspace: {}", "unknown table 'table-99'"),
        ("space: {model: s2p, width: 3}", "s2p has no key 'width'"),
        ("objective: test_accuracy\nspace: {}", "no choice reads the test"),
        ("seeds: 0\nspace: {}", "seeds cannot be '0'"),
        ("seeds: [1, 1]\nspace: {}", "a seed is listed twice"),
        ("name: x", "the key 'space' is missing"),
        ("", "a spec is YAML with the keys"),
        ("space:\n  depth: [1\n", "line 3: not valid YAML"),
        pytest.param("[" * 100_000, "nested deeper than the limit", id="nesting"),
        pytest.param("space: &a [*a]", "nested deeper than the limit", id="cycle"),
        pytest.param(BOMB, "more than the limit of 200,000 values", id="alias bomb"),
        pytest.param(
            f"space: {{width: {THOUSAND}, lr: {THOUSAND}, batch_size: {THOUSAND}}}",
            "1,000,000,000 points",
            id="huge grid",
        ),
    ],
)
def test_a_bad_spec_gets_its_cause(text, message):
    with pytest.raises(InputError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("widht=3", "--set widht: .*Did you mean 'width'"),
        ("depth", "KEY=VALUE"),
        ("depth=0", "--set depth"),
    ],
)
def test_a_bad_setting_gets_its_cause(setting, message):
    with pytest.raises(InputError, match=message):
        load("space: {}", setting)


@pytest.mark.parametrize("time", ["90", "90s", "1.5m", "1.5 Min", "1.5 minutes", "0.025h"])
def test_a_sampled_spec_is_written_as_it_was_read(time):
    spec = load(f"time: {time}\n{TPE}{{LR: {{Low: 1e-4, HIGH: 1e-2, log: Yes}}}}")
    again = load(spec.to_yaml())
    assert (again.time, again.trials, again.space.blocks) == (90, 5, spec.space.blocks)


def test_a_users_model_brings_its_keys_and_what_it_imports():
    Path("nets").mkdir()
    Path("nets/parts.py").write_text("from torch.nn import Module")
    Path("unrelated.py").write_text("")
    Path("nets/mine.py").write_text(
        "from typing import Literal\nfrom .parts import Module\nclass Net(Module):\n"
        "  def __init__(self, n, Units: int, act: Literal['ReLU', 'GELU'] = 'ReLU',"
        "tag='', f=max): ..."
    )
    spec = load("space: {model: 'nets.mine:Net', units: 3, act: gelu, tag: No}")
    ((config,), files) = configs(spec), [name for name, _ in spec.space.code]
    assert (config.units, config.act, config.tag) == (3, "GELU", "No")
    assert files == ["nets/mine.py", "nets/parts.py"]


def choices(values):
    return st.lists(values, min_size=1, max_size=2)


BLOCKS = st.fixed_dictionaries(
    {},
    optional={
        "lr": choices(st.floats(1e-7, 10)),
        "depth": choices(st.integers(1, 100)),
        "batch_norm": choices(st.booleans()),
        "normalize": choices(st.sampled_from(["none", "zscore", "pooled"])),
        "top_entities": choices(st.none() | st.integers(1, 999)),
    },
)


@given(choices(BLOCKS), st.sampled_from(["007", "no", "a: b", "é #1"]), st.integers(1, 3))
def test_the_resolved_spec_is_the_same_search(space, name, seeds):
    spec = load_spec({"name": name, "seeds": seeds, "space": space})
    again = load(spec.to_yaml())
    assert (again.name, again.seeds, configs(again)) == (name, spec.seeds, configs(spec))


@given(st.text("space:depth[]{},-&*<\n 01'!?|"))
def test_any_text_is_a_spec_or_a_plain_error(text):
    try:
        outcome = len(configs(load("space: " + text)))
    except InputError as error:
        outcome = str(error).startswith("spec.yaml")
    assert outcome


def test_a_configurations_id_is_stable():
    """Stored searches find their runs by it."""
    assert config_id(MLP(depth=2)) == "db52d24f613de2c5"
