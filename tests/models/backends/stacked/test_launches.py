"""What a step costs a GPU: its operators, and the captures of its CUDA graph."""

import dataclasses
import gc

import pytest
import torch

from privtune.models.backends.stacked.pack import StackedPack
from privtune.models.backends.stacked.perceptron import StackedPerceptron
from privtune.models.backends.stacked.stack import Stack
from privtune.models.catalog import families
from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.gnn import GNN
from privtune.models.families.gpa import GPA
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.pack import initial_module
from privtune.models.training.trainer import Training, train

from gpu_support import OperatorCount, RecordedGraph, own_family, pack_as_a_gpu, record_graphs
from support import small_dataset
from training_support import ON_GPU, assert_same_bits

EXAMPLES = Examples.of(small_dataset(train=24, held_out=8), ["scenes"])
DEVICES = ["cpu", pytest.param("cuda", marks=ON_GPU)]


def own(**keys):
    return own_family("self.norm = nn.BatchNorm1d(6)", "x = self.norm(x)")(dropout=0.2, **keys)


def operators(config, members, device):
    """Count the operators of an epoch and of its validation, once the first epoch has set up."""
    config = dataclasses.replace(config, batch_size=12, top_entities=6, weight_decay=0.1)
    inputs = prepare(config.features(), EXAMPLES)
    runs = [Run(config, seed) for seed in range(members)]
    modules = {run: initial_module(run, inputs) for run in runs}
    pack = config.stacking(EXAMPLES).net.make_pack(
        modules, inputs, torch.device(device), torch.float
    )
    assert isinstance(pack, StackedPack), pack.notice

    pack.train_epoch(1, [0.1] * members)
    with OperatorCount() as mode:
        pack.train_epoch(2, [0.1] * members)
        pack.margins(inputs.val.rows)
    return mode.counts


def assert_operators_do_not_grow(config, device):
    few = operators(config, 2, device)
    assert few.total() > 20
    assert operators(config, 7, device) == few


@pytest.fixture(autouse=True)
def _forms_of_a_gpu(monkeypatch):
    monkeypatch.setenv("PRIVTUNE_CUDA_GRAPHS", "0")
    pack_as_a_gpu(monkeypatch)


PACKED = {
    **{name: family() for name, family in families().items() if name in ("mlp", "s2p", "ga-mlp")},
    **{name: family() for name, family in families().items() if issubclass(family, (GPA, GNN))},
    "mlp with all": MLP(dropout=0.2, batch_norm=True, activation="gelu", optimizer="sgd"),
    "ga-mlp with all": GAMLP(transform=True, confidence=True, optimizer="adamw"),
    "gpa trained": GPA(privacy_features="trained", prior="cooccurrence", flag=True),
    **{
        f"{conv} {aggregation}": GNN(
            conv=conv, aggregation=aggregation, dropout=0.2, batch_norm=True, width=4
        )
        for conv in ("gcn", "gat", "sage", "gin", "gated")
        for aggregation in ("default", "mean", "max")
    },
}


@pytest.mark.system
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", PACKED)
def test_the_operators_of_a_step_do_not_grow_with_the_pack(name, device):
    assert_operators_do_not_grow(PACKED[name], device)


@pytest.mark.parametrize("device", DEVICES)
def test_nor_do_those_of_a_users_module(device):
    assert_operators_do_not_grow(own(), device)


def test_ga_mlp_scatters_nothing_which_a_gpu_would_have_to_sort():
    counts = operators(GAMLP(transform=True), 2, "cpu")
    assert not [name for name in counts if "scatter" in name or "index_put" in name]


@pytest.mark.parametrize("conv", ["gcn", "gat"])
def test_a_graph_layer_assigns_no_number_by_index_which_a_capture_forbids(conv):
    counts = operators(GNN(conv=conv, width=4), 2, "cpu")
    assert not [name for name in counts if "index_put" in name]


