"""Logistic regression, the models that fuse sources, and Concat."""

import dataclasses

import numpy as np
import pytest
import safetensors.torch
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.svm import LinearSVC

from privtune.dataset.dataset import Detections
from privtune.dataset.partition import draw_inner_folds
from privtune.dataset.target import Target
from privtune.features import import_tables, open_dataset
from privtune.models.catalog import families
from privtune.models.config import Run
from privtune.models.families import svm
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.solvers import fusion
from privtune.models.training.checkpoint import to_bytes
from privtune.models.training.trainer import train

from fusion_support import entities_only, with_tags, with_vectors
from support import real_data, small_dataset

CALIBRATED = ["logistic", "gmmf", "dmfp"]
TAGGED = with_tags(entities_only(train=500, held_out=1500, people=1.0))


def examples_of(dataset):
    return Examples.of(dataset, dataset.vectors)


def result_of(model, dataset, **keys):
    (result,) = train([Run(families()[model](**keys), 789)], examples_of(dataset))
    return result


def restored(result, dataset):
    """Return a run's module and its inputs, made from nothing but what a model folder stores."""
    config = result.run.config
    examples = examples_of(dataset)
    encoder = config.features().restore(config.features().fit(examples).state(), {})
    module = config.build(encoder).eval()
    module.load_state_dict(safetensors.torch.load(to_bytes(result.weights)))
    rows, row_of = encoder.encode(examples)
    return module, encoder, rows[row_of[examples.within(2)]]


@pytest.mark.parametrize(
    ("model", "keys"),
    [(model, {}) for model in CALIBRATED]
    + [("logistic", {"c": 1e-4}), ("logistic", {"weighted_loss": True, "normalize": "zscore"})],
)
def test_probabilities_are_calibrated_and_the_threshold_balances_the_classes(model, keys):
    result = result_of(model, TAGGED, **keys)
    predicted = Target.probabilities(result.margins["test"])
    labels = TAGGED.labels[TAGGED.splits == 2]
    assert predicted.mean() == pytest.approx(labels.mean(), abs=0.04)
    refitted = LogisticRegression(C=1e6).fit(result.margins["test"][:, None], labels)
    assert refitted.coef_[0, 0] == pytest.approx(1, abs=0.25)

    assert result.logit_threshold < 0
    assert result.chosen["sources"] == "entities+tags"
    assert result.score_measures["test_auc"] > 0.87


@pytest.mark.parametrize("model", CALIBRATED)
def test_a_stored_model_repeats_its_margins_and_its_gradient_explains_them(model):
    result = result_of(model, TAGGED, c=0.1, normalize="zscore")
    module, encoder, rows = restored(result, TAGGED)
    rows = torch.from_numpy(rows)
    assert module(rows)[:, 1].tolist() == pytest.approx(result.margins["test"], abs=1e-4)

    empty = torch.from_numpy(encoder.empty_image())
    for row in rows[:3]:
        shares = (torch.arange(200)[:, None] + 0.5) / 200
        path = (empty + shares * (row - empty)).requires_grad_()
        (gradient,) = torch.autograd.grad(module(path)[:, 1].sum(), path)
        before, after = module(torch.stack([empty, row]))[:, 1].tolist()
        assert float(gradient.mean(0) @ (row - empty)) == pytest.approx(after - before, abs=0.02)


