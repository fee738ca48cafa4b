"""The recipes' configurations, spelled out so that the trainer's benchmark needs no spec parser."""

import dataclasses
from pathlib import Path

import numpy as np
from common import DEPTHS, FIRST_SEED, WIDTHS

from privtune.dataset.dataset import Tagging
from privtune.models.catalog import family_of
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.gnn import GNN
from privtune.models.families.gpa import GPA
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P

Own = family_of("own_module:Gated", [Path(__file__).parent])

WORK = {
    "mlp-grid": [MLP(depth=depth, width=width) for depth in DEPTHS for width in WIDTHS],
    "ga-mlp-variants": [
        GAMLP(**{"normalize": normalize, "confidence": confidence, "batch_norm": False} | choice)
        for normalize in ("none", "pooled")
        for confidence in (False, True)
        for choice in ({}, {"transform": True}, {"batch_norm": True}, {"weighted_loss": True})
    ],
    "gpa-design": [
        GPA(prior="misplaced", privacy_features="trained", flag=True),
        *(GPA(prior=prior, flag=True) for prior in ("misplaced", "cooccurrence", "bipartite")),
        GPA(),
        *(
            GPA(privacy_features=features, reshape=False)
            for features in ("pretrained", "trained", "random", "zero")
        ),
    ],
    "s2p": [S2P()],
    "tags-dropout": [
        MLP(input="entities+tags", dropout=0.5, normalize="none", width=width) for width in (32, 64)
    ],
    "gnn-design": [
        *(
            GNN(conv=conv, prior=prior)
            for conv in ("gcn", "gat", "sage", "gin", "gated")
            for prior in ("bipartite", "cooccurrence", "none")
        ),
        *(GNN(depth=depth) for depth in (1, 3)),
        *(GNN(width=width) for width in (8, 32)),
        *(GNN(pooling=pooling) for pooling in ("sum", "mean", "privacy")),
        GNN(residual=True),
    ],
    "own-module": [Own(hidden=hidden) for hidden in (16, 64)],
}
CPU_TARGETS = {"tags-dropout": 12}
"""Against the plain loop."""


def with_synthetic_tags(examples, words=3000, per_image=8):
    """Give the images tags that are as unevenly common as words are, and that say nothing."""
    frequencies = 1 / np.arange(1, words + 1)
    images = np.repeat(np.arange(len(examples.labels)), per_image)
    generator = np.random.default_rng(FIRST_SEED)
    tags = generator.choice(words, len(images), p=frequencies / frequencies.sum())
    image, tag = np.unique([images, tags], axis=1).astype(np.int32)
    names = [f"tag{number:04}" for number in range(words)]
    return dataclasses.replace(examples, words={"tags": Tagging(names, image, tag)})
