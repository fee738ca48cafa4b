"""Each packed family against its plain module, and against itself in other packs."""

from functools import cache

import torch
from plain import tensors, train_plain
from torch import nn

from privtune.models.config import Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.gnn import GNN
from privtune.models.families.gpa import GPA, HybridGIP, HybridGPA
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P
from privtune.models.inputs.features import prepare
from privtune.models.training.checkpoint import Checkpoint
from privtune.models.training.pack import initial_module
from privtune.models.training.trainer import Training, train

from sources_support import examples_with_every_source
from training_support import (
    KeyedDropout,
    SharedKeyedDropout,
    assert_same_bits,
    assert_same_training,
    in_each_form,
)

EXAMPLES = examples_with_every_source(scenes=45)


class UnpackedMLP(MLP):
    def fast_forms(self, examples):
        return None


class UnpackedGNN(GNN):
    def fast_forms(self, examples):
        return None


def pack(family, *own, **common):
    """Three members that differ in their seed, their training and the keys in `own`."""
    members = [
        {"lr": 0.01, "max_epochs": 13},
        {"lr": 0.003, "max_epochs": 4, "weighted_loss": True},
        {"lr": 0.02, "max_epochs": 6, "weight_decay": 0.001},
    ]
    return [
        Run(family(batch_size=48, **member | common | extra), seed)
        for seed, (member, extra) in enumerate(zip(members, own or [{}] * 3, strict=True))
    ]


def choices(family, activation, optimizer, **common):
    """Three members that differ in every training choice that a pack leaves to its members."""
    members = [
        {"schedule": "cosine", "monitor": "val_loss", "max_epochs": 6, "weight_decay": 0.05},
        {"schedule": "constant", "monitor": "val_auc", "label_smoothing": 0.2},
        {"patience": 0, "monitor": "val_f1", "label_smoothing": 0.1},
    ]
    return pack(family, *members, activation=activation, optimizer=optimizer, **common)


CHOICES = {
    "mlp gelu adamw": choices(MLP, "gelu", "adamw", width=5),
    "mlp silu sgd": choices(MLP, "silu", "sgd"),
    "mlp tanh adam": choices(MLP, "tanh", "adam", momentum=0.5),
    "mlp leaky sgd": choices(MLP, "leaky_relu", "sgd", momentum=0, depth=1),
    "dropout gelu sgd": choices(MLP, "gelu", "sgd", dropout=0.2, batch_norm=True),
    "dropout tanh adamw": choices(MLP, "tanh", "adamw", dropout=0.2, momentum=0),
    "s2p silu adamw": choices(S2P, "silu", "adamw", depth=2),
    "ga-mlp gelu sgd": choices(GAMLP, "gelu", "sgd", width=5, depth=2, transform=True),
    "ga-mlp silu adamw": choices(GAMLP, "silu", "adamw", width=5, depth=1, batch_norm=False),
    "ga-mlp tanh sgd": choices(GAMLP, "tanh", "sgd", width=7, depth=2, pooling="mean"),
    "gpa leaky sgd": choices(HybridGIP, "leaky_relu", "sgd", steps=1, classifier_width=3),
    "plain gelu sgd": choices(UnpackedMLP, "gelu", "sgd", momentum=0.8)[1:2],
    "plain tanh adamw": choices(UnpackedMLP, "tanh", "adamw", momentum=0.8)[:1],
}
PRIORS = [{"prior": "bipartite"}, {"prior": "misplaced", "dropout": 0}, {"prior": "cooccurrence"}]
DROPOUTS = [{"dropout": 0.5, "depth": 1}, {"dropout": 0.1}, {"dropout": 0.3, "depth": 2}]
PACKS = {
    "s2p": pack(S2P),
    "s2p with hidden layers": pack(S2P, depth=2, normalize="zscore"),
    "ga-mlp": pack(GAMLP, {}, {"pooling": "mean"}, {}),
    "ga-mlp without batch norm": pack(GAMLP, batch_norm=False, normalize="pooled", depth=1),
    "ga-mlp with all": pack(GAMLP, confidence=True, transform=True, normalize="zscore", width=9),
    "gpa": pack(GPA),
    "gpa as first published": pack(GPA, *PRIORS, privacy_features="trained", flag=True),
    "gpa released": pack(GPA, privacy_features="random", protocol="released", reshape=False),
    "gpa wide": pack(GPA, attention=False, steps=1, output_width=3, top_entities=5),
    "gpa-hybrid": pack(HybridGPA, *PRIORS, flag=True),
    "gip-hybrid": pack(HybridGIP),
    "tags": pack(MLP, input="entities+tags"),
    "tags and vectors": pack(MLP, input="all", confidence=True, activation="silu"),
    "tags with dropout": pack(MLP, *DROPOUTS, input="tags", width=5),
    "all with dropout": pack(MLP, *DROPOUTS, input="all", activation="gelu", confidence=True),
    **CHOICES,
}


