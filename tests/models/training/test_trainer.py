"""The packed trainer against plain PyTorch, and against itself in other packs."""

import dataclasses
import itertools
import subprocess
import sys
import warnings
from functools import cache

import numpy as np
import pytest
import torch
from plain import tensors, train_plain
from sklearn.metrics import balanced_accuracy_score
from torch import nn

from privtune.dataset.assignments import TEST, VAL
from privtune.features import demo_dataset, import_tables
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.packing import plan_packs
from privtune.models.training.trainer import Training, train

from support import ROOT, real_data, small_dataset
from training_support import (
    ON_GPU,
    KeyedDropout,
    assert_same_bits,
    assert_same_training,
    in_each_form,
)

EXAMPLES = Examples.of(small_dataset())
"""161 training images, so that the last batch of 40 has one."""


@cache
def train_alone(run):
    """Train the paper's MLP, written out with torch.nn."""
    config, batch = run.config, {}
    inputs = prepare(config.features(), EXAMPLES)
    torch.manual_seed(run.seed)
    layers, size = [nn.Flatten(), KeyedDropout(run, 0, batch)], inputs.rows[0].size
    for layer in range(config.depth):
        layers += [nn.Linear(size, config.width)]
        if config.batch_norm:
            layers += [nn.BatchNorm1d(config.width)]
        layers += [nn.ReLU(), KeyedDropout(run, layer + 1, batch)]
        size = config.width
    model = nn.Sequential(*layers, nn.Linear(size, 2)).double()
    data = tensors(inputs, dtype=torch.float64)
    return train_plain(model, run, data, lambda epoch, at: batch.update(epoch=epoch, at=at))


def mixed_pack(seeds=(1, 2), widths=(5, 8), epochs=(24, 16, 12, 7), **common):
    """Members that differ in all that a pack allows."""
    dropouts = (0.1, 0.4) if common.pop("dropout", False) else (0, 0)
    members = [
        {"depth": 1, "width": widths[0], "lr": 0.01, "dropout": dropouts[0]},
        {"depth": 4, "width": widths[1], "weighted_loss": True, "dropout": dropouts[1]},
        {"depth": 2, "width": widths[0], "lr": 1e-4, "weight_decay": 0.01, "dropout": dropouts[1]},
        {"depth": 2, "width": widths[1], "dropout": dropouts[0]},
    ]
    return [
        Run(MLP(**{"batch_size": 40, "max_epochs": max_epochs} | member | common), seed)
        for member, max_epochs, seed in zip(members, epochs, itertools.cycle(seeds))
    ]


TO_THE_END = (1000, 1000, 1000, 7)
"""With these limits, three members go on until their learning rate is too low."""
PACKS = {
    "narrow": mixed_pack(epochs=TO_THE_END),
    "wide": mixed_pack(seeds=[3], widths=(116, 120)),
    "batch norm": mixed_pack(batch_norm=True, normalize="none"),
    "wide batch norm": mixed_pack(seeds=[3], widths=(60, 64), batch_norm=True, confidence=True),
    "released": mixed_pack(protocol="released", confidence=True, epochs=(1000, 40, 20, 7)),
    "dropout": mixed_pack(dropout=True, confidence=True, normalize="pooled"),
    "dropout and batch norm": mixed_pack(dropout=True, batch_norm=True, top_entities=4),
}


@in_each_form(PACKS, EXAMPLES)
def test_each_member_trains_as_it_would_alone(name, device):
    runs = PACKS[name]
    results = train(runs, EXAMPLES, device, torch.float64)
    for run, result in zip(runs, results, strict=True):
        plain = train_alone(run)
        assert_same_training(result, plain)
        for part in ("weight", "bias", "running_mean", "running_var"):
            ours = [n for n in result.weights if n.endswith(part)]
            ours.sort(key=lambda n: (n.startswith("head"), n.split(".")[1]))
            expected = [tensor for n, tensor in plain.weights.items() if n.endswith(part)]
            actual = [result.weights[n].cpu() for n in ours]
            torch.testing.assert_close(actual, expected, rtol=0, atol=1e-8)
    assert len({result.epochs for result in results}) >= 3


class UnpackedMLP(MLP):
    def fast_forms(self, examples):
        return None


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=ON_GPU)], indirect=True)
def test_a_module_with_no_packed_form_follows_the_same_protocol(device):
    keys = {"batch_norm": True, "weighted_loss": True, "weight_decay": 0.01, "max_epochs": 30}
    run = Run(UnpackedMLP(batch_size=40, **keys), 5)
    (result,) = train([run], EXAMPLES, device, torch.float64)
    assert_same_training(result, train_alone(run))


