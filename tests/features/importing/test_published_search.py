"""The job that users come for, on invented archives of PrivacyAlert's size."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privtune.features import dataset_stats, open_dataset
from privtune.features.extraction.places365 import SCENE_NAMES
from privtune.features.published import COCO_CLASSES, SPLIT_SIZES

from published_support import write_archives
from support import mlflow_runs, privtune, serving

pytestmark = pytest.mark.system


def full_size_archives():
    """Return the archives and their number of objects. Private images have more people."""
    rng = np.random.default_rng(0)
    sizes = np.ravel(list(SPLIT_SIZES["privacyalert"].values()))
    splits_and_labels = [*np.repeat(list(np.ndindex(3, 2)), sizes, axis=0), *[(-1, 0)] * 7]
    scenes = "scene;conf\n" + "".join(f"{name};0.072898\n" for name in SCENE_NAMES)
    folds = [f"Fold {fold}" for fold in range(10)]

    rows = [",".join(["ID,Image Name,batch,Label 2-class,Final", *folds, "Original"])]
    objects, graphs, scene_files, tags = {}, {}, {}, []
    object_count = 0
    for number, (split, label) in enumerate(splits_and_labels):
        image, batch = 12_000_000_000 + number, number // 1000
        rows.append(",".join(map(str, [number, image, batch, label, *[split] * 12])))
        if split == -1:
            continue
        tags.append(f"{number}\t{label}\t{image}\tWord{number % 50} 東京")
        scene_files[f"PrivacyAlert/scenes/batch{batch}/{image}.csv"] = scenes

        counts = rng.poisson([2.0 if label else 0.2, *[0.01] * 79])
        object_count += counts.sum()
        nodes = [(0, "public", [0.0, 0.5]), (1, "private", [0.0, 0.5])]
        for entity in np.flatnonzero(counts).tolist():
            nodes.append((entity + 2, COCO_CLASSES[entity], [float(counts[entity]), 0.9]))
        keys = ("node_id", "node_name", "node_feature")
        listed = [dict(zip(keys, node, strict=True)) for node in nodes]
        graphs[f"PrivacyAlert/graph_data/node_feats/batch{batch}/{image}.json"] = json.dumps(listed)

        if categories := np.repeat(range(80), counts).tolist():
            found = {"bboxes": [[1, 2, 3, 4]] * len(categories), "categories": categories}
            found["confidence"] = [0.9] * len(categories)
            objects[f"PrivacyAlert/dets/batch{batch}/{image}.json"] = json.dumps(found)

    folder = "curated_privacyalert/annotations"
    archives = {
        "curated_imageprivacy_datasets.zip": {
            f"{folder}/labels_splits.csv": "\n".join(rows),
            f"{folder}/tags/user_tags/dt_plus_ut_overall1_2.tsv": "\n".join(tags),
        },
        "objects_privacyalert.zip": objects,
        "scenes_privacyalert.zip": scene_files,
        "graphdata_privacyalert.zip": graphs,
    }
    return archives, object_count


def test_mlp_grid_runs_from_download_to_mlflow(monkeypatch):
    archives, object_count = full_size_archives()
    monkeypatch.setenv("MLFLOW_EXPERIMENT_NAME", "published")
    shortened = ["--seeds", 1, "--set", "max_epochs=10", "--workers", 0]
    with serving(write_archives(archives), faults=[{"Retry-After": "1"}]) as (address, _):
        monkeypatch.setenv("PRIVTUNE_ARCHIVE_URL", address)
        done = privtune("reproduce", "mlp-grid", "--data", "privacyalert", *shortened)
    assert "Table 2" not in done.stderr

    dataset = open_dataset("privacyalert")
    assert dataset.provenance["published"] == "privacyalert"
    assert (len(dataset.images), len(dataset.detections.entity)) == (6793, object_count)
    assert dataset_stats(dataset)["splits"]["test"] == {"public": 1346, "private": 450}

    summary = pd.read_csv(Path("runs/mlp-grid/summary.csv"))
    assert summary["test_balanced_accuracy_mean"][0] > 0.7
    _, runs = mlflow_runs("published")
    assert [len(runs[kind]) for kind in ("configuration", "seed", "summary")] == [36, 36, 1]
