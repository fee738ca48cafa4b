"""What the compiled form of `gnn` supports. Only making a pack imports Numba."""

from typing import Any

from privtune.models.backends.numba.choices import COMPILED_ACTIVATIONS
from privtune.models.backends.numba.forms import CompiledForm
from privtune.models.fast_forms import ANY, SHARED_KEYS

_MAX_WIDTH = 128
"""Past this, an image's states no longer fit in the cache, and torch's products catch up."""


def _import_pack() -> Any:
    from privtune.models.backends.numba.gnn.pack import CompiledGNN

    return CompiledGNN


COMPILED_GNN = CompiledForm(
    _import_pack,
    supported={
        **SHARED_KEYS,
        "conv": {"gcn", "gat", "sage", "gin", "gated"},
        "prior": ANY,
        "depth": ANY,
        "width": range(_MAX_WIDTH + 1),
        "pooling": {"sum", "mean", "max", "privacy"},
        "aggregation": {"default", "sum", "mean", "max"},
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
