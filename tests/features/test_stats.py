import dataclasses
from pathlib import Path

import numpy as np
import pytest

from privtune.core import InputError
from privtune.dataset.dataset import Detections
from privtune.features import dataset_stats, draw_stats

from support import privtune, small_dataset

DATASET = dataclasses.replace(
    small_dataset(4, 1),
    labels=np.array([1, 1, 0, 0, 0, 1], np.int8),
    detections=Detections.ordered([0, 0, 1, 1, 2, 5], [0, 0, 0, 1, 1, 2]),
)


def test_the_figures_count_kinds_and_not_instances():
    stats = dataset_stats(DATASET)
    assert stats["classes_by_kinds"] == {
        "0": {"private": 0, "public": 1},
        "1": {"private": 1, "public": 1},
        "2": {"private": 1, "public": 0},
    }
    assert stats["entity_kinds"]["train"] == {"none": 1, "one": 2, "several": 1}
    assert stats["entity_kinds"]["test"] == {"none": 0, "one": 1, "several": 0}


def test_the_command_draws_both_figures():
    shown = privtune("data", "stats", "demo", "--figure", "stats.svg").stdout
    for text in (shown, Path("stats.svg").read_text()):
        assert "Classes of the training images" in text
        assert "several kinds" in text
        assert "synthetic" in text
    with pytest.raises(InputError, match=r"must end in \.png"):
        draw_stats(DATASET, "stats.doc")


@pytest.mark.filterwarnings("error:Glyph")
def test_classes_that_the_font_lacks_get_one_line(caplog):
    draw_stats(dataclasses.replace(small_dataset(), classes=("公開", "私的")), "figure.png")
    assert caplog.text.count("font lacks") == 1
