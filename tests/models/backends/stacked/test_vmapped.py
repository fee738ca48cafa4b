"""Packs of plain modules. Without a GPU, the CPU runs the arithmetic that a GPU would."""

import dataclasses
import logging
from pathlib import Path

import pytest
import torch
from plain import tensors, train_plain

from privtune.models.backends.stacked import vmapped
from privtune.models.catalog import family_of
from privtune.models.config import Run
from privtune.models.families.gnn import GNN
from privtune.models.families.mlp import MLP
from privtune.models.fast_forms import Stacking
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.pack import initial_module
from privtune.models.training.packing import plan_packs
from privtune.models.training.trainer import Training, train

from gpu_support import own_family, pack_as_a_gpu
from support import small_dataset, trained_runs
from training_support import ON_GPU, KeyedDropout, assert_same_bits, assert_same_training

EXAMPLES = Examples.of(small_dataset(), ["scenes"])
MEMBERS = [
    {"lr": 0.01, "max_epochs": 4, "schedule": "cosine", "label_smoothing": 0.1},
    {"lr": 0.003, "max_epochs": 2, "weighted_loss": True, "monitor": "val_loss"},
    {"lr": 0.02, "max_epochs": 3, "weight_decay": 0.01},
]


@pytest.fixture(params=["cpu", *(pytest.param(way, marks=ON_GPU) for way in ("cuda", "captured"))])
def gpu(request, monkeypatch):
    pack_as_a_gpu(monkeypatch)
    monkeypatch.setenv("PRIVTUNE_CUDA_GRAPHS", str(int(request.param == "captured")))
    return "cpu" if request.param == "cpu" else "cuda"


def members(family, **common):
    return [Run(family(batch_size=48, **keys, **common), seed) for seed, keys in enumerate(MEMBERS)]


class EachCallKeyed(KeyedDropout):
    """One dropout that a forward pass calls so many times."""

    def __init__(self, run, batch, calls):
        super().__init__(run, -1, batch)
        self.calls = calls

    def forward(self, x):
        self.layer = (self.layer + 1) % self.calls
        return super().forward(x)


def train_alone(run):
    inputs, batch = prepare(run.config.features(), EXAMPLES), {}
    module = initial_module(run, inputs).double()
    calls = getattr(run.config, "depth", 1)
    getattr(module, "net", module).dropout = EachCallKeyed(run, batch, calls)
    data = tensors(inputs, dtype=torch.float64)
    return train_plain(module, run, data, lambda epoch, at: batch.update(epoch=epoch, at=at))


def finish(training):
    results = []
    while training.schedules:
        results += training.epoch()
    return results


def assert_packed_as_plain(runs, device):
    training = Training(runs, EXAMPLES, device, torch.float64)
    assert (training.backend, training.notice) == ("stacked", None)
    for result in finish(training):
        plain = train_alone(result.run)
        assert_same_training(result, plain)
        torch.testing.assert_close(
            result.weights, dict(plain.weights), rtol=0, atol=1e-8, check_device=False
        )


OWN = {
    "adam with dropout": ("", "pass", {"dropout": 0.3}),
    "batch norm": ("self.norm = nn.BatchNorm1d(6)", "x = self.norm(x)", {"optimizer": "sgd"}),
    "layer norm": ("self.norm = nn.LayerNorm(6)", "x = self.norm(x)", {"optimizer": "adamw"}),
    "tied weights": (
        "self.a = nn.Linear(6, 6); self.b = nn.Linear(6, 6); self.b.weight = self.a.weight",
        "x = self.b(self.a(x).relu())",
        {"momentum": 0.5},
    ),
    "a frozen layer and a scalar": (
        "self.first.requires_grad_(False); self.scale = nn.Parameter(torch.tensor(2.0))",
        "x = self.scale * x",
        {},
    ),
    "buffers that follow the seed": (
        "self.register_buffer('order', torch.randperm(6)); "
        "self.register_buffer('offset', torch.rand(6), persistent=False)",
        "x = x[:, self.order] + self.offset",
        {},
    ),
}


@pytest.mark.parametrize("name", OWN)
def test_a_users_module_trains_in_a_pack_as_it_does_alone(name, gpu):
    layers, forward, keys = OWN[name]
    assert_packed_as_plain(members(own_family(layers, forward), **keys), gpu)


@pytest.mark.system
@pytest.mark.parametrize(
    "keys",
    [
        {"conv": "gcn", "batch_norm": True, "dropout": 0.2, "optimizer": "sgd"},
        {"conv": "gat", "heads": 2, "aggregation": "max", "pooling": "mean", "optimizer": "sgd"},
        {"conv": "sage", "skip": "concat", "privacy_features": "trained", "optimizer": "adamw"},
        {"conv": "gin", "aggregation": "mean", "prior": "cooccurrence", "activation": "gelu"},
        {"conv": "gated", "pooling": "privacy", "residual": True},
    ],
    ids=lambda keys: keys["conv"],
)
def test_a_graph_network_trains_in_a_pack_as_it_does_alone(keys, gpu):
    assert_packed_as_plain(members(GNN, width=4, top_entities=6, **keys), gpu)


