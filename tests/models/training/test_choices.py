"""The keys that steer training. `test_packed.py` has them in each fast form."""

import typing
from pathlib import Path

import pytest
import torch
from plain import tensors, train_plain

from privtune.core.errors import InputError
from privtune.dataset.measures import MEASURES, count_measures
from privtune.models.catalog import family_of
from privtune.models.config import Config, Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.networks.layers import ACTIVATIONS, Activation
from privtune.models.training.optimizers import OPTIMIZERS
from privtune.models.training.pack import initial_module
from privtune.models.training.packing import plan_packs
from privtune.models.training.protocol import SCHEDULES, make_schedule
from privtune.models.training.trainer import Training, train
from privtune.search.spec.loading import load_spec
from privtune.search.spec.space import config_id

from support import small_dataset
from training_support import assert_same_training

EXAMPLES = Examples.of(small_dataset())


def assert_as_plain_torch(configs):
    inputs = prepare(configs[0].features(), EXAMPLES)
    results = train([Run(config, 1) for config in configs], EXAMPLES, dtype=torch.float64)
    for result in results:
        module = initial_module(result.run, inputs).double()
        plain = train_plain(module, result.run, tensors(inputs, dtype=torch.float64))
        assert_same_training(result, plain)
    return results


def configs_of(**space):
    return list(load_spec({"space": space}).space.configs.values())


def test_a_spec_can_name_every_entry_of_the_registries():
    types = typing.get_type_hints(Config)
    assert set(typing.get_args(types["optimizer"])) == set(OPTIMIZERS)
    assert set(typing.get_args(types["schedule"])) == set(SCHEDULES)
    assert set(typing.get_args(Activation)) == set(ACTIVATIONS)


@pytest.mark.system
def test_each_monitor_decides_the_rate_and_the_best_epoch():
    keys = {"lr": 0.02, "depth": 1, "patience": 1, "max_epochs": 8}
    results = assert_as_plain_torch([MLP(monitor=f"val_{name}", **keys) for name in MEASURES])
    assert len({result.best_epoch for result in results}) >= 3
    assert len({tuple(result.curves["lr"]) for result in results}) >= 3

    for measure, result in zip(MEASURES, results, strict=True):
        reported = result.score_measures | {
            f"val_{k}": v for k, v in count_measures(result.val).items()
        }
        best = (min if measure == "loss" else max)(result.curves[f"val_{measure}"])
        assert reported[f"val_{measure}"] == pytest.approx(best)


@pytest.mark.parametrize("protocol", ["text", "released"])
def test_each_schedule_stops_when_its_patience_has_run_out(protocol):
    configs = [
        MLP(lr=0.05, depth=1, schedule=schedule, patience=2, monitor=monitor, protocol=protocol)
        for schedule in SCHEDULES
        for monitor in ("val_balanced_accuracy", "val_auc")
    ]
    assert all(result.epochs < 100 for result in assert_as_plain_torch(configs))


@pytest.mark.parametrize("name", SCHEDULES)
@pytest.mark.parametrize("max_epochs", [3, 1000])
def test_the_epochs_left_are_those_of_a_run_that_never_improves(name, max_epochs):
    schedule = make_schedule(MLP(schedule=name, patience=4, max_epochs=max_epochs))
    scores = {"val_loss": 1, "val_balanced_accuracy": 0.5}
    schedule.observe(scores)
    expected = 1 + schedule.epochs_left()
    while not schedule.stopped:
        schedule.observe(scores)
    assert schedule.epochs == expected


def test_a_checkpoint_of_the_first_release_restores_the_schedule():
    stored = {"lr": 0.5, "max_epochs": 9, "released": False, "epochs": 4, "best_epoch": 3}
    stored |= {"stopped": False, "_best": 0.8, "_plateau": 0.7, "_stale": 2}
    schedule = make_schedule(MLP())
    schedule.load_state_dict(stored)
    assert (schedule.best_score, schedule.last_progress, schedule.bad_epochs) == (0.8, 0.7, 2)
    assert schedule.state_dict() == stored | {"best_monitored": 0.8}
    assert not schedule.observe({"val_loss": 1, "val_balanced_accuracy": 0.79})


