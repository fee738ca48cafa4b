"""The compiled GPA on the shapes and inputs that `test_packed` does not reach."""

from dataclasses import replace

import numba
import numpy as np
import pytest
import torch
from plain import tensors, train_plain

from privtune.models.backends.numba import simd
from privtune.models.backends.numba.graphs import vectors
from privtune.models.backends.numba.graphs.operations import TILE
from privtune.models.backends.numba.graphs.pack import CompiledGPA
from privtune.models.config import Run
from privtune.models.families.gpa import GPA
from privtune.models.inputs.features import prepare
from privtune.models.inputs.tables import SparseTable
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.pack import initial_module
from privtune.models.training.trainer import Training, train

from sources_support import examples_with_every_source
from training_support import KeyedDropout, assert_same_bits, assert_same_training

pytestmark = pytest.mark.system  # the first test of each dtype compiles the kernels

EXAMPLES = examples_with_every_source(scenes=45)
SHAPES = {
    "no steps": {"steps": 0},
    "one image in a batch": {"batch_size": 1, "max_epochs": 1, "steps": 1},
    "wide layers": {"output_width": 17, "classifier_width": 19, "activation": "gelu"},
    "wide with nothing attended": {"prior": "misplaced", "classifier_width": 33, "reshape": False},
    "no dropout, so equal images merge": {"dropout": 0, "output_width": 5, "activation": "tanh"},
    "every feature": {"flag": True, "confidence": True, "normalize": "zscore", "dropout": 0.2},
}


def short_run(**keys):
    common = {"privacy_features": "trained", "lr": 0.01, "max_epochs": 3, "batch_size": 50}
    return Run(GPA(**common | keys), 3)


@pytest.mark.parametrize("name", SHAPES)
def test_it_trains_as_the_plain_module_does(name):
    run = short_run(**SHAPES[name])
    assert run.config.stacking(EXAMPLES).compiled
    inputs, batch = prepare(run.config.features(), EXAMPLES), {}
    module = initial_module(run, inputs).double()
    for site, at in enumerate((0, 3)):
        module.reasoning.classifier[at] = KeyedDropout(run, site, batch)
    data = tensors(inputs, dtype=torch.float64)
    plain = train_plain(module, run, data, lambda epoch, at: batch.update(epoch=epoch, at=at))

    (result,) = train([run], EXAMPLES, dtype=torch.float64)
    assert_same_training(result, plain)
    # Both privacy nodes get the last bias, so it cancels: its gradient is rounding noise.
    del plain.weights["reasoning.classifier.4.bias"], result.weights["reasoning.classifier.4.bias"]
    torch.testing.assert_close(result.weights, dict(plain.weights), rtol=0, atol=1e-9)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("prior", ["bipartite", "cooccurrence", "misplaced"])
def test_it_gives_the_plain_margins_with_weights_that_saturate_the_gates(prior, dtype):
    run = short_run(prior=prior, flag=True)
    inputs = prepare(run.config.features(), EXAMPLES)
    module = initial_module(run, inputs).to(dtype).eval()
    generator = torch.Generator().manual_seed(0)
    with torch.no_grad():
        for parameter in module.parameters():
            parameter.normal_(generator=generator)
        rows = np.arange(len(inputs.rows))
        expected = module(torch.tensor(inputs.rows[rows], dtype=dtype)).diff()[:, 0]
    (margins,) = CompiledGPA({run: module}, inputs, dtype).margins(rows)
    assert expected.std() > 0.01
    tolerance = 1e-3 if dtype == torch.float32 else 1e-10
    torch.testing.assert_close(margins, expected, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("privacy_features", ["trained", "random"])
def test_a_sparse_table_gives_the_bits_of_a_dense_one(privacy_features, monkeypatch):
    run = short_run(privacy_features=privacy_features, confidence=True)
    (dense,) = train([run], EXAMPLES)
    monkeypatch.setattr("privtune.models.inputs.graph.dense_if_small", lambda table: table)
    assert isinstance(prepare(run.config.features(), EXAMPLES).rows, SparseTable)
    assert_same_bits(dense, *train([run], EXAMPLES))


@pytest.mark.parametrize(("before", "after"), [((), ("cpu",)), (("cpu",), ())])
def test_a_checkpoint_goes_on_in_the_other_form(before, after, monkeypatch):
    run = short_run(protocol="released")
    (undisturbed,) = train([run], EXAMPLES, dtype=torch.float64)

    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", before)
    training = Training([run], EXAMPLES, dtype=torch.float64)
    training.epoch()
    saved = {run: Checkpoint.from_bytes(at.to_bytes()) for run, at in training.checkpoints()}

    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", after)
    resumed = Training([run], EXAMPLES, dtype=torch.float64, resumed=saved)
    (result,) = resumed.epoch() + resumed.epoch()
    for name, curve in undisturbed.curves.items():
        assert result.curves[name] == pytest.approx(curve, abs=1e-9), name


def test_very_wide_layers_take_the_stacked_form():
    for config in (GPA(output_width=512), GPA(classifier_width=4096)):
        assert config.stacking(EXAMPLES).compiled is None
        assert replace(config, output_width=2, classifier_width=2).stacking(EXAMPLES).compiled


@numba.njit
def exp_in_place(x):
    for at in range(0, len(x), TILE):
        simd.store(x, at, vectors.exp(simd.load(x, at, TILE)))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_exp_is_right_to_the_last_bits_and_never_overflows(dtype):
    sizes = np.geomspace(1e-20, 80, 100 * TILE)
    x = np.concatenate([sizes, -sizes]).astype(dtype)
    expected = np.exp(x.astype(np.float64))
    exp_in_place(x)
    np.testing.assert_allclose(x, expected, rtol=4 * np.finfo(dtype).eps)

    extremes = np.resize(np.array([np.inf, -np.inf, np.nan, 0], dtype), TILE)
    exp_in_place(extremes)
    assert 1e37 < extremes[0] < np.inf
    np.testing.assert_allclose(extremes[1:4], [0, np.nan, 1], atol=1e-37)
