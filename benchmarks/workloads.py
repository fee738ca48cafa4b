"""The recipes' configurations, spelled out so that the trainer's benchmark needs no spec parser."""

from common import DEPTHS, WIDTHS

from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.gpa import GPA
from privtune.models.families.mlp import MLP
from privtune.models.families.s2p import S2P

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
}