def test_members_that_stop_leave_the_stack_in_its_memory():
    runs = [Run(MLP(depth=depth, batch_norm=True), depth) for depth in (3, 2, 1)]
    inputs = prepare(MLP().features(), EXAMPLES)
    modules = [initial_module(run, inputs) for run in runs]
    stack = Stack(modules, StackedPerceptron.padded, torch.device("cpu"), torch.float32)
    places = stack.state.data_ptr(), stack.buffers.data_ptr()
    stack.keep([1, 2])
    assert (stack.state.data_ptr(), stack.buffers.data_ptr()) == places
    for member, module in enumerate(modules[1:]):
        torch.testing.assert_close(stack.weights(member), dict(module.state_dict()))


def test_a_graph_that_replays_wrongly_is_not_used_and_that_is_said(monkeypatch):
    runs = [Run(MLP(batch_size=6, max_epochs=2), seed) for seed in range(3)]
    uncaptured = train(runs, EXAMPLES)
    graphs = record_graphs(monkeypatch)
    collects = []
    monkeypatch.setattr(RecordedGraph, "replay", lambda _: None)
    enter = RecordedGraph.__enter__
    monkeypatch.setattr(
        RecordedGraph, "__enter__", lambda graph: collects.append(gc.isenabled()) or enter(graph)
    )

    training = Training(runs, EXAMPLES)
    assert "mlp trains without CUDA graphs" in training.notice
    for result, expected in zip(training.epoch() + training.epoch(), uncaptured, strict=True):
        assert_same_bits(result, expected)
    assert (len(graphs), collects, gc.isenabled()) == (1, [False], True)


def test_the_count_covers_every_packed_family():
    configs = [family() for family in families().values()]
    usable = [config for config in configs if not config.features().lacking(EXAMPLES)]
    assert {config.model for config in usable if config.stacking(EXAMPLES)} <= set(PACKED)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_the_count_sees_the_loop_that_vmap_falls_back_on():
    totals = []
    for members in (2, 7):
        with OperatorCount() as mode:
            torch.vmap(torch.histc)(torch.rand(members, 3))
        totals.append(mode.counts["aten.histc.default"])
    assert totals == [2, 7]


CAPTURED = {
    "mlp": lambda **keys: MLP(dropout=0.2, batch_norm=True, **keys),
    "ga-mlp": lambda **keys: GAMLP(width=4, depth=1, top_entities=6, **keys),
    "gpa": lambda **keys: GPA(privacy_features="zero", steps=1, top_entities=6, **keys),
    "own": own,
}


@pytest.mark.system
@pytest.mark.parametrize("name", CAPTURED)
def test_a_graph_outlives_members_that_stop_and_they_change_nothing(name, monkeypatch):
    config = CAPTURED[name](batch_size=6, weight_decay=0.01, schedule="cosine")
    # A member stops after every epoch, from the middle of the stack too. The first diverges.
    epochs = [9, 2, 8, 3, 7, 4, 6, 5]
    runs = [Run(dataclasses.replace(config, max_epochs=n), n) for n in epochs]
    runs[0] = Run(dataclasses.replace(config, lr=1e300), 0)
    uncaptured = train(runs, EXAMPLES, dtype=torch.float64)
    assert [result.epochs for result in uncaptured] == [1, *epochs[1:]]

    graphs = record_graphs(monkeypatch)
    captured = train(runs, EXAMPLES, dtype=torch.float64)
    assert len(graphs) == 5  # for the trial, and for 8, 4, 2 and 1 members
    assert "diverged" in captured[0].error
    for result, expected in zip(captured[1:], uncaptured[1:], strict=True):
        if name == "own":  # vmap's rounding may follow the size of the stack
            torch.testing.assert_close(result.curves, expected.curves, rtol=0, atol=1e-9)
            torch.testing.assert_close(result.weights, expected.weights, rtol=0, atol=1e-9)
        else:
            assert_same_bits(result, expected)
