"""Each family finds a signal that is planted where it can see it."""

import dataclasses

import numpy as np
import pytest
import torch
from sklearn.svm import LinearSVC

from privtune.dataset.assignments import TEST, TRAIN
from privtune.dataset.dataset import Vectors
from privtune.dataset.measures import Confusion, count_measures
from privtune.models.catalog import families
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.trainer import train

from support import small_dataset

SMALL_GIP = {"width": 8, "output_width": 4, "classifier_width": 16, "dropout": 0, "batch_size": 16}


def with_deep_features(dataset):
    rng, labels = np.random.default_rng(0), dataset.labels
    signals = {"imagenet": labels, "image": labels, "regions": labels[dataset.detections.image]}
    planted = {
        name: Vectors.of(rng.normal(size=(len(signal), 12)) + 4 * np.outer(signal, np.eye(12)[0]))
        for name, signal in signals.items()
    }
    return dataclasses.replace(dataset, vectors={**dataset.vectors, **planted})


# Crowds, so that the models that cannot tell one entity from another see the signal too.
DATASET = with_deep_features(small_dataset(400, 200, people=5))
EXAMPLES = Examples.of(DATASET, DATASET.vectors)


def result_of(model, examples=EXAMPLES, seed=789, **keys):
    (result,) = train([Run(families()[model](**keys), seed)], examples)
    return result


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        ("mlp", {}),
        ("mlp", {"input": "scenes"}),
        ("mlp", {"input": "entities+scenes"}),
        ("ga-mlp", {}),
        ("ga-mlp", {"batch_norm": False, "transform": True}),
        ("s2p", {}),
        ("s2p", {"depth": 1}),
        ("gpa", {"privacy_features": "trained", "classifier_width": 8}),
        # The pretrained S2P has the default learning rate, and so takes many epochs.
        pytest.param("gpa", {"max_epochs": 80, "classifier_width": 8}, marks=pytest.mark.system),
        ("gpa-hybrid", {"prior": "bipartite", "privacy_features": "zero", "classifier_width": 8}),
        ("gip-hybrid", {"classifier_width": 8}),
        ("gip", SMALL_GIP | {"max_epochs": 4}),
        (
            "gip",
            SMALL_GIP | {"object_features": "zero", "privacy_features": "fixed", "max_epochs": 4},
        ),
        *(("gnn", {"conv": conv}) for conv in ("gcn", "gat", "sage", "gin", "gated")),
        ("gnn", {"prior": "cooccurrence", "pooling": "sum", "residual": True}),
        ("gnn", {"prior": "none", "pooling": "mean", "batch_norm": True, "dropout": 0.1}),
        ("gnn", {"pooling": "privacy"}),
        ("gnn", {"prior": "none", "pooling": "privacy", "privacy_features": "trained"}),
        ("svm", {}),
        ("svm", {"input": "scene_tags", "top_k": 1}),
        ("svm", {"input": "image_tags", "top_k": 1}),
        ("svm", {"input": "entities"}),
        ("person-rule", {}),
    ],
    ids=lambda value: "-".join(map(str, value.values())) if isinstance(value, dict) else value,
)
def test_a_family_learns(model, keys):
    training = {"lr": 0.01, "max_epochs": 8, "batch_size": 25, "weighted_loss": True}
    assert result_of(model, **training | keys).test.balanced_accuracy > 0.75


def test_without_edges_the_privacy_nodes_see_nothing():
    assert result_of("gnn", prior="none", pooling="privacy", max_epochs=3).val.collapsed


def test_the_baselines():
    labels = EXAMPLES.labels[EXAMPLES.within(TEST)]
    found = DATASET.detections
    people = np.bincount(found.image, found.entity == 0, len(DATASET.images))[EXAMPLES.within(TEST)]
    assert result_of("all-private").test == Confusion.of(labels, labels >= 0)
    assert result_of("all-public").test == Confusion.of(labels, labels < 0)
    assert result_of("person-rule").test == Confusion.of(labels, people > 0)
    assert result_of("person-rule", max_people=2).test == Confusion.of(
        labels, np.isin(people, (1, 2))
    )
    draws = [result_of("random", seed=seed).test for seed in (*range(20), 0)]
    assert draws[0] == draws[-1] != draws[1]
    for measure in ("recall", "recall_negative"):
        assert np.mean([count_measures(draw)[measure] for draw in draws]) == pytest.approx(
            0.5, abs=0.04
        )


def test_the_svm_is_scikit_learns_and_chooses_within_the_training_split():
    result = result_of("svm")
    x, train_, test = EXAMPLES.vectors["scenes"], EXAMPLES.within(TRAIN), EXAMPLES.within(TEST)
    weights = {"balanced": "balanced", "none": None}[result.chosen["class_weights"]]
    svm = LinearSVC(C=result.chosen["c"], class_weight=weights).fit(
        x[train_], EXAMPLES.labels[train_]
    )
    assert result.test == Confusion.of(EXAMPLES.labels[test], svm.predict(x[test]) == 1)

    flipped = dataclasses.replace(EXAMPLES, labels=EXAMPLES.labels ^ (EXAMPLES.splits != TRAIN))
    assert torch.equal(result_of("svm", flipped).weights["normal"], result.weights["normal"])


class TintedPhotos:
    """Noise, which is redder for a positive image."""

    def missing(self):
        return None

    def pixels(self, image, size, boxes):
        pixels = np.random.default_rng(image).integers(0, 128, (len(boxes), 3, size, size))
        pixels[:, 0] += 100 * int(DATASET.labels[image])
        return pixels.astype(np.uint8)


def test_the_mlp_on_pixels_learns_a_tint():
    examples = dataclasses.replace(EXAMPLES, photos=TintedPhotos())
    result = result_of("mlp-image", examples, image_size=4, depth=1, batch_size=25, max_epochs=5)
    assert result.test.balanced_accuracy > 0.75
