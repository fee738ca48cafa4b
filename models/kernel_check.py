"""Checking the GPU's kernel on a card, before the first run is trusted to it."""

from functools import cache

import numpy as np
import torch

from privtune.dataset.assignments import TRAIN, VAL
from privtune.dataset.dataset import SCENES, Dataset, Detections, Vectors
from privtune.models.config import Config, Run
from privtune.models.families.ga_mlp import GAMLP
from privtune.models.families.mlp import MLP
from privtune.models.fast_forms import Backend
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.agreement import find_disagreement
from privtune.models.training.numerics import repeatable
from privtune.models.training.pack import Pack, initial_module
from privtune.models.training.packing import make_pack

_BATCH = 70
"""With the widths below, a layer takes several tiles each way, and so every warp has work."""
_TRAINING_IMAGES = _BATCH + 20

# Before a batch norm, a bias has only rounding for a gradient, which Adam would blow up.
_PERCEPTRONS = [
    MLP(depth=1, width=40, input="entities+scenes", batch_size=_BATCH, **keys)  # type: ignore[arg-type]
    for keys in (
        {"activation": "gelu", "weight_decay": 0.1},
        {"activation": "relu", "batch_norm": True, "dropout": 0.2, "optimizer": "sgd", "lr": 0.1},
    )
]
_GA_MLPS = [GAMLP(depth=1, transform=True, batch_size=_BATCH, optimizer="sgd", lr=0.01)]


def kernel_fault(config: Config, device: str) -> str | None:
    """Say what is wrong with a configuration's kernel on this process's device, if anything."""
    return _find_fault(isinstance(config, GAMLP), device)


@cache
def _find_fault(has_nodes: bool, device: str) -> str | None:
    """The trial is always the same, so its verdict does not depend on which pack comes first."""
    runs = [Run(config, seed=0) for config in (_GA_MLPS if has_nodes else _PERCEPTRONS)]
    examples = made_up_examples(_TRAINING_IMAGES)
    inputs = prepare(runs[0].config.features(), examples)
    like = torch.empty(0, device=device)

    def pack_on(backend: Backend) -> Pack:
        modules = {run: initial_module(run, inputs) for run in runs}
        return make_pack(modules, examples, inputs, like, backend)

    with repeatable(like.device):
        return find_disagreement(lambda: pack_on("triton"), pack_on("stacked"), inputs.val.rows)


def made_up_examples(training_images: int, entities: int = 20) -> Examples:
    """Return random images for trying and timing the backends. Some more are for validation."""
    generator = np.random.default_rng(0)
    images = training_images + training_images // 4
    image, entity = np.nonzero(generator.random((images, entities)) < 1.5 / entities)
    dataset = Dataset(
        name="made up",
        images=[str(number) for number in range(images)],
        classes=("public", "private"),
        labels=(generator.random(images) < 0.3).astype(np.int8),
        splits=np.where(np.arange(images) < training_images, TRAIN, VAL).astype(np.int8),
        entities=[str(number) for number in range(entities)],
        detections=Detections.ordered(image, entity),
        vectors={SCENES: Vectors.of(generator.normal(size=(images, 5)))},
    )
    return Examples.of(dataset, [SCENES])
