"""Which configuration leads while a search runs."""

import dataclasses

import pytest

from privtune.search.planning.scores import Scores
from privtune.search.spec.loading import load_spec

from plan_support import finished_record


@pytest.mark.parametrize("widths", [(1, 2, 3), (3, 2, 1), (2, 3, 1)])
def test_the_smaller_model_leads_on_a_tie_whichever_ends_first(widths):
    spec = load_spec({"seeds": 1, "space": {"width": list(widths)}})
    accuracy_by_width = {1: 0.7, 2: 0.8, 3: 0.8}
    scores = Scores(spec)
    for config in spec.space.configs.values():
        record = finished_record(spec.runs(config)[0], accuracy_by_width[config.width])
        scores.add(dataclasses.replace(record, name=f"w{config.width}", parameters=config.width))
    assert scores.leader().name == "w2"