def with_noise_in_groups(plain, copies):
    """An embedding of noise separates the training images, and a copy gives its twins away."""
    labels = plain.labels
    groups = np.arange(len(labels), dtype=np.int32)
    for label in (0, 1):
        members = np.flatnonzero((labels == label) & (plain.splits == 0))
        groups[members] = members[np.arange(len(members)) // copies * copies]
    noise = np.random.default_rng(0).normal(size=(len(labels), 400))[groups]
    groups = np.unique(groups, return_inverse=True)[1].astype(np.int32)
    return dataclasses.replace(with_vectors(plain, image=noise), groups=groups)


def test_an_svm_chooses_its_c_on_whole_groups():
    grouped = with_noise_in_groups(entities_only(train=300, held_out=600), copies=3)
    keys = {"input": "entities+image", "class_weights": "balanced"}
    whole = result_of("svm", grouped, **keys)
    parted = result_of("svm", dataclasses.replace(grouped, groups=None), **keys)
    assert whole.chosen["c"] < parted.chosen["c"]
    assert whole.score_measures["test_auc"] > parted.score_measures["test_auc"]


@pytest.mark.parametrize(("model", "trust"), [("gmmf", "weight"), ("dmfp", "competence")])
@pytest.mark.parametrize("copies", [1, 3])
def test_a_source_that_only_overfits_earns_no_trust(model, trust, copies):
    plain = entities_only(train=300, held_out=600)
    result = result_of(model, with_noise_in_groups(plain, copies), c=100)
    alone = result_of("logistic", plain, c=100)
    assert result.chosen[f"{trust}_entities"] > result.chosen[f"{trust}_image"] + 0.15
    assert result.score_measures["test_loss"] < alone.score_measures["test_loss"] + 0.03


def test_folds_keep_groups_whole_and_a_class_in_one_group_leaves_one_fold():
    labels = np.arange(60, dtype=np.int8) // 3 % 2
    fold_of = draw_inner_folds(labels, np.arange(60) // 3, seed=1)
    assert np.bincount(fold_of).tolist() == [12] * 5
    assert (fold_of.reshape(20, 3) == fold_of[::3, None]).all()
    assert not draw_inner_folds(labels, np.where(labels, 99, np.arange(60)), seed=1).any()


@pytest.mark.parametrize("model", CALIBRATED)
def test_a_single_training_image_of_a_class_is_enough_to_finish(model):
    dataset = small_dataset(train=8)
    labels = np.concatenate([np.arange(8) == 0, dataset.labels[8:]]).astype(np.int8)
    result = result_of(model, dataclasses.replace(dataset, labels=labels))
    assert result.chosen["inner_folds"] == 1
    assert np.isfinite(result.score_measures["test_loss"])


def test_dmfp_keeps_a_bounded_number_of_images(monkeypatch):
    monkeypatch.setattr(fusion, "MAX_REFERENCES", 64)
    result = result_of("dmfp", TAGGED, c=0.1)
    assert {len(result.weights[name]) for name in ("looks", "profiles", "correct")} == {64}
    assert result.score_measures["test_auc"] > 0.87


def test_too_little_to_fuse_is_a_reason_to_skip():
    def reason(model, dataset, **keys):
        return families()[model](**keys).features().lacking(examples_of(dataset))

    assert reason("logistic", entities_only()) is None
    assert "the dataset has one" in reason("gmmf", entities_only())
    assert "input names one" in reason("dmfp", TAGGED, input="tags")
    assert "no scene logits" in reason("gmmf", TAGGED, input="entities+scenes")
    assert "--with pixels" in reason("pcnh", TAGGED)


def test_concat_is_binary_and_takes_the_top_tags_of_the_sources_at_hand():
    dataset = with_tags(small_dataset())
    sure = Detections.ordered([0, 0, 0, 0], [1, 1, 2, 3], [0.7, 0.7, 0.8, 0.9])
    config = families()["svm"](input="concat", top_k=2)
    inputs = prepare(config.features(), examples_of(dataclasses.replace(dataset, detections=sure)))
    rows, columns = inputs.rows[inputs.train.rows], inputs.encoder.columns
    assert set(np.unique(rows)) == {0, 1}
    assert np.flatnonzero(rows[0, columns["entities"]][2:]).tolist() == [2, 3]
    assert set(rows[:, columns["scenes"]].sum(axis=1)) == {2}
    assert rows[:, columns["tags"]].sum() == np.sum(dataset.words["tags"].image < 161)

    full = with_vectors(dataset, imagenet=np.random.default_rng(0).normal(size=(281, 12)))
    for data, sources in ((TAGGED, "entities+tags"), (full, "tags+scenes+imagenet")):
        result = result_of("svm", data, input="concat", top_k=2, c=0.1)
        module, _, rows = restored(result, data)
        assert result.chosen["sources"] == sources
        margins = module(torch.from_numpy(rows))[:, 1].tolist()
        assert margins == pytest.approx(result.margins["test"], abs=1e-4)


@pytest.mark.parametrize("normalize", ["none", "zscore"])
@pytest.mark.parametrize("input_", ["entities", "entities+scenes"])
def test_the_svm_is_the_one_that_dense_rows_give(input_, normalize, monkeypatch):
    dataset = small_dataset()
    keys = {"input": input_, "normalize": normalize, "c": 1, "class_weights": "none"}
    result = result_of("svm", dataset, **keys)
    inputs = prepare(result.run.config.features(), examples_of(dataset))
    rows = inputs.rows[inputs.train.rows].reshape(161, -1).astype(float)
    plain = LinearSVC(random_state=789).fit(rows, inputs.train.labels)
    assert result.weights["normal"].tolist() == plain.coef_[0].astype(np.float32).tolist()

    monkeypatch.setattr(svm, "_MAX_CENTRED_FLOATS", 0)
    kept_sparse = result_of("svm", dataset, **keys)
    assert np.mean((kept_sparse.margins["test"] > 0) == (result.margins["test"] > 0)) > 0.95


class TintedPhotos:
    """The private photos are brighter."""

    def __init__(self, labels):
        self.labels = labels

    def missing(self):
        return None

    def pixels(self, image, size, boxes):
        return np.full((1, 3, size, size), 200 if self.labels[image] else 50, np.uint8)


@pytest.mark.parametrize("telling", ["pixels", "features"])
def test_pcnh_learns_from_either_branch(telling):
    dataset = entities_only(people=0.15) if telling == "pixels" else small_dataset()
    photos = TintedPhotos(dataset.labels * (telling == "pixels"))
    dataset = dataclasses.replace(dataset, photos=photos)
    result = result_of("pcnh", dataset, image_size=16, max_epochs=5, batch_size=20, lr=0.005)
    assert result.score_measures["test_auc"] > 0.9


@pytest.mark.system
def test_on_picalert_tags_with_its_user_tags():
    folder = real_data("picalert-tags")
    files = {"entities": folder / "entities.csv", "tags": folder / "user-tags.csv"}
    import_tables(folder / "labels.csv", **files, out="picalert")
    dataset = open_dataset("picalert")

    assert result_of("svm", dataset, input="concat").val.balanced_accuracy > 0.8
    for model, least_auc in (("logistic", 0.885), ("gmmf", 0.88)):
        result = result_of(model, dataset)
        assert result.score_measures["test_auc"] >= least_auc
        assert result.test.balanced_accuracy >= 0.81
        predicted = Target.probabilities(result.margins["test"])
        labels = dataset.labels[dataset.splits == 2]
        for part in np.array_split(np.argsort(predicted), 5):
            assert predicted[part].mean() == pytest.approx(labels[part].mean(), abs=0.06)