@pytest.mark.parametrize(("patience", "wait"), [(10, 15), (30, 35)])
def test_pruning_judges_the_balanced_accuracy_of_the_monitors_best_epoch(patience, wait):
    run = Run(MLP(lr=0.05, monitor="val_loss", patience=patience, max_epochs=80), 1)
    (whole,) = train([run], EXAMPLES)
    score = whole.val.balanced_accuracy

    def end(prune_below):
        training = Training([run], EXAMPLES, prune_below={run: prune_below})
        while not (ended := training.epoch()):
            pass
        return ended[0]

    assert not end(score - 1e-9).pruned
    pruned = end(score + 1e-9)
    assert pruned.epochs == whole.best_epoch + wait
    assert f"val_loss stalled, at a validation balanced accuracy of {score:.1%}" in (
        pruned.pruned_because
    )


def test_the_defaults_and_both_spellings_of_a_monitor_give_one_id():
    defaults = {"activation": "relu", "optimizer": "adam", "momentum": 0.9, "schedule": "plateau"}
    defaults |= {"patience": 10, "monitor": "balanced_accuracy", "label_smoothing": 0.0}
    (written_out,) = configs_of(**defaults)
    assert config_id(written_out) == config_id(MLP()) == "420017b5bf14c16e"

    # Optuna and a folder's earlier runs are matched against the block, so it has the full name too.
    space = load_spec({"space": {"monitor": ["loss", "Val_Loss", "auc"]}}).space
    assert space.blocks[0]["monitor"] == ["val_loss", "val_auc"]


def test_a_key_goes_to_the_families_that_have_it():
    keys = {"optimizer": ["adam", "sgd"], "momentum": [0.5, 0.9], "max_epochs": 1}
    configs = configs_of(model=["mlp", "svm"], **keys)
    assert [config.model for config in configs] == ["mlp"] * 4 + ["svm"]

    runs = [Run(config, 1) for config in configs[:4]]
    results = [result for pack in plan_packs(runs, EXAMPLES) for result in train(pack, EXAMPLES)]
    assert len({result.curves["val_loss"][0] for result in results}) == 4


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"model": "svm", "optimizer": "sgd"}, "svm has no key 'optimizer'"),
        ({"model": "person-rule", "patience": 3}, "person-rule has no key 'patience'"),
        ({"model": "resnet-ft", "activation": "gelu"}, "resnet-ft has no key 'activation'"),
        ({"model": "s2p", "activation": "gelu"}, "no hidden layer. Write a depth of 1 or more"),
        ({"model": "mlp-image", "depth": 0, "activation": "tanh"}, "activation cannot be 'tanh'"),
        ({"optimizer": "rmsprop"}, "optimizer cannot be 'rmsprop'. Choose from: adam, adamw, sgd"),
        ({"monitor": "test_auc"}, "monitor cannot be 'test_auc'"),
        ({"momentum": 1}, "momentum cannot be 1: it should be less than 1"),
        ({"patience": -1}, "patience cannot be -1"),
        ({"label_smoothing": 10}, "label_smoothing cannot be 10"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused(space, message):
    with pytest.raises(InputError, match=message):
        configs_of(**space)


def test_a_users_module_takes_the_choices():
    Path("own_choices.py").write_text(
        "from torch import nn\n"
        "class Net(nn.Linear):\n"
        "    def __init__(self, inputs):\n"
        "        super().__init__(inputs, 2)\n"
    )
    family = family_of("own_choices:Net", [Path()])
    choices = {"optimizer": "sgd", "momentum": 0.5, "schedule": "cosine", "label_smoothing": 0.1}
    assert_as_plain_torch([family(**choices, lr=0.1, max_epochs=4)])
