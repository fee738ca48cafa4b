import pytest

from privtune.features import dataset_stats, demo_dataset
from privtune.features.stats import kinds_per_image


@pytest.mark.parametrize(
    ("size", "table_2", "at_most_one_kind", "most_kinds"),
    [
        ("privacyalert", [(787, 2347), (466, 1397), (450, 1346)], 0.70, 7),
        ("ipd", [(5928, 12662), (2979, 6081), (2304, 4608)], 0.80, 8),
    ],
)
def test_the_demo_has_the_shape_of_the_papers_data(size, table_2, at_most_one_kind, most_kinds):
    dataset = demo_dataset(size)
    stats, kinds = dataset_stats(dataset), kinds_per_image(dataset)
    assert [(split["private"], split["public"]) for split in stats["splits"].values()] == table_2
    assert (stats["entities"], stats["scenes"], stats["synthetic"]) == (80, 365, True)
    assert (kinds <= 1).mean() == pytest.approx(at_most_one_kind, abs=0.02)
    assert kinds.max() <= most_kinds
    assert 0.6 <= dataset.detections.confidence.min() < dataset.detections.confidence.max() < 1


def test_the_demo_is_the_same_each_time():
    assert demo_dataset().fingerprint == demo_dataset().fingerprint