@cache
def train_alone(run):
    inputs, batch = prepare(run.config.features(), EXAMPLES), {}
    module = initial_module(run, inputs).double()
    if first := run.config.prerequisite():
        run.config.adopt(module, train_alone(Run(first, run.seed)).weights)
    if isinstance(run.config, GPA):
        layers = module.reasoning.classifier
        sites = [at for at, layer in enumerate(layers) if isinstance(layer, nn.Dropout)]
        for site, at in enumerate(sites):
            layers[at] = KeyedDropout(run, site, batch)
    if isinstance(run.config, MLP):
        module.dropout = SharedKeyedDropout(run, batch)
    data = tensors(inputs, dtype=torch.float64)
    return train_plain(module, run, data, lambda epoch, at: batch.update(epoch=epoch, at=at))


@in_each_form(PACKS, EXAMPLES)
def test_each_member_trains_as_its_plain_module_does(name, device):
    for result in train(PACKS[name], EXAMPLES, device, torch.float64):
        plain = train_alone(result.run)
        assert_same_training(result, plain)
        for tensor, expected in plain.weights.items():
            # Both privacy nodes get GPA's last bias, so it cancels: its gradient is rounding noise.
            if expected.is_floating_point() and tensor != "reasoning.classifier.4.bias":
                actual = result.weights[tensor].cpu()
                torch.testing.assert_close(actual, expected, rtol=0, atol=1e-9)


def test_a_graph_network_that_merges_equal_rows_trains_as_the_plain_loop_does():
    (result,) = train(
        [Run(UnpackedGNN(max_epochs=5, weighted_loss=True), 1)], EXAMPLES, dtype=torch.float64
    )
    assert_same_training(result, train_alone(result.run))


@in_each_form(PACKS, EXAMPLES, gpu=False)
def test_a_run_has_the_same_bits_alone(name, device):
    for result in train(PACKS[name], EXAMPLES):
        assert_same_bits(result, *train([result.run], EXAMPLES))


def test_batch_norm_repeats_to_the_bit(device):
    first, again = (
        train([Run(GAMLP(max_epochs=9), 1, repeat=n)], EXAMPLES, device) for n in (0, 1)
    )
    assert_same_bits(*first, *again)


def test_a_pretrained_s2p_is_that_seeds_own_and_stays_frozen():
    (gpa,), (s2p,) = (train([Run(family(max_epochs=5), 7)], EXAMPLES) for family in (GPA, S2P))
    assert torch.equal(gpa.weights["nodes.s2p.head.weight"], s2p.weights["head.weight"])


RESUMED = {
    **{name: PACKS[name] for name in ("ga-mlp", "gpa", "s2p", "all with dropout")},
    "sparse mlp": pack(MLP, {"depth": 1}, {}, {"depth": 2}),
    "mlp": pack(MLP, {"depth": 1}, {}, {"depth": 2}, dropout=0.3, batch_norm=True),
    "gnn": pack(GNN, dropout=0.2, batch_norm=True)[:1],
    **{name: runs for name, runs in CHOICES.items() if name.startswith(("mlp", "plain"))},
}


@in_each_form(RESUMED, EXAMPLES, gpu=False)
def test_a_run_goes_on_from_its_checkpoint_in_another_pack_to_the_same_bits(name, device):
    runs = RESUMED[name]
    training = Training(runs, EXAMPLES)
    assert not [result for _ in range(3) for result in training.epoch()]
    saved = {run: checkpoint.to_bytes() for run, checkpoint in training.checkpoints()}
    for undisturbed in train(runs, EXAMPLES):
        resumed = {undisturbed.run: Checkpoint.from_bytes(saved[undisturbed.run])}
        alone = Training(list(resumed), EXAMPLES, resumed=resumed)
        (result,) = [r for _ in range(undisturbed.epochs - 3) for r in alone.epoch()]
        assert_same_bits(result, undisturbed)
