"""The GPU's kernel against the plain modules: on a card, or else in Triton's interpreter."""

import dataclasses

import pytest
import torch
from plain import tensors, train_plain

from privtune.models import kernel_check
from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P
from privtune.models.inputs.features import prepare
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.pack import initial_module
from privtune.models.training.packing import plan_packs
from privtune.models.training.trainer import Training, train

from sources_support import examples_with_every_source
from training_support import SharedKeyedDropout, assert_same_bits, assert_same_training
from triton_support import AccessError, watch_accesses

pytest.importorskip("triton")

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
pytestmark = [pytest.mark.cuda] if HAS_GPU else []
INTERPRETED = pytest.mark.skipif(HAS_GPU, reason="only the interpreter shows its accesses")

EXAMPLES = examples_with_every_source(train=25, held_out=9, scenes=37)


def pack(family, *members, **common):
    """The last batch has 11 of 14 images, and no width is a power of two."""
    common = {"batch_size": 14, "max_epochs": 2, "lr": 0.01} | common
    return [Run(family(**common | keys), seed % 2) for seed, keys in enumerate(members)]


PACKS = {
    "depths, widths and rates": pack(
        MLP, {"depth": 1, "width": 37, "lr": 0.03, "max_epochs": 1}, {"depth": 2, "width": 5}
    ),
    "training choices": pack(
        MLP,
        {"activation": "gelu", "optimizer": "adamw", "weight_decay": 0.1, "schedule": "cosine"},
        {"activation": "silu", "optimizer": "sgd", "momentum": 0.5, "label_smoothing": 0.2},
        {"activation": "tanh", "weighted_loss": True, "weight_decay": 0.1, "monitor": "val_auc"},
        {"activation": "leaky_relu", "momentum": 0, "patience": 0},
        depth=1,
        width=6,
        confidence=True,
    ),
    # Batch norm leaves out the last batch, which has one image.
    "batch norm and dropout": pack(
        MLP,
        {"batch_norm": True, "dropout": 0.3, "depth": 2, "width": 35},
        {"dropout": 0.5, "depth": 1, "width": 3, "max_epochs": 1},
        batch_size=12,
    ),
    "sparse inputs beside vectors": pack(
        MLP, {"dropout": 0.2}, {"max_epochs": 1}, input="all", confidence=True, depth=1, width=7
    ),
    "s2p": pack(S2P, {}, {"depth": 2, "max_epochs": 1}),
    "ga-mlp": pack(
        GAMLP,
        {"depth": 2, "width": 5},
        {"depth": 1, "width": 35, "batch_norm": False, "pooling": "mean", "max_epochs": 1},
    ),
    "ga-mlp with all": pack(
        GAMLP,
        {"transform": True, "activation": "gelu", "optimizer": "sgd", "weighted_loss": True},
        confidence=True,
        normalize="zscore",
        depth=1,
        width=19,
    ),
}


@pytest.fixture
def launches(monkeypatch):
    return None if HAS_GPU else watch_accesses(monkeypatch)


def train_alone(run):
    inputs, batch = prepare(run.config.features(), EXAMPLES), {}
    module = initial_module(run, inputs).double()
    if isinstance(run.config, MLP):
        module.dropout = SharedKeyedDropout(run, batch)
    data = tensors(inputs, dtype=torch.float64)
    return train_plain(module, run, data, lambda epoch, at: batch.update(epoch=epoch, at=at))


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.system] if at else []) for at, name in enumerate(PACKS)],
)
def test_each_member_trains_as_its_plain_module_does(name, launches):
    runs = PACKS[name]
    assert len(plan_packs(runs, EXAMPLES, device=DEVICE, backend="triton")) == 1
    # A card has few units for float64, and the oldest cannot multiply matrices in it.
    dtype = torch.float32 if HAS_GPU else torch.float64
    for result in train(runs, EXAMPLES, DEVICE, dtype, "triton"):
        assert result.backend == "triton"
        plain = train_alone(result.run)
        if HAS_GPU:
            assert result.curves["train_loss"] == pytest.approx(plain.curves["train_loss"], 1e-3)
            continue
        assert_same_training(result, plain)
        for tensor, expected in plain.weights.items():
            if expected.is_floating_point():
                torch.testing.assert_close(result.weights[tensor], expected, rtol=0, atol=1e-8)
    assert HAS_GPU or len(launches) == 2 * max(run.config.max_epochs for run in runs)


@pytest.mark.system
def test_a_run_has_the_same_bits_alone_and_from_its_checkpoint():
    runs = pack(MLP, {"batch_norm": True, "dropout": 0.3}, {"width": 40}, depth=1, batch_size=25)
    training = Training(runs, EXAMPLES, DEVICE, backend="triton")
    training.epoch()
    saved = {run: Checkpoint.from_bytes(state.to_bytes()) for run, state in training.checkpoints()}
    together = {result.run: result for result in training.epoch()}

    resumed = {runs[0]: saved[runs[0]]}
    (alone,) = Training(runs[:1], EXAMPLES, DEVICE, backend="triton", resumed=resumed).epoch()
    assert_same_bits(alone, together[runs[0]])


@pytest.mark.system
@pytest.mark.parametrize("backends", [("triton", "plain"), ("stacked", "triton")])
def test_a_checkpoint_goes_on_in_another_backend(backends):
    (run,) = pack(MLP, {"depth": 1, "width": 5}, batch_size=25)
    first = Training([run], EXAMPLES, DEVICE, backend=backends[0])
    first.epoch()
    resumed = {one: Checkpoint.from_bytes(state.to_bytes()) for one, state in first.checkpoints()}
    (result,) = Training([run], EXAMPLES, DEVICE, backend=backends[1], resumed=resumed).epoch()
    assert result.curves["val_loss"] == pytest.approx(train_alone(run).curves["val_loss"], 1e-5)


@pytest.mark.system
@pytest.mark.parametrize("config", [MLP(), GAMLP()], ids=["mlp", "ga-mlp"])
def test_the_kernel_passes_a_workers_check_whose_layers_take_several_tiles(config, launches):
    kernel_check._find_fault.cache_clear()
    assert kernel_check.kernel_fault(config, DEVICE) is None


@INTERPRETED
def test_a_missing_barrier_is_found(launches, monkeypatch):
    monkeypatch.setattr("triton_support.Accesses.barrier", lambda _: None)
    with pytest.raises(Exception, match="between two barriers") as raised:
        train(pack(S2P, {}, batch_size=25), EXAMPLES, backend="triton")
    assert AccessError.__name__ in repr(raised.value)


@pytest.mark.parametrize(
    "config",
    [MLP(width=8192), GAMLP(batch_size=1000)],
    ids=["a step too large for one multiprocessor", "too large a batch to pool"],
)
def test_what_the_kernel_does_not_cover_trains_as_batched_tensors(config):
    assert config.fast_form(EXAMPLES, "cuda").backend == "stacked"
    small = dataclasses.replace(config, width=128, batch_size=100)
    assert small.fast_form(EXAMPLES, "cuda").backend == "triton"
