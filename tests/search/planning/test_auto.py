"""What the recipe `auto` proposes, for datasets with different sources."""

from pathlib import Path

import numpy as np
import pytest
import yaml

from privtune.dataset.sources import SOURCES
from privtune.models.inputs.input_key import sources_of
from privtune.search.execution.preflight import examples_for
from privtune.search.planning.scores import Scores
from privtune.search.planning.study import Study
from privtune.search.spec.loading import load_spec
from privtune.search.spec.recipes import recipe_path

from fusion_support import entities_only, with_tags, with_vectors
from report_support import trained_folder, views_and_page
from support import small_dataset

AUTO = yaml.safe_load(recipe_path("auto").read_text())
TAGGED = with_tags(entities_only())


def proposed(spec, dataset, count):
    spec = load_spec(spec)
    study = Study(spec, examples_for(spec, dataset), Scores(spec))
    return [proposal.config for proposal in study.propose(count, [])]


def test_auto_has_every_union_of_the_sources_once():
    for block in load_spec(AUTO).space.blocks:
        assert len({sources_of(one) for one in block["input"]}) == 2 ** len(SOURCES) - 1


@pytest.mark.parametrize("seed", [0, 1])
def test_the_baselines_come_first_and_no_trial_is_wasted(seed, caplog):
    with caplog.at_level("INFO", "privtune"):
        configs = proposed(AUTO | {"sampler_seed": seed}, TAGGED, 40)
    assert [(config.model, config.input) for config in configs[:4]] == [
        ("logistic", "entities+tags"),
        ("gmmf", "entities+tags"),
        ("logistic", "tags"),
        ("logistic", "entities"),
    ]
    assert len(configs) == 40
    assert {config.input for config in configs} == {"entities", "tags", "entities+tags"}
    # `confidence` makes no other model of the tags.
    assert sum((one.model, one.input) == ("logistic", "tags") for one in configs) == 1
    (notice,) = (line for line in caplog.messages if line.startswith("Left out"))
    assert "60 of the 63 inputs, as the dataset has no scenes, no image" in notice


def test_with_every_source_each_is_left_out_once_and_tried_alone():
    noise = np.random.default_rng(0).normal(size=(281, 3))
    dataset = with_vectors(with_tags(small_dataset()), image=noise, imagenet=noise)
    dataset = with_vectors(dataset, concepts=noise)
    configs = proposed(AUTO | {"space": AUTO["space"][0]}, dataset, 14)
    assert [len(sources_of(config.input)) for config in configs] == [6] * 2 + [5] * 6 + [1] * 6


def test_all_is_not_tried_beside_its_other_spelling():
    space = {"model": "logistic", "input": ["all", "tags+entities", "tags"]}
    configs = proposed({"sampler": "random", "trials": 5, "space": space}, TAGGED, 5)
    assert sorted(config.input for config in configs) == ["entities+tags", "tags"]


@pytest.mark.system
def test_a_folder_of_the_first_auto_takes_this_one():
    inputs = ["entities", "scenes", "entities+scenes"]
    first = AUTO | {"trials": 3, "seeds": 2, "objective": "val_balanced_accuracy"}
    first["space"] = [
        {"model": "mlp", "input": inputs, "weighted_loss": True, "max_epochs": 3},
        {"model": "svm", "input": inputs, "c": {"low": 1e-4, "high": 1, "log": True}},
    ]
    before = {one.id for one in trained_folder(first, small_dataset()).records()}
    folder = trained_folder(AUTO | {"trials": 6, "seeds": 2}, small_dataset())
    views, _ = views_and_page(folder)

    assert before < {one.id for one in folder.stored_records()}
    assert len(views.summary) == 6
    assert {"logistic", "gmmf"} <= set(views.summary["model"])
    assert load_spec(Path("out/spec.yaml")).space.blocks == load_spec(AUTO).space.blocks
