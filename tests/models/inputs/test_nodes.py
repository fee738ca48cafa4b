import dataclasses

import numpy as np
import pytest

from privtune.dataset.dataset import Detections
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import prepare
from privtune.models.inputs.nodes import NodeFeatures, most_frequent

from support import small_dataset

# Images 0 to 3 train, 4 validates and 5 tests.
FOUND = [(0, 0, 0.6), (0, 0, 0.8), (1, 2, 0.7), (2, 1, 0.9), (3, 2, 0.7), (4, 3, 1), (5, 3, 1)]
EXAMPLES = Examples.of(
    dataclasses.replace(
        small_dataset(4, 1),
        entities=["zebra", "ant", "cat", "unseen"],
        detections=Detections.ordered(*zip(*FOUND, strict=True)),
    )
)


def training_nodes(normalize):
    inputs = prepare(NodeFeatures(True, normalize, None), EXAMPLES)
    return inputs.rows[inputs.train.rows]


def test_two_privacy_nodes_then_each_entitys_count_and_highest_confidence():
    expected = [[0, 0.5], [0, 0.5], [2, 0.8], [0, 0], [0, 0], [0, 0]]
    np.testing.assert_allclose(training_nodes("none")[0], expected)


@pytest.mark.parametrize(("normalize", "axes"), [("zscore", 0), ("pooled", (0, 1))])
def test_normalisation_uses_the_training_images(normalize, axes):
    raw = training_nodes("none").astype(float)
    std = raw.std(axes)
    expected = (raw - raw.mean(axes)) / np.where(std > 0, std, 1)
    np.testing.assert_allclose(training_nodes(normalize), expected, atol=1e-6)


def test_an_entity_absent_from_training_has_scale_one():
    inputs = prepare(NodeFeatures(False, "zscore", None), EXAMPLES)
    assert inputs.rows[inputs.val.rows[0]][-1, 0] == 1


def test_equal_images_share_a_row():
    inputs = prepare(NodeFeatures(True, "none", None), EXAMPLES)
    assert inputs.train.rows.tolist() == [0, 1, 2, 1]
    assert len(inputs.rows) == 4


def test_top_entities_counts_training_images_and_breaks_ties_by_name():
    assert most_frequent(EXAMPLES, 1) == ["cat"]
    assert most_frequent(EXAMPLES, 2) == ["ant", "cat"]
    assert most_frequent(EXAMPLES, 99) == ["zebra", "ant", "cat", "unseen"]


@pytest.mark.parametrize(
    ("published", "shift", "scale"),
    [(None, (0.5590, 0.4189), (0.1805, 0.2410)), ("ipd", (0.5302, 0.4115), (0.1883, 0.2428))],
)
def test_the_released_code_has_fixed_constants(published, shift, scale):
    examples = dataclasses.replace(EXAMPLES, published=published)
    inputs = prepare(NodeFeatures(True, "zscore", None, released=True), examples)
    expected = (training_nodes("none") - shift) / scale
    np.testing.assert_allclose(inputs.rows[inputs.train.rows], expected, atol=1e-5)
