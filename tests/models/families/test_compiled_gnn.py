"""The compiled form of `gnn` against its plain module, and against itself in other packs."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from plain import tensors, train_plain

from privtune.models.config import Run
from privtune.models.families.gnn import GNN
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.pack import initial_module
from privtune.models.training.packing import plan_packs
from privtune.models.training.trainer import Training, train

from support import small_dataset
from training_support import assert_same_bits, assert_same_training

pytestmark = pytest.mark.system  # the first test of each precision compiles the kernels

# With so few images, some pairs of entities have no edge and some entities have none at all.
EXAMPLES = Examples.of(small_dataset(train=41, held_out=20, entities=17), [])
CONVS = ("gcn", "gat", "sage", "gin", "gated")
PRIORS = ("bipartite", "cooccurrence", "none")

DESIGNS = [
    *({"conv": conv, "prior": prior} for conv in CONVS for prior in PRIORS),
    *(
        {"conv": conv, "aggregation": aggregation, "prior": prior, "width": 8}
        for conv, prior in zip(CONVS, itertools.cycle(PRIORS[:2]))
        for aggregation in ("sum", "mean", "max")
    ),
    *({"pooling": pooling, "width": 5} for pooling in ("sum", "mean", "privacy")),
    *({"conv": conv, "skip": "sum", "width": 24, "activation": "gelu"} for conv in CONVS),
    *({"conv": conv, "skip": "concat", "width": 6, "pre_layers": 0} for conv in CONVS[:4]),
    {"conv": "gated", "pre_layers": 0, "confidence": True, "activation": "tanh"},
    {"conv": "sage", "aggregation": "max", "prior": "none", "activation": "leaky_relu"},
    {"conv": "gat", "aggregation": "max", "prior": "bipartite", "activation": "silu"},
    {"residual": True, "depth": 3, "pre_layers": 3, "post_layers": 2, "width": 33},
    {"skip": "concat", "pooling": "privacy", "post_layers": 0, "depth": 1},
    {"flag": False, "confidence": True, "normalize": "none", "top_entities": 4},
    {"optimizer": "sgd", "weight_decay": 0.01, "label_smoothing": 0.1, "weighted_loss": True},
    {"optimizer": "adamw", "weight_decay": 0.1, "protocol": "released", "conv": "gin"},
]


def named(keys):
    return " ".join(f"{name}={value}" for name, value in keys.items())


def run_of(seed=1, **keys):
    return Run(GNN(**{"batch_size": 16, "max_epochs": 3, "lr": 0.01} | keys), seed)


def is_compiled(run):
    return Training([run], EXAMPLES).backend == "numba"


def assert_trains_as_the_plain_module(run, result):
    inputs = prepare(run.config.features(), EXAMPLES)
    module = initial_module(run, inputs).double()
    plain = train_plain(module, run, tensors(inputs, dtype=torch.float64))
    assert_same_training(result, plain)
    torch.testing.assert_close(result.weights, dict(plain.weights), rtol=0, atol=1e-8)


def finish(training):
    results = []
    while training.schedules:
        results += training.epoch()
    return results


def checkpoints(training):
    return {run: Checkpoint.from_bytes(saved.to_bytes()) for run, saved in training.checkpoints()}


@pytest.mark.parametrize("keys", DESIGNS, ids=named)
def test_it_trains_as_the_plain_module_does(keys):
    run = run_of(**keys)
    assert is_compiled(run)
    assert_trains_as_the_plain_module(run, *train([run], EXAMPLES, dtype=torch.float64))


def test_it_reads_inputs_that_are_too_wide_to_be_dense(monkeypatch):
    run = run_of(confidence=True)
    from_dense = train([run], EXAMPLES)
    monkeypatch.setattr("privtune.models.inputs.graph.dense_if_small", lambda table: table)
    assert_same_bits(*train([run], EXAMPLES), *from_dense)


@pytest.mark.parametrize("conv", CONVS)
@pytest.mark.parametrize("scale", [1, 30])
def test_float32_margins_are_the_plain_ones_also_where_gates_and_attention_saturate(conv, scale):
    run = run_of(conv=conv, prior="cooccurrence", depth=1, post_layers=0)
    inputs = prepare(run.config.features(), EXAMPLES)
    module = initial_module(run, inputs).requires_grad_(False)
    for parameter in module.parameters():
        parameter *= scale
    logits = module(torch.from_numpy(inputs.rows))
    expected = logits[:, 1] - logits[:, 0]

    form = run.config.stacking(EXAMPLES).compiled
    pack = form.make_pack({run: module.requires_grad_()}, inputs, "cpu", torch.float32)
    margins = pack.margins(np.arange(len(inputs.rows)))[0]
    torch.testing.assert_close(margins, expected, rtol=0, atol=1e-4 * logits.abs().max().item())


@pytest.mark.parametrize("conv", CONVS)
def test_a_run_has_the_same_bits_in_a_pack_alone_and_after_a_checkpoint(conv):
    runs = [
        run_of(0, conv=conv, max_epochs=3),
        run_of(1, conv=conv, max_epochs=6, lr=0.003, weighted_loss=True),
        run_of(2, conv=conv, max_epochs=5, weight_decay=0.01),
    ]
    training = Training(runs, EXAMPLES)
    assert not training.epoch() + training.epoch()
    saved = checkpoints(training)

    for result in finish(training):
        run = result.run
        assert_same_bits(result, *train([run], EXAMPLES))
        assert_same_bits(result, *finish(Training([run], EXAMPLES, resumed={run: saved[run]})))


@pytest.mark.parametrize("conv", CONVS)
@pytest.mark.parametrize("devices", [((), ("cpu",)), (("cpu",), ())], ids=["to", "from"])
def test_a_checkpoint_passes_between_the_compiled_form_and_the_plain_path(
    conv, devices, monkeypatch
):
    run = run_of(conv=conv)
    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", devices[0])
    training = Training([run], EXAMPLES, dtype=torch.float64)
    training.epoch()

    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", devices[1])
    resumed = Training([run], EXAMPLES, dtype=torch.float64, resumed=checkpoints(training))
    assert resumed.backend != training.backend
    assert_trains_as_the_plain_module(run, *finish(resumed))


@pytest.mark.parametrize("conv", CONVS)
def test_a_run_that_diverges_fails_and_spoils_no_other(conv):
    sound = run_of(conv=conv, optimizer="sgd")
    diverging = Run(dataclasses.replace(sound.config, lr=1e30), 1)
    failed, result = train([diverging, sound], EXAMPLES)
    assert "diverged" in failed.error
    assert_same_bits(result, *train([sound], EXAMPLES))


@pytest.mark.parametrize(
    "keys",
    [
        {"batch_norm": True},
        {"dropout": 0.1},
        {"privacy_features": "random"},
        {"conv": "gat", "heads": 2},
        {"conv": "gated", "width": 12},
        {"width": 129},
    ],
    ids=named,
)
def test_what_it_does_not_implement_takes_the_plain_path(keys):
    assert not is_compiled(run_of(**keys))


def test_only_runs_of_one_design_share_a_pack():
    designs = [{}, {"prior": "none"}, {"pooling": "sum"}, {"aggregation": "mean"}, {"flag": False}]
    runs = [run_of(seed, **keys) for keys in designs for seed in (1, 2)]
    packs = plan_packs(runs, EXAMPLES)
    assert [len(pack) for pack in packs] == [2] * len(designs)
    assert all(one.config == other.config for one, other in packs)


def test_the_cost_follows_the_form_that_trains_and_the_edges_of_the_prior():
    def cost(**keys):
        return GNN(**keys).size(EXAMPLES).cost

    assert cost(prior="none") < cost(prior="bipartite") < cost(prior="cooccurrence")
    assert cost() < cost(conv="gat") < cost(conv="gated") < cost(conv="gat", dropout=0.1)
    assert 2 * cost() < cost(dropout=0.1)
