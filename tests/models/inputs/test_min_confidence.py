"""The detector's threshold as a key."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privtune import search
from privtune.core import InputError
from privtune.dataset.dataset import Detections, Relations, Vectors
from privtune.inference.serving import flavor
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.training.packing import plan_packs
from privtune.models.training.trainer import train
from privtune.search.execution.preflight import examples_for
from privtune.search.spec.loading import load_spec

from own_support import configs_of
from serving_support import rows_of
from support import small_dataset
from training_support import assert_same_bits
from winner_support import trained_search

DATA = small_dataset()
"""Its confidences are 0.7 and 0.9."""
IS_SURE = DATA.detections.confidence > 0.8
SURE = replace(
    DATA, detections=Detections(*(x[IS_SURE] for x in [*vars(DATA.detections).values()][:3]))
)


@pytest.mark.parametrize(
    "keys",
    [
        {"model": "mlp", "confidence": True, "top_entities": 4, "max_epochs": 2},
        {"model": "gnn", "nodes": "instances", "max_epochs": 1},
        {"model": "logistic", "c": 1},
        {"model": "person-rule"},
    ],
    ids=lambda keys: keys["model"],
)
def test_it_equals_an_extraction_at_that_threshold(keys):
    (plain,), (sure,) = configs_of(**keys), configs_of(**keys, min_confidence=0.9)
    assert len(plan_packs([Run(plain, 0), Run(sure, 0)], Examples.of(DATA))) == 2
    (expected,) = train([Run(plain, 0)], Examples.of(SURE, ["scenes"]))
    assert_same_bits(train([Run(sure, 0)], Examples.of(DATA, ["scenes"]))[0], expected)


def test_regions_and_relations_follow_their_objects():
    regions = np.arange(len(IS_SURE))[:, None]
    pairs = np.flatnonzero(np.diff(DATA.detections.image) == 0)
    relations = Relations.ordered(pairs, pairs + 1, weight=pairs)
    data = replace(DATA, vectors={"regions": Vectors.of(regions)}, relations=relations)
    found = Examples.of(data, ["regions"], keeps_every_region=True).above(0.8)

    expected = Examples.of(
        replace(SURE, vectors={"regions": Vectors.of(regions[IS_SURE])}), ["regions"]
    )
    np.testing.assert_array_equal(found.vectors["regions"], expected.vectors["regions"])
    kept = pairs[IS_SURE[pairs] & IS_SURE[pairs + 1]]
    assert found.relations.weight.tolist() == kept.tolist() != []
    assert np.flatnonzero(IS_SURE)[found.relations.object].tolist() == (kept + 1).tolist()


def test_the_model_applies_it_when_it_predicts_and_is_served():
    import mlflow.pyfunc

    trained_search({"seeds": 1, "space": {"max_epochs": 2, "min_confidence": 0.8}}, DATA)
    predicted = search.predict("out", DATA)["probability"]
    assert predicted.equals(search.predict("out", SURE)["probability"])
    flavor.save_model(Path("served"), Path("out/model"))
    rows = pd.DataFrame(rows_of(DATA, 20))[["entities", "confidences"]]
    served = mlflow.pyfunc.load_model("served").predict(rows)
    np.testing.assert_allclose(served["probability"], predicted[:20], atol=1e-6)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (DATA, "no objects below 0.7"),
        (replace(DATA, provenance={"objects": {"confidence": 0.65}}), "no objects below 0.65"),
        (replace(DATA, detections=replace(DATA.detections, confidence=None)), "no confidences"),
    ],
)
def test_what_the_dataset_cannot_give_is_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        examples_for(load_spec({"space": {"min_confidence": [0.6, 0.8]}}), data)
