"""Which device and which backend train a run, and what a worker does if they fail it."""

import logging
import re

import pytest
import torch

from privtune import search
from privtune.cluster.capacity import Machines, Node
from privtune.core import InputError, PrivtuneError
from privtune.features import demo_dataset
from privtune.models import kernel_check
from privtune.models.backends.stacked.pack import StackedPack
from privtune.models.backends.stacked.perceptron import StackedPerceptron
from privtune.models.backends.triton.forms import TritonForm
from privtune.models.families.gnn import GNN
from privtune.models.families.mlp import MLP
from privtune.models.families.svm import SVM
from privtune.models.inputs.examples import Examples
from privtune.models.training.pack import PacksInTurn
from privtune.models.training.packing import GPU_FLOATS, plan_packs
from privtune.results.store.folder import SearchFolder
from privtune.search.execution.allocation import Allocation
from privtune.search.execution.preflight import MemoryNeed, Request
from privtune.search.planning.time_budget import TimeBudget
from privtune.search.spec.loading import load_spec
from privtune.search.spec.recipes import recipe_path

from support import privtune, small_dataset, trained_runs

pytestmark = pytest.mark.usefixtures("no_tracking")

DATA = small_dataset(train=20, held_out=8)
DEMO = Examples.of(demo_dataset(), ["scenes"])
ON_A_CPU = pytest.mark.skipif(torch.cuda.is_available(), reason="it needs the interpreter")


def run(space, out="out", seeds=1):
    spec = {"seeds": seeds, "space": space}
    return search.run(spec, data=DATA, out=out, workers=0, gpus_per_pack=0)


def test_each_run_says_which_backend_trained_it():
    space = [{"model": ["mlp", "s2p"], "max_epochs": 1}, {"model": "person-rule"}]
    runs = run(space).runs
    expected = {"mlp": "numba", "s2p": "stacked", "person-rule": "plain"}
    assert dict(zip(runs["model"], runs["backend"], strict=True)) == expected


@pytest.mark.parametrize(
    "backend", ["plain", "Stacked", pytest.param("triton", marks=[ON_A_CPU, pytest.mark.system])]
)
def test_a_forced_backend_trains_to_the_same_scores(backend, monkeypatch):
    space = {"depth": 1, "width": [5, 20], "max_epochs": 2}
    expected = run(space, "default").runs
    monkeypatch.setenv("PRIVTUNE_BACKEND", backend)
    runs = run(space).runs
    assert set(runs["backend"]) == {backend.lower()}
    assert list(runs["val_loss"]) == pytest.approx(list(expected["val_loss"]), rel=1e-4)


@pytest.mark.parametrize(
    ("backend", "space", "words"),
    [
        ("numba", {"batch_norm": [False, True]}, "batch_norm=.rue.*plain or stacked"),
        ("triton", {"model": "gnn"}, "gnn.*plain or stacked or numba"),
        ("stacked", {"model": "svm"}, "svm"),
        ("tritin", {}, "Did you mean 'triton'"),
    ],
)
def test_a_backend_is_refused_where_it_cannot_serve(backend, space, words, monkeypatch, tmp_path):
    monkeypatch.setenv("PRIVTUNE_BACKEND", backend)
    with pytest.raises(InputError, match=f"PRIVTUNE_BACKEND={backend}.*{words}"):
        run(space)
    assert not (tmp_path / "out").exists()


def test_the_kernel_is_refused_without_a_gpu_or_the_interpreter(monkeypatch):
    monkeypatch.setenv("PRIVTUNE_BACKEND", "triton")
    monkeypatch.delenv("TRITON_INTERPRET", raising=False)
    with pytest.raises(InputError, match="without a GPU"):
        run({})


class _Forgetful(StackedPack):
    """A kernel that loses a tenth of each step."""

    backend = "triton"

    def train_epoch(self, epoch, rates):
        return super().train_epoch(epoch, [0.9 * rate for rate in rates])


def _fails_to_compile(*_):
    raise RuntimeError("ptxas fatal: unknown card")


def _trains_wrongly(form, modules, inputs, device, dtype):
    like = torch.empty(0)
    alone = ({run: module} for run, module in modules.items())
    return PacksInTurn([_Forgetful(StackedPerceptron, like, one, inputs, False) for one in alone])


@pytest.fixture
def faulty_kernel(request, monkeypatch):
    """The CPU chooses backends as a GPU does, and its kernel has a fault."""
    monkeypatch.setattr("privtune.models.backends.numba.forms.DEVICES", ())
    monkeypatch.setattr(TritonForm, "runs_on", lambda *_: True)
    monkeypatch.setattr(TritonForm, "make_pack", request.param)
    kernel_check._find_fault.cache_clear()
    yield
    kernel_check._find_fault.cache_clear()