OBSTACLES = {
    "branches on the values": ("", "x = x if x.sum() > 0 else -x"),
    "reads a number": ("", "x = x / (1 + x.abs().max().item())"),
    "depends on the data": ("", "x = x + x[x > -2].mean()"),
    "random numbers": ("", "x = x + torch.randn_like(x) * self.training"),
    "recurrent layer": ("self.rnn = nn.LSTM(6, 6)", "x = self.rnn(x[None])[0][0]"),
    "net.spare.weight gets no gradient": ("self.spare = nn.Linear(1, 1)", "pass"),
    "no row for each image": ("", "x = x * F.dropout(self.first.bias, 0.1, self.training)"),
    "differ in more than": ("self.scale = torch.rand(()).item()", "x = x * self.scale"),
    "changes a number": ("self.calls = 0", "self.calls += 1"),
    # vmap would run this operator in a loop over the members, with a warning at most.
    "aten::histc": ("", "x = x + 0 * torch.histc(x.detach(), 6, -1, 1)"),
}


@pytest.mark.parametrize("cause", OBSTACLES)
def test_a_module_that_cannot_be_packed_takes_the_plain_path_and_says_why(cause, monkeypatch):
    runs = members(own_family(*OBSTACLES[cause]), dropout=0.2)[1:]
    alone = [result for run in runs for result in train([run], EXAMPLES)]

    pack_as_a_gpu(monkeypatch)
    training = Training(runs, EXAMPLES)
    assert cause in training.notice
    assert cause in Training(runs[:1], EXAMPLES).notice
    for result, expected in zip(finish(training), alone, strict=True):
        assert_same_bits(result, expected)


def test_a_users_graph_network_takes_the_plain_path(gpu):
    Path("own_graphs.py").write_text(
        "import torch\n"
        "class Net(torch.nn.Linear):\n"
        "    def __init__(self, inputs):\n"
        "        super().__init__(inputs, 2)\n"
        "    def forward(self, x, edge_index, batch):\n"
        "        pooled = x.new_zeros(int(batch.max()) + 1, 2)\n"
        "        return pooled.index_add(0, batch, super().forward(x))\n"
    )
    training = Training(members(family_of("own_graphs:Net", [Path()]))[1:], EXAMPLES, gpu)
    assert "batches of graphs" in training.notice
    assert [result.epochs for result in finish(training)] == [2, 3]


def test_a_workers_cause_reaches_the_user_once(monkeypatch, caplog):
    pytest.importorskip("optuna")
    pack_as_a_gpu(monkeypatch)
    model = own_family(*OBSTACLES["reads a number"]).model
    space = {"model": model, "dropout": [0.1, 0.2], "max_epochs": 1}
    with caplog.at_level(logging.INFO, "privtune"):
        trained_runs({"seeds": 1, "space": space}, small_dataset(), "out")
    (notice,) = (message for message in caplog.messages if "in packs" in message)
    assert notice.startswith(f"{model} cannot train in packs, because its forward")


def test_runs_share_a_pack_on_a_gpu_alone_and_only_with_their_own_architecture():
    family = own_family()
    runs = members(family) + members(family, dropout=0.5)
    assert [len(pack) for pack in plan_packs(runs, EXAMPLES)] == [1] * 6
    assert [len(pack) for pack in plan_packs(runs, EXAMPLES, device="cuda")] == [3, 3]

    graphs = members(GNN) + members(GNN, prior="none") + members(GNN, dropout=0.1)
    packs = plan_packs(graphs, EXAMPLES, floats=1e12, device="cuda")
    assert [len(pack) for pack in packs] == [3, 3, 3]


def test_a_cpu_trains_a_pack_with_the_bits_of_the_plain_path():
    family = own_family()

    class Unpacked(family):
        def fast_forms(self, examples):
            return None

    training = Training(members(family, dropout=0.3), EXAMPLES)
    assert training.notice is None
    plain_runs = members(Unpacked, dropout=0.3)
    for result in finish(training):
        assert_same_bits(result, *train([plain_runs[result.run.seed]], EXAMPLES))


def test_a_new_training_key_takes_the_plain_path_and_a_familys_own_does_not(monkeypatch):
    @dataclasses.dataclass(frozen=True)
    class Family(MLP):
        novelty: int = 0

        def fast_forms(self, examples):
            return Stacking(vmapped.VMAPPED, None, 1)

    assert Family(novelty=1).stacking(EXAMPLES) is not None
    monkeypatch.setattr(vmapped, "_COMMON_KEYS", vmapped._COMMON_KEYS | {"novelty"})
    assert Family(novelty=1).stacking(EXAMPLES) is None


def saved_after_one_epoch(runs, dtype):
    training = Training(runs, EXAMPLES, dtype=dtype)
    training.epoch()
    return {run: Checkpoint.from_bytes(state.to_bytes()) for run, state in training.checkpoints()}


def test_a_pack_goes_on_from_its_checkpoints_to_the_same_bits(monkeypatch):
    pack_as_a_gpu(monkeypatch)
    runs = members(own_family(*OWN["batch norm"][:2]), dropout=0.3)
    resumed = Training(runs, EXAMPLES, resumed=saved_after_one_epoch(runs, torch.float32))
    for result, undisturbed in zip(finish(resumed), finish(Training(runs, EXAMPLES)), strict=True):
        assert_same_bits(result, undisturbed)


@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("devices", [[(), ("cpu",)], [("cpu",), ()]], ids=["to gpu", "to cpu"])
def test_a_run_goes_on_from_the_checkpoint_of_the_other_device(optimizer, devices, monkeypatch):
    runs = members(own_family(*OWN["a frozen layer and a scalar"][:2]), optimizer=optimizer)
    monkeypatch.setattr(vmapped, "DEVICES", devices[0])
    saved = saved_after_one_epoch(runs, torch.float64)
    monkeypatch.setattr(vmapped, "DEVICES", devices[1])
    for result in finish(Training(runs, EXAMPLES, dtype=torch.float64, resumed=saved)):
        assert_same_training(result, train_alone(result.run))
