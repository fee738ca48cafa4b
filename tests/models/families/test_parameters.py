"""The papers' parameter counts, at the papers' sizes."""

import dataclasses

import numpy as np
import pytest
import torch

from privtune.features import demo_dataset
from privtune.models.catalog import families
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import Training

DEMO = Examples.of(demo_dataset(), ["scenes"])
REGIONS = np.broadcast_to(np.linspace(0, 1, 4096, dtype=np.float32), (len(DEMO.image), 4096))
EXAMPLES = dataclasses.replace(DEMO, vectors={**DEMO.vectors, "regions": REGIONS})


@pytest.mark.parametrize(
    ("model", "keys", "count"),
    [
        ("mlp", {}, 1_906),
        ("ga-mlp", {"batch_norm": True}, 1_250),
        ("s2p", {}, 732),
        ("s2p", {"depth": 1}, 66_978),
        ("s2p", {"depth": 2}, 83_449),
        ("gpa", {"flag": True}, 14_175),
        ("gpa", {"flag": True, "protocol": "released"}, 14_175),
        ("gpa", {}, 14_134),
        ("gpa", {"reshape": False}, 1_093),
        ("gpa", {"reshape": False, "privacy_features": "zero"}, 361),
        ("gpa", {"reshape": False, "privacy_features": "random"}, 361),
        ("gip", {}, 329_439_282),
        ("gip", {"node_type": False}, 329_287_682),
        ("mlp-image", {}, 99_104_258),
    ],
)
def test_the_count_is_the_papers(model, keys, count):
    config = families()[model](**keys)
    encoder = config.features().fit(EXAMPLES)
    with torch.device("meta"):
        module = config.build(encoder)
    assert sum(parameter.numel() for parameter in module.parameters()) == count
    if count > 1e6:  # where the estimate decides whether a machine is large enough
        assert config.size(EXAMPLES).weights == pytest.approx(count, rel=0.1)


@pytest.mark.system
def test_gip_takes_a_step_at_full_size():
    few = np.concatenate([np.flatnonzero(DEMO.labels == label)[:3] for label in (0, 1)])
    splits = np.full(len(DEMO.labels), -1, np.int8)
    splits[few] = [0, 1, 2] * 2
    run = Run(families()["gip"](max_epochs=1), 789)
    (result,) = Training([run], dataclasses.replace(EXAMPLES, splits=splits)).epoch()
    assert (result.error, result.parameters) == (None, 329_439_282)
    # Adam's first step moves a zero bias that has a gradient by the learning rate.
    moved = result.weights["reasoning.classifier.1.bias"].abs().max()
    assert moved == pytest.approx(run.config.lr, rel=0.01)
