"""Whether a stored configuration lies in a space."""

import pytest

from privtune.models.families.mlp import MLP
from privtune.search.spec.loading import load_spec
from privtune.search.spec.membership import config_in

RATES = {"low": 1e-3, "high": 0.1, "log": True}
STEPS = {"low": 0.1, "high": 0.5, "step": 0.1}


@pytest.mark.parametrize(
    ("space", "keys", "fits"),
    [
        ({"lr": RATES}, {}, True),
        ({"lr": RATES}, {"lr": 0.1}, True),
        ({"lr": RATES}, {"lr": 0.11}, False),
        ({"lr": RATES}, {"dropout": 0.5}, False),
        ({"dropout": STEPS}, {"dropout": 0.3}, True),
        ({"dropout": STEPS}, {"dropout": 0.25}, False),
        ({"dropout": STEPS}, {}, False),
        ({"top_entities": {"low": 1, "high": 9}}, {}, False),
        ({"width": [4, 8]}, {"width": 6}, False),
        ({"model": "s2p"}, {}, False),
        ([{"width": 4}, {"depth": 7}], {"depth": 7}, True),
        ([{"width": 4}, {"depth": 7}], {"width": 4, "depth": 7}, False),
    ],
)
def test_a_sampled_space_holds_what_it_could_draw(space, keys, fits):
    space = load_spec({"sampler": "tpe", "trials": 1, "space": space}).space
    assert config_in(space, MLP(**keys).values()) == (MLP(**keys) if fits else None)


def test_a_key_that_a_record_lacks_is_at_its_default_and_one_that_is_gone_fits_nothing():
    space = load_spec({"space": {"dropout": [0, 0.5]}}).space
    assert config_in(space, {"model": "mlp"}) == MLP()
    assert config_in(space, {"model": "mlp", "dropout": 0.2}) is None
    assert config_in(space, {"model": "mlp", "gone": 1}) is None