@pytest.mark.parametrize(
    ("faulty_kernel", "cause"),
    [(_fails_to_compile, "unknown card"), (_trains_wrongly, "differ from those of plain torch")],
    indirect=["faulty_kernel"],
)
def test_a_faulty_kernel_is_replaced_and_that_is_said_once(faulty_kernel, cause, caplog):
    caplog.set_level(logging.INFO, "privtune")
    space = {"width": [5, 20], "batch_size": [8, 16], "max_epochs": [1, 2]}
    records = list(trained_runs({"seeds": 1, "space": space}, DATA, "out").records())
    assert [(record.status, record.backend) for record in records] == [("finished", "stacked")] * 8
    assert sum(cause in message for message in caplog.messages) == 1


@pytest.mark.parametrize("faulty_kernel", [_fails_to_compile], indirect=True)
def test_a_faulty_kernel_that_was_forced_stops_the_search(faulty_kernel, monkeypatch):
    monkeypatch.setenv("PRIVTUNE_BACKEND", "triton")
    with pytest.raises(PrivtuneError, match=r"PRIVTUNE_BACKEND=triton.*unknown card"):
        run({"max_epochs": 1})


def test_a_pack_that_runs_out_of_memory_is_split_and_loses_nothing(monkeypatch):
    def outcomes(out):
        spec = {"seeds": 5, "space": {"model": "s2p", "max_epochs": [2, 6]}}
        records = trained_runs(spec, DATA, out).records()
        return [(one.id, one.status, one.epochs, one.measures()) for one in records]

    undisturbed = outcomes("undisturbed")
    train_epoch, refused = StackedPack.train_epoch, []

    def in_little_memory(pack, epoch, rates):
        if epoch == 4 and len(rates) > 2:
            refused.append(len(rates))
            raise torch.OutOfMemoryError("CUDA out of memory")
        return train_epoch(pack, epoch, rates)

    monkeypatch.setattr(StackedPack, "train_epoch", in_little_memory)
    assert outcomes("out") == undisturbed
    assert refused == [5, 3]


def grid_runs():
    spec = load_spec(recipe_path("mlp-grid"))
    return [run for config in spec.space.configs.values() for run in spec.runs(config)]


def test_the_grid_is_one_launch_on_a_gpu_unless_its_share_is_too_small():
    assert len(plan_packs(grid_runs(), DEMO, floats=GPU_FLOATS, device="cuda")) == 1
    assert len(plan_packs(grid_runs(), DEMO, floats=GPU_FLOATS / 50, device="cuda")) > 1


def on_gpus(configs, nodes, workers=None, gpus=None, backend=None):
    request = Request(workers, 1, gpus, backend)
    budget = TimeBudget(SearchFolder("out"), None)
    allocation = Allocation(Machines(nodes), request, DEMO, MemoryNeed(0, ""), budget)
    allocation.acquire(configs, should_stop=lambda: False)
    return [allocation.size_for(config).gpus > 0 for config in configs]


CONFIGS = [SVM(), MLP(depth=1, width=8), MLP(depth=5, width=128), GNN(), GNN(batch_norm=True)]
NODE = Node(cpus=16, gpus=1, memory=1e11)


@pytest.mark.parametrize("nodes", [1, 3])
def test_the_idle_cores_take_the_small_compiled_runs_however_many_nodes_have_come(nodes):
    assert on_gpus(CONFIGS, [NODE] * nodes) == [False, False, True, False, True]


@pytest.mark.parametrize(
    "arguments",
    [
        {"nodes": [Node(cpus=1, gpus=1, memory=1e11)]},
        {"nodes": [NODE], "workers": 1},
        {"nodes": [NODE], "workers": 0},
        {"nodes": [NODE], "gpus": 1},
        {"nodes": [NODE], "backend": "stacked"},
    ],
)
def test_without_idle_cores_or_on_request_every_run_with_epochs_takes_the_gpu(arguments):
    assert on_gpus(CONFIGS, **arguments) == [False, True, True, True, True]


@pytest.mark.system
def test_doctor_times_each_backend_of_this_machine():
    done = privtune("doctor")
    rates = dict(re.findall(r"(\w+) on one core: ([\d,]+)", done.stdout))
    assert list(rates) == ["plain", "stacked", "numba"]
    assert all(int(rate.replace(",", "")) > 0 for rate in rates.values())
    assert ("triton on the GPU" in done.stdout) == torch.cuda.is_available()
