"""A constructor's arguments as keys: lists, None, activations and the training choices."""

import pickle

import pytest
from torch import nn
from torch.nn import functional

from privtune.core import InputError
from privtune.models.inputs.examples import Examples
from privtune.search.spec.loading import load_spec

from own_support import built, configs_of, own_module, spec_of
from support import small_dataset

EXAMPLES = Examples.of(small_dataset())


def given(spec, name):
    return [built(config, EXAMPLES).net.given[name] for config in spec.space.configs.values()]


@pytest.mark.parametrize(
    ("argument", "written", "expected"),
    [
        ("a: list[int]", "[[64, 32], [128], []]", [[64, 32], [128], []]),
        ("a: List[int] = [8]", "[[64, 32]]", [[64, 32]]),
        ("a=[8]", "[[8], [4, 2], None]", [[8], [4, 2], None]),
        ("a=(8,)", "[[8], [4, 2]]", [(8,), (4, 2)]),
        ("a=()", "[[1, 0.5, b]]", [(1, 0.5, "b")]),
        ("a=[8]", "[64]", [[64]]),
        ("a: Sequence[float] = (0, 0)", "[[0, 0], [1e-3]]", [(0, 0), (0.001,)]),
        ("a: tuple[int, str] = (1, 'b')", "[[2, 3]]", [(2, "3")]),
        ("a=((3, 1),)", "[[[5, 2], [3, 1]]]", [((5, 2), (3, 1))]),
        ("a: Optional[list[int]] = None", "[null, [4]]", [None, [4]]),
        ("a: list[int] = None", "[None, [4]]", [None, [4]]),
        ("a: int | list[int] = 4", "[4, [4, 2]]", [4, [4, 2]]),
        ("a: int | None = 4", "[16, 64, None]", [16, 64, None]),
        ("a=4", "[16, 64, None]", [16, 64, None]),
        ("a=None", "[16, 0.5, null, true, b, [1, 2]]", [16, 0.5, None, True, "b", [1, 2]]),
        ("a", "[16, 64, None]", [16, 64, None]),
        ("a='batch'", "[none, None, null]", ["none", "None", None]),
        ("a: Literal['b'] | None = 'b'", "[B, None]", ["b", None]),
    ],
)
def test_the_constructor_gets_lists_and_none(argument, written, expected):
    spec = spec_of(f"space: {{model: '{own_module(argument)}', a: {written}}}")
    assert repr(given(spec, "a")) == repr(expected)

    for config in spec.space.configs.values():
        assert isinstance(config.a, int | float | str | None)
        assert spec.space.config(config.values()) == pickle.loads(pickle.dumps(config)) == config
    assert spec_of(spec.to_yaml()).space.configs == spec.space.configs


@pytest.mark.parametrize(
    ("argument", "keys", "message"),
    [
        ("a=[8]", "a: [64, 32]", r"Write \[\[64, 32\]\] for one, or \[\[64\], \[32\]\] for 2"),
        ("a=[8]", "a: [[64], 32]", "it needs a list there"),
        ("a=[8]", "a: []", r"write \[\[\]\]"),
        ("a=[8]", "a: [[wide]]", "a cannot be 'wide': it should be a valid integer"),
        ("a=[8]", "a: [[[1]]]", "its lists hold single values"),
        ("a: tuple[int, int] = (1, 1)", "a: [[1]]", "a list of 2 values"),
        ("a: int = 8", "a: [16, None]", r"write 8 for the default. To pass None, add `\| None`"),
        ("a=8", "a: [[1, 2]]", r"write a: \[1, 2\]. To pass a list, give that argument a type"),
        ("a={}", "a: 1", "A spec cannot write that argument"),
        ("a: dict", "", "give a a default"),
        ("lr=0.1", "", "Rename that argument"),
        ("", "activation: gelu", r"Add the argument `activation: type\[nn.Module\] = nn.ReLU`"),
        ("", "prior: none", r"forward\(self, x, edge_index, batch\)"),
        ("activation=nn.ReLU", "activation: gelo", "Did you mean 'gelu'"),
    ],
)
def test_a_bad_value_gets_what_to_write(argument, keys, message):
    with pytest.raises(InputError, match=message):
        spec_of(f"space: {{model: '{own_module(argument)}', {keys}}}")


@pytest.mark.parametrize("none", ["None", "null"])
def test_none_for_a_built_in_key_gets_what_to_write(none):
    with pytest.raises(InputError, match=r"width cannot be .* Leave it out, or write 16 for the"):
        spec_of(f"space: {{width: [16, 64, {none}]}}")


def test_a_key_without_a_type_takes_a_range():
    space = {"model": own_module("a=None"), "a": {"low": 0, "high": 0.5}}
    spec = load_spec({"sampler": "tpe", "trials": 2, "space": space})
    assert repr(given(spec, "a")) == "[0.0, 0.5]"


def test_models_that_read_a_key_differently_need_a_block_each():
    with pytest.raises(InputError, match="one for each model"):
        configs_of(model=["mlp", own_module("width='wide'")], width=8)


def test_a_constructor_that_changes_its_list_changes_no_other_run():
    (config,) = configs_of(model=own_module("a=[8]"))
    built(config, EXAMPLES).net.given["a"].append(1)
    assert built(config, EXAMPLES).net.given["a"] == [8]


@pytest.mark.parametrize(
    ("argument", "default", "gelu"),
    [
        ("='relu'", "relu", "gelu"),
        (": str | Callable = 'relu'", "relu", "gelu"),
        ("=nn.Tanh", "tanh", nn.GELU),
        (": nn.Module = nn.ELU", "default", nn.GELU),
        ("=functools.partial(nn.LeakyReLU, 0.2)", "default", nn.GELU),
        (": Callable[[], nn.Module] | None = None", None, nn.GELU),
        ("=nn.ReLU()", "relu", nn.GELU()),
        ("=nn.LeakyReLU(0.2)", "default", nn.GELU()),
        (": Optional[Callable[[Tensor], Tensor]] = None", None, nn.GELU()),
        ("=F.relu", "relu", functional.gelu),
    ],
)
def test_an_activation_comes_in_the_form_that_the_constructor_takes(argument, default, gelu):
    model = own_module(f"activation{argument}")
    assert configs_of(model=model)[0].activation == default
    spec = load_spec({"space": {"model": model, "activation": ["gelu", default]}})
    searched, unchanged = given(spec, "activation")
    assert repr(searched) == repr(gelu)
    assert unchanged == spec.space.families[model].net.__init__.__defaults__[0]


def test_an_argument_that_is_no_key_keeps_its_default():
    model = own_module("hidden=[8], seed=None, lr=(1, 2), prior=0.5, activation=nn.ELU")
    (config,) = configs_of(model=model, prior=0.25, lr=0.01)
    expected = {"hidden": [8], "seed": None, "lr": (1, 2), "prior": 0.25, "activation": nn.ELU}
    assert expected.items() <= built(config, EXAMPLES).net.given.items()


@pytest.mark.parametrize("argument", ["lr=0.1", "momentum=0.1", "Patience=None", "schedule=[1]"])
def test_an_argument_with_the_name_of_a_training_key_must_be_renamed(argument):
    with pytest.raises(InputError, match=f"{argument.partition('=')[0]} itself. Rename"):
        configs_of(model=own_module(argument))
    assert configs_of(model=own_module(f"own_{argument}"))


def test_an_activation_goes_to_a_users_module_and_to_the_blocks_other_models():
    configs = configs_of(model=["mlp", own_module("activation='relu'")], activation="gelu")
    assert [config.activation for config in configs] == ["gelu", "gelu"]
