"""A spec that is written in Python."""

import itertools

import numpy as np
import pandas as pd
import pytest
import torch

from privtune.core import InputError
from privtune.search.spec.loading import load_spec


@pytest.mark.parametrize(
    ("key", "given", "plain"),
    [
        ("width", np.array([8, 16]), [8, 16]),
        ("width", 2.0 ** np.arange(3, 5), [8, 16]),
        ("width", np.array(8), 8),
        ("width", range(8, 17, 8), [8, 16]),
        ("width", {16, 8}, [8, 16]),
        ("width", pd.Series([8, 16]), [8, 16]),
        ("dropout", np.array([0.1, 0.3], np.float32), [0.1, 0.3]),
        ("dropout", torch.tensor([0.1, 0.3]), [0.1, 0.3]),
        ("lr", [np.float64(0.01)], 0.01),
        ("batch_norm", np.array([True, False]), [True, False]),
        ("model", np.array(["mlp", "s2p"]), ["mlp", "s2p"]),
    ],
)
def test_numpy_gives_the_search_that_plain_values_give(key, given, plain):
    expected = load_spec({"space": {key: plain}}).to_yaml()
    assert load_spec({"space": ({key: given},)}).to_yaml() == expected
    assert load_spec({"space": {}}, overrides={key: given}).to_yaml() == expected


@pytest.mark.parametrize("seeds", [np.arange(1, 3), range(1, 3)])
def test_numpy_works_in_ranges_seeds_and_trials(seeds):
    def spec(whole, real, **keys):
        width = {"low": whole(8), "high": whole(32), "step": whole(8)}
        lr = {"low": real(1e-4), "high": real(0.1), "log": np.True_}
        return {"sampler": "tpe", "trials": whole(4), "space": {"width": width, "lr": lr}, **keys}

    expected = load_spec(spec(int, float, seeds=[1, 2])).to_yaml()
    assert load_spec(spec(np.int32, np.float32, seeds=seeds)).to_yaml() == expected
    assert load_spec(spec(int, float), seeds, trials=np.int64(4)).to_yaml() == expected


@pytest.mark.parametrize("endless", [range(10**12), itertools.count(1)])
def test_an_endless_list_is_refused(endless):
    with pytest.raises(InputError, match="more than the limit"):
        load_spec({"space": {"width": endless}})
