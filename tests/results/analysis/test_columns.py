"""From stored runs to the summary's verdicts, with runs that are trained in this process."""

import dataclasses

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from privtune.dataset.assignments import VAL
from privtune.dataset.measures import Answers, Confusion
from privtune.models.training.trainer import train
from privtune.results.analysis.paired_scores import PairedScoresReader
from privtune.results.report.views import write_views
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, read_margins

from support import begun_search, small_dataset

DATA = small_dataset(held_out=300)


def stored_search(spec, dataset=DATA, change=lambda result: result, out="out"):
    """Train a spec's runs, and store what `change` makes of each. Return the folder's views."""
    spec, examples, folder, store = begun_search(spec, dataset, out)
    for config in spec.space.configs.values():
        for run in spec.runs(config):
            (result,) = train([run], examples.in_fold(run.fold))
            if changed := change(result):
                store.add_result(changed, None, 0, {})
    return write_views(folder)


def p_values(views):
    return views.summary.set_index("configuration")["p_value"]


RULES = {"seeds": 2, "space": {"model": ["person-rule", "all-private"]}}


@pytest.mark.parametrize("objective", ["val_balanced_accuracy", "val_auc", "val_loss"])
@pytest.mark.parametrize("folds", [1, 3])
def test_a_rule_with_one_answer_is_told_from_the_best_on_any_objective(objective, folds):
    summary = stored_search(RULES | {"objective": objective, "folds": folds}).summary
    assert summary["configuration"].tolist() == ["person-rule", "all-private"]
    assert summary["p_value"][1] < 1e-6
    assert summary["image_noise"].all()
    assert summary["smallest_within_noise"].tolist() == [True, False]


def test_the_stored_margins_give_the_runs_measures():
    space = {"model": "svm", "c": 1, "input": "entities", "tune_threshold": True}
    stored_search({"seeds": 1, "folds": 2, "space": space})
    folder = SearchFolder("out")
    for record in folder.records():
        for split in ("val", "test"):
            images = HeldOutImages.read(folder, split)
            labels = images.labels[images.folds == record.fold * (split == "val")]
            margins = read_margins(folder, record, split)
            answers = Answers.at(record.logit_threshold, labels, margins)
            if split == "val":
                answers = Answers.cross_fitted(labels, margins)
            assert answers.confusion == getattr(record, split)
            auc = record.measures()[f"{split}_auc"]
            assert roc_auc_score(labels, margins) == pytest.approx(auc, abs=1e-3)
        assert folder.scores_file(record).stat().st_size < 2 * len(DATA.images) + 200


def spoiling(images):
    """Return a change that makes `max_people: 50` wrong on some validation images."""
    labels = DATA.labels[DATA.splits == VAL]

    def spoil(result):
        if result.run.config.max_people == 50:
            margins = result.margins["val"]
            margins[np.flatnonzero((margins > 0) & (labels == 1))[:images]] *= -1
            result.val = Confusion.of(labels, margins > 0)
        return result

    return spoil


TWINS = {"seeds": 3, "space": {"model": "person-rule", "max_people": [50, 60]}}


@pytest.mark.parametrize(("images", "is_told"), [(1, False), (30, True)])
def test_models_without_seed_noise_must_differ_on_enough_images(images, is_told):
    p_value = p_values(stored_search(TWINS, change=spoiling(images)))["person-rule max_people=50"]
    assert p_value < 0.001 if is_told else p_value > 0.2


def test_images_of_one_group_count_as_one():
    groups = np.arange(len(DATA.images), dtype=np.int32)
    groups[np.flatnonzero(DATA.splits == VAL)[:200]] = -1
    grouped = dataclasses.replace(DATA, groups=groups)
    alone = p_values(stored_search(TWINS, change=spoiling(30), out="alone"))
    together = p_values(stored_search(TWINS, grouped, spoiling(30)))
    assert together.iloc[1] > 100 * alone.iloc[1]


def test_a_lucky_single_seed_ranks_below_a_row_with_all_its_seeds():
    def stop_early(result):
        return (
            None if (result.run.config.model, result.run.seed) == ("person-rule", 790) else result
        )

    summary = stored_search(RULES, change=stop_early).summary
    assert summary["configuration"].tolist() == ["all-private", "person-rule"]


@pytest.mark.parametrize(("images", "is_told"), [(1, False), (30, True)])
def test_models_whose_scores_are_lost_must_differ_on_enough_images_too(images, is_told):
    def spoil_and_lose(result):
        return dataclasses.replace(spoiling(images)(result), margins={})

    p_value = p_values(stored_search(TWINS, change=spoil_and_lose))["person-rule max_people=50"]
    assert p_value < 0.001 if is_told else p_value > 0.2


def test_runs_without_their_images_scores_are_tested_and_say_what_is_missing():
    summary = stored_search(RULES, change=lambda run: dataclasses.replace(run, margins={})).summary
    assert summary["p_value"][1] < 1e-6
    assert not summary["image_noise"].any()


@pytest.mark.parametrize("has_images", [True, False])
@pytest.mark.parametrize("folds", [1, 3])
def test_lost_scores_on_test_are_replaced_by_the_test_counts(has_images, folds):
    mostly_test = dataclasses.replace(DATA, splits=np.repeat([0, 1, 2], [60, 41, 660]).astype("i1"))
    stored_search({"seeds": 1, "folds": folds, "space": {"model": "person-rule"}}, mostly_test)
    folder = SearchFolder("out")
    runs = list(folder.records())

    def image_error():
        return PairedScoresReader(folder, split="test").read("person-rule", runs).shifts.std()

    with_scores = image_error()
    for run in runs:
        folder.scores_file(run).unlink()
    if not has_images:
        folder.images_file.unlink()
    assert image_error() == pytest.approx(with_scores, rel=0.1)


def test_one_run_of_a_solved_model_has_its_size_a_verdict_and_an_interval_for_the_objective():
    space = {"model": "svm", "c": 1, "input": ["entities+scenes", "entities"]}
    summary = stored_search({"seeds": 1, "objective": "val_auc", "space": space}).summary
    assert summary["verdict"].tolist() == ["best", "behind"]
    assert summary["within_noise"].tolist() == [True, False]
    assert summary["parameters"].tolist() == [2 + 9 + 6 + 1, 2 + 9 + 1]
    best = summary.iloc[0]
    assert best["test_auc_boot_low"] < best["test_auc_mean"] < best["test_auc_boot_high"]
    assert np.isnan(summary["importance_input"]).all()


def test_a_tuned_threshold_gains_nothing_on_noise():
    rng = np.random.default_rng(0)
    labels = (np.arange(200) % 4 == 0).astype(np.int8)
    searches = rng.normal(size=(200, len(labels)))
    scores = [Answers.cross_fitted(labels, one).confusion.balanced_accuracy for one in searches]
    assert np.mean(scores) == pytest.approx(0.5, abs=0.01)