def test_the_seed_decides_the_dropout_of_an_unpacked_module():
    runs = [Run(UnpackedMLP(dropout=0.5, max_epochs=3), 5)]
    first = train(runs, EXAMPLES)
    torch.manual_seed(0)
    assert_same_bits(first[0], train(runs, EXAMPLES)[0])


@in_each_form(PACKS, EXAMPLES, gpu=False)  # a GPU picks its kernels by the size of the pack
def test_a_run_has_the_same_bits_in_any_pack(name, device):
    runs = PACKS[name]
    together = train(runs, EXAMPLES)
    for others in ([0], [1], [2], [3], [3, 2, 0]):
        for at, result in zip(others, train([runs[at] for at in others], EXAMPLES), strict=True):
            assert_same_bits(result, together[at])


def test_the_grid_has_the_same_bits_however_it_is_divided():
    examples = Examples.of(demo_dataset())
    grid = itertools.product((1, 3, 10), (4, 8, 16, 32, 128), (789, 790, 791))
    runs = [Run(MLP(depth=depth, width=width, max_epochs=2), seed) for depth, width, seed in grid]
    few, many = (plan_packs(runs, examples, workers) for workers in (1, 1000))
    assert len(few) < len(many)
    first = {result.run: result for pack in few for result in train(pack, examples)}
    for pack in many:
        for result in train(pack, examples):
            assert_same_bits(result, first[result.run])


def test_a_member_that_diverges_fails_alone(device):
    sound = [Run(MLP(depth=depth, max_epochs=5), 1) for depth in (5, 1)]
    first, wild, last = train([sound[0], Run(MLP(lr=1e30), 1), sound[1]], EXAMPLES, device)
    assert wild.error.startswith("diverged in epoch 1")
    assert wild.val is wild.test is None
    for result, alone in zip((first, last), train(sound, EXAMPLES, device), strict=True):
        assert result.error is None
        tolerance = 0 if device == "cpu" else 1e-4
        torch.testing.assert_close(result.weights, alone.weights, rtol=0, atol=tolerance)


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("graphs", ["0", "1"])
def test_a_gpu_waits_for_the_host_as_often_in_a_long_epoch_as_in_a_short_one(graphs, monkeypatch):
    monkeypatch.setenv("PRIVTUNE_CUDA_GRAPHS", graphs)
    waits = []
    for batch_size in (80, 8):
        runs = [Run(MLP(batch_size=batch_size, dropout=0.1), seed) for seed in range(3)]
        training = Training(runs, EXAMPLES, "cuda", backend="stacked")
        for _ in range(4):  # until each size of batch is captured
            training.epoch()
        with warnings.catch_warnings(record=True, action="always") as caught:
            torch.cuda.set_sync_debug_mode("warn")
            try:
                training._pack.train_epoch(5, [1e-3] * 3).tolist()
            finally:
                torch.cuda.set_sync_debug_mode("default")
        waits.append(len(caught))
    assert waits[0] == waits[1] > 0


def test_the_test_split_changes_nothing_but_the_test_measures():
    in_test = EXAMPLES.splits == TEST
    altered = dataclasses.replace(
        EXAMPLES,
        labels=EXAMPLES.labels ^ in_test,
        count=EXAMPLES.count * (1 + 5 * in_test[EXAMPLES.image]).astype("float32"),
    )
    runs = [Run(MLP(top_entities=4, weighted_loss=True, max_epochs=20, tune_threshold=True), 1)]
    (one,), (other,) = train(runs, EXAMPLES), train(runs, altered)
    assert one.test != other.test
    assert_same_bits(one, dataclasses.replace(other, test=one.test))


def test_a_tuned_threshold_is_the_best_on_validation():
    plain, tuned = train([Run(MLP(max_epochs=3, tune_threshold=t), 1) for t in (0, 1)], EXAMPLES)
    inputs = prepare(MLP().features(), EXAMPLES)
    module = MLP().build(inputs.encoder)
    module.load_state_dict(tuned.weights)
    margins = module(torch.from_numpy(inputs.rows[inputs.val.rows])).diff()[:, 0].detach().numpy()
    best = max(balanced_accuracy_score(inputs.val.labels, margins > cut) for cut in margins)
    found = balanced_accuracy_score(inputs.val.labels, margins > tuned.logit_threshold)
    assert found == pytest.approx(best)
    assert tuned.val.balanced_accuracy < best  # It is scored on images that it was not fitted to.
    assert best > plain.val.balanced_accuracy


