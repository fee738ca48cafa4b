"""Train a table of configurations and seeds once on each real dataset, for `samplers.py` to replay.

    python benchmarks/run_tables.py REAL_DATA TABLES

REAL_DATA holds picalert-tags, finevip-tags and nci1. A table that TABLES has is not trained again.
"""

import argparse
import itertools
import json
from pathlib import Path

import torch
from common import FIRST_SEED

from privtune.features import import_tables
from privtune.models.config import Run
from privtune.models.families.mlp import MLP
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.training.packing import plan_packs
from privtune.models.training.trainer import Training

FIXED = {
    "model": "mlp",
    "input": "all",
    "normalize": "none",
    "weighted_loss": True,
    "max_epochs": 20,
    "schedule": "constant",
    "patience": 3,
    "monitor": "val_auc",
}
LEVELS = {
    "depth": [1, 2, 3],
    "width": [8, 16, 32],
    "dropout": [0.0, 0.25, 0.5],
    "lr": [3e-4, 1e-3, 3e-3, 1e-2, 3e-2],
    "weight_decay": [1e-5, 1e-3, 1e-1],
}
SEEDS = range(FIRST_SEED, FIRST_SEED + 5)
DATASETS = {
    "picalert-tags": ("labels.csv", {"entities": "entities.csv"}, {}),
    "finevip-tags": (
        "levels.csv",
        {"tags": "user-tags.csv"},
        {"classes": ["public", "low", "high"]},
    ),
    "nci1": ("labels.csv", {"entities": "entities.csv"}, {"positive": "class1"}),
}


def dataset_of(name, real_data):
    labels, sources, options = DATASETS[name]
    files = {source: real_data / name / file for source, file in sources.items()}
    return import_tables(real_data / name / labels, **files, **options)


def curves_of(dataset, input_):
    """Return the validation AUC of each epoch, for each configuration and then each seed."""
    examples = Examples.of(dataset)
    fixed = {key: value for key, value in FIXED.items() if key != "model"} | {"input": input_}
    points = itertools.product(*LEVELS.values())
    configs = [MLP(**fixed, **dict(zip(LEVELS, point, strict=True))) for point in points]
    inputs = prepare(configs[0].features(), examples)

    curves = {}
    for pack in plan_packs([Run(config, seed) for config in configs for seed in SEEDS], examples):
        training = Training(pack, examples, inputs=inputs)
        while training.schedules:
            curves |= {result.run: result.curves["val_auc"] for result in training.epoch()}
    return [[curves[Run(config, seed)] for seed in SEEDS] for config in configs]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("real_data", type=Path)
    parser.add_argument("tables", type=Path)
    args = parser.parse_args()
    torch.set_num_threads(1)
    args.tables.mkdir(parents=True, exist_ok=True)
    for name in DATASETS:
        if not (file := args.tables / f"{name}.json").exists():
            # Its 998 entities take the compiled backend only if they are named.
            input_ = "entities" if name == "picalert-tags" else FIXED["input"]
            file.write_text(json.dumps(curves_of(dataset_of(name, args.real_data), input_)))
            print(f"{file} is trained.", flush=True)


if __name__ == "__main__":
    main()
