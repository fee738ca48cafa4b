"""Keys that vary and have no effect."""

import dataclasses
from pathlib import Path

import pytest
import torch

from privtune.core import InputError
from privtune.models.config import Run
from privtune.models.training.trainer import train
from privtune.search.execution.preflight import examples_for
from privtune.search.spec.idle_keys import identity
from privtune.search.spec.loading import load_spec
from privtune.search.spec.recipes import recipe_path

from own_support import configs_of, own_module, spec_of
from support import small_dataset

IDLE = [
    ("model: logistic", "lr", "[0.1, 0.01]", "epochs"),
    ("model: [gmmf, dmfp, svm]", "max_epochs", "[1, 2]", "gmmf or dmfp or svm"),
    ("model: svm", "protocol", "[text, released]", "epochs"),
    ("model: svm", "top_k", "[1, 2]", "scene_tags"),
    ("model: svm, input: scenes", "top_entities", "[1, 2]", "entities"),
    ("model: svm, weighted_loss: true", "class_weights", "[none, search]", "weighted_loss"),
    ("model: svm, class_weights: balanced", "weighted_loss", "[no, yes]", "class_weights"),
    ("model: person-rule", "tune_threshold", "[no, yes]", "learns nothing"),
    ("model: random", "normalize", "[none, zscore]", "scales none"),
    ("model: gip", "normalize", "[none, zscore]", "scales none"),
    ("input: [tags, image]", "normalize", "[none, zscore]", "scales none"),
    ("input: scenes", "confidence", "[no, yes]", "no entities"),
    ("protocol: released", "normalize", "[zscore, pooled]", "released"),
    ("model: s2p", "optimizer", "[adam, adamw]", "weight_decay"),
    ("model: gnn, prior: none", "aggregation", "[mean, max]", "prior: none"),
    ("model: gnn, conv: [gcn, gin]", "aggregation", "[default, sum]", "default"),
    ("model: gnn, residual: true", "skip", "[none, sum]", "residual"),
    ("model: gnn, pooling: privacy", "prior", "[none, cooccurrence]", "pooling: privacy"),
    ("model: gpa-hybrid", "attention", "[no, yes]", "prior: bipartite"),
    ("model: gpa-hybrid", "normalize", "[none, zscore]", "no entity"),
]


def names(spec):
    return [spec.space.name_of(config) for config in spec.space.configs.values()]


@pytest.mark.parametrize(("fixed", "key", "values", "cause"), IDLE)
def test_an_idle_key_is_refused_and_one_value_of_it_is_not(fixed, key, values, cause):
    with pytest.raises(InputError, match=f"spec.yaml: {key} varies.*{cause}"):
        spec_of(f"space: {{{fixed}, {key}: {values}}}")
    assert key not in spec_of(f"space: {{{fixed}, {key}: {values.split(',')[0]}]}}").space.varying


@pytest.mark.parametrize(
    "text",
    [
        "{sampler: tpe, trials: 5, space: {model: logistic, lr: {low: 0.1, high: 1}}}",
        "{sampler: random, trials: 5, ablate: lr, space: {model: logistic, lr: [0.1, 1]}}",
        "{sampler: random, trials: 5, ablate: c, space: {model: svm, c: [1, 2], lr: [0.1, 1]}}",
        "space: [{lr: [0.1, 1]}, {model: logistic, lr: [0.1, 1]}]",
        "space: [{model: logistic}, {model: logistic, lr: 1}]",
    ],
)
def test_it_is_refused_in_ranges_ablations_and_unions(text):
    with pytest.raises(InputError, match=r"spec\.yaml.*lr varies.*(logistic|svm)"):
        spec_of(text)


@pytest.mark.parametrize(
    ("space", "count"),
    [
        ("{model: svm, input: [scenes, scene_tags], top_k: [1, 2]}", 4),
        ("{optimizer: [adam, adamw], weight_decay: 0.1}", 2),
        ("{optimizer: [adam, sgd]}", 2),
        ("[{optimizer: adam}, {optimizer: sgd}]", 2),
        ("{input: entities+scenes, protocol: released, normalize: [zscore, pooled]}", 2),
        ("{model: gnn, conv: sage, aggregation: [default, sum]}", 2),
        ("[{input: tags, confidence: true}, {input: [tags, entities]}]", 3),
        ("[{model: logistic, lr: 1}, {model: mlp, lr: 0.1}]", 2),
    ],
)
def test_a_key_with_an_effect_somewhere_is_accepted(space, count):
    assert len(spec_of(f"space: {space}").space.configs) == count


def test_a_model_that_ignores_a_key_of_its_block_trains_once():
    spec = spec_of("space: {model: [mlp, logistic], lr: [0.1, 0.2]}")
    assert names(spec) == ["mlp lr=0.1", "mlp lr=0.2", "logistic"]


def test_an_ablation_refuses_a_model_that_would_dilute_its_differences():
    space = {"model": ["mlp", "logistic"], "lr": [0.1, 0.2]}
    with pytest.raises(InputError, match="logistic in block 1"):
        load_spec({"sampler": "random", "trials": 5, "ablate": "lr", "space": space})


def test_set_varies_a_key_only_where_it_has_an_effect():
    spec = load_spec(recipe_path("comparison"), overrides={"lr": [0.001, 0.01]})
    assert (len(names(spec)), names(spec)[0]) == (5 + 2 * 6, "all-private")
    assert names(spec_of(spec.to_yaml())) == names(spec)
    with pytest.raises(InputError, match="--set lr varies"):
        load_spec({"space": {"model": "logistic"}}, overrides={"lr": [0.001, 0.01]})


def test_a_users_model_ignores_keys_too_but_never_its_own_arguments():
    with pytest.raises(InputError, match="top_entities varies"):
        configs_of(model=own_module(), input="scenes", top_entities=[1, 2])
    assert len(configs_of(model=own_module("unused='x'"), unused=["a", "b"])) == 2


def test_the_spec_of_a_stored_search_still_loads():
    Path("spec.yaml").write_text("space: {model: logistic, lr: [0.1, 1]}")
    assert names(load_spec("spec.yaml", stored=True)) == ["logistic"]


@pytest.mark.parametrize(
    ("keys", "others"),
    [
        (
            {"model": "logistic", "c": 1, "input": "scenes"},
            {"lr": 1, "protocol": "released", "weight_decay": 1, "top_entities": 1},
        ),
        ({"model": "person-rule"}, {"tune_threshold": True, "weighted_loss": True}),
        ({"model": "s2p", "max_epochs": 2}, {"optimizer": "adamw", "top_entities": 1}),
    ],
)
def test_idle_keys_really_leave_the_scores_as_they_are(keys, others):
    spec = load_spec({"space": keys})
    (config,) = spec.space.configs.values()
    changed = dataclasses.replace(config, **others)
    assert identity(changed) == identity(config)

    examples = examples_for(spec, small_dataset())
    one, other = (train([Run(each, 1)], examples)[0] for each in (config, changed))
    torch.testing.assert_close(one.margins, other.margins)
    assert one.test == other.test
