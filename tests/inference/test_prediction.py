"""Applying a model to a dataset that differs from its training data."""

import dataclasses

import numpy as np
import pytest

from privtune.core import InputError

from support import small_dataset, stored_model
from winner_support import open_model

DATA = small_dataset()


def test_any_share_of_unknown_entities_can_be_allowed(caplog):
    trained = stored_model({"model": "svm", "input": "entities", "c": 1}, DATA, "out")
    model = open_model("out")
    np.testing.assert_array_equal(model.margins(DATA)[DATA.splits == 2], trained.margins["test"])

    renamed = dataclasses.replace(DATA, entities=["Mensch", *DATA.entities[1:]])
    with pytest.raises(InputError, match="such as 'Mensch'"):
        model.margins(renamed)
    assert len(model.margins(renamed, max_unknown_share=1)) == len(DATA.images)
    assert f"({np.mean(DATA.detections.entity == 0):.1%}) are of entities" in caplog.text
