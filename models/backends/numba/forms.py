"""What the compiled forms support. Numba is slow to import, so only making a pack imports it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import nn

from privtune.models.backends.numba.choices import COMPILED_ACTIVATIONS
from privtune.models.config import Run
from privtune.models.fast_forms import ANY, SHARED_KEYS, Backend, Supported
from privtune.models.inputs.features import Inputs
from privtune.models.training.pack import Pack

DEVICES = ("cpu",)

_MAX_PERCEPTRON_WIDTH = 256
"""Past this, a layer no longer fits in the cache, and dense products win."""
_MAX_GNN_WIDTH = 128
MAX_OUTPUT_WIDTH = 32
MAX_CLASSIFIER_WIDTH = 256
"""Past these, the states of a graph model no longer fit in the cache, and torch catches up."""

_PackClass = Callable[[Mapping[Run, nn.Module], Inputs, torch.dtype], Pack]


@dataclass(frozen=True, eq=False)
class CompiledForm:
    """A `FastForm` whose packs are `CompiledPack`s."""

    import_pack_class: Callable[[], _PackClass]
    supported: Supported
    backend: Backend = "numba"

    def runs_on(self, device: torch.device, is_forced: bool = False) -> bool:
        return device.type in DEVICES

    def make_pack(
        self,
        modules: Mapping[Run, nn.Module],
        inputs: Inputs,
        device: torch.device,
        dtype: torch.dtype,
    ) -> Pack:
        pack_class = self.import_pack_class()
        return pack_class(modules, inputs, dtype)


def _import_perceptron() -> _PackClass:
    from privtune.models.backends.numba.perceptron import CompiledPerceptron

    return CompiledPerceptron


def _import_ga_mlp() -> _PackClass:
    from privtune.models.backends.numba.ga_mlp import CompiledGAMLP

    return CompiledGAMLP


def _import_gnn() -> _PackClass:
    from privtune.models.backends.numba.graphs.pack import CompiledGNN

    return CompiledGNN


def _import_gpa() -> _PackClass:
    from privtune.models.backends.numba.graphs.pack import CompiledGPA

    return CompiledGPA


COMPILED_PERCEPTRON = CompiledForm(
    _import_perceptron,
    supported={
        **SHARED_KEYS,
        "depth": ANY,
        "width": range(_MAX_PERCEPTRON_WIDTH + 1),
        "confidence": ANY,
        # The kernels gain by skipping zeros. Scene logits have none, and batch norm fills in those
        # of the gradients.
        "input": {"entities", "tags", "entities+tags"},
        "dropout": ANY,
        "batch_norm": {False},
        "activation": COMPILED_ACTIVATIONS,
    },
)

COMPILED_WIDE_PERCEPTRON = CompiledForm(
    _import_perceptron,
    # For inputs that are wide and mostly zeros. Skipping those outweighs every other cost.
    supported={**COMPILED_PERCEPTRON.supported, "width": ANY, "input": ANY},
)

COMPILED_GA_MLP = CompiledForm(
    _import_ga_mlp,
    supported={
        **SHARED_KEYS,
        "depth": ANY,
        "width": ANY,
        "confidence": ANY,
        "transform": ANY,
        "batch_norm": ANY,
        "pooling": {"sum", "mean"},
        "activation": COMPILED_ACTIVATIONS,
    },
)

COMPILED_GNN = CompiledForm(
    _import_gnn,
    supported={
        **SHARED_KEYS,
        "conv": {"gcn", "gat", "sage", "gin", "gated"},
        "prior": ANY,
        "depth": ANY,
        "width": range(_MAX_GNN_WIDTH + 1),
        "pooling": {"sum", "mean", "max", "privacy"},
        "aggregation": {"default", "sum", "mean", "max"},
        "identity": ANY,
        "residual": ANY,
        "skip": {"none", "sum", "concat"},
        "pre_layers": ANY,
        "post_layers": ANY,
        "confidence": ANY,
        "flag": ANY,
        "activation": COMPILED_ACTIVATIONS,
        # An image goes through the network by itself, and stands for all that equal it.
        "batch_norm": {False},
        "dropout": {0},
        "privacy_features": {"zero"},
        "heads": {1},
    },
)

COMPILED_GPA = CompiledForm(
    _import_gpa,
    supported={
        **SHARED_KEYS,
        "privacy_features": {"trained", "pretrained", "random", "zero"},
        "confidence": ANY,
        "flag": ANY,
        "prior": ANY,
        "reshape": ANY,
        "steps": ANY,
        "output_width": range(MAX_OUTPUT_WIDTH + 1),
        "classifier_width": range(MAX_CLASSIFIER_WIDTH + 1),
        "attention": ANY,
        "dropout": ANY,
        "activation": COMPILED_ACTIVATIONS,
    },
)