def test_folds_divide_train_and_val_by_class_and_leave_the_test_alone():
    examples = Examples.of(small_dataset(), fold_of=small_dataset().fold_of(4))
    splits = np.array([examples.in_fold(fold).splits for fold in range(4)])
    assert ((splits == TEST) == (EXAMPLES.splits == TEST)).all()
    assert ((splits == VAL).sum(axis=0) == (EXAMPLES.splits != TEST)).all()
    assert np.ptp((splits == VAL) @ EXAMPLES.labels.astype(int)) <= 1


def test_training_stops_at_the_time_limit():
    class Hurried(MLP):
        max_hours = 0

    (result,) = train([Run(Hurried(), 1)], EXAMPLES)
    assert (result.epochs, result.error) == (1, None)


def test_runs_that_differ_in_their_inputs_are_refused():
    with pytest.raises(ValueError, match="cannot share a pack"):
        train([Run(MLP(confidence=reads), 1) for reads in (False, True)], EXAMPLES)


def test_runs_that_share_only_their_inputs_take_turns_to_their_own_bits():
    keys = [(10, 5, 2), (20, 5, 3), (20, 8, 1), (10, 40, 3)]
    runs = [Run(MLP(batch_size=size, width=w, max_epochs=n), 1) for size, w, n in keys]
    for result in train(runs, EXAMPLES, backend="stacked"):
        assert_same_bits(result, *train([result.run], EXAMPLES, backend="stacked"))


def test_no_product_is_rounded_to_tf32_and_the_callers_choice_comes_back(monkeypatch):
    def settings():
        cudnn = torch.backends.cudnn
        return cudnn.allow_tf32, cudnn.conv.fp32_precision, torch.get_float32_matmul_precision()

    class Watched(UnpackedMLP):
        def build(self, encoder):
            module = super().build(encoder)
            module.register_forward_hook(lambda *_: seen.add(settings()))
            return module

    seen, before = set(), settings()
    train([Run(Watched(max_epochs=1), 1)], EXAMPLES)
    assert seen == {(False, "ieee", "highest")}
    assert settings() == before
    assert before[:2] == (True, "tf32")


@pytest.mark.parametrize("monitor", ["val_balanced_accuracy", "val_auc"])
def test_the_host_reads_back_once_in_an_epoch(monitor, monkeypatch):
    runs = [Run(MLP(monitor=monitor), seed) for seed in range(3)]
    training = Training(runs, EXAMPLES, backend="stacked")
    reads = []
    for name in ("cpu", "item", "tolist"):
        read = getattr(torch.Tensor, name)
        monkeypatch.setattr(torch.Tensor, name, lambda x, read=read: reads.append(x) or read(x))
    training.epoch()
    assert len(reads) == 1


@pytest.mark.system
def test_the_papers_mlp_on_picalert_tags():
    folder = real_data("picalert-tags")
    dataset = import_tables(folder / "labels.csv", entities=folder / "entities.csv", out="data")
    runs = [Run(MLP(depth=3, width=16, top_entities=80), seed) for seed in range(789, 794)]
    results = train(runs, Examples.of(dataset))
    assert {result.parameters for result in results} == {1906}
    mean = sum(result.test.balanced_accuracy for result in results) / 5
    assert mean == pytest.approx(0.735, abs=0.025)


@pytest.mark.parametrize(
    ("work", "also_absent"),
    [
        ("s2p", ["numba"]),  # only a compiled pack may import it
        pytest.param("mlp-grid", [], marks=pytest.mark.system),
    ],
)
def test_the_trainer_and_its_benchmark_need_no_search_library(work, also_absent):
    absent = ["ray", "optuna", "mlflow", "pydantic", *also_absent]
    code = (
        f"import sys; sys.modules.update(dict.fromkeys({absent}));"
        "from privtune.models.catalog import families; families();"
        f"sys.argv[1:] = '{work} --seeds 1 --max-epochs 1'.split(); import trainer; trainer.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code], cwd=ROOT / "benchmarks", capture_output=True, text=True
    )
    assert "against a plain PyTorch loop" in done.stdout, done.stderr
    assert "against `torch.func.vmap`" in done.stdout, done.stderr
