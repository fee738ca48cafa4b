"""What each format version stored still opens. The folders here never change, and are synthetic."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from privtune import search
from privtune.core import InputError
from privtune.features import open_dataset

from support import snapshot

pytestmark = pytest.mark.usefixtures("no_tracking")


@pytest.fixture(autouse=True, params=sorted(Path(__file__).parent.glob("v*")), ids=lambda p: p.name)
def _stored(request, _own_folder):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def test_the_dataset_opens_whole():
    dataset, found = open_dataset("dataset"), pd.read_parquet("dataset/entities.parquet")
    images = pd.read_parquet("dataset/images.parquet")
    assert dataset.images == images["image"].tolist()
    if "group" in images:
        assert list(dataset.group_names) == images["group"].tolist()
        assert dataset.groups.tolist() == images["group_number"].tolist()
    assert [dataset.entities[at] for at in dataset.detections.entity] == found["entity"].tolist()
    assert dataset.vectors["scenes"].array().shape == (len(dataset.images), len(dataset.scenes))
    assert dataset.fingerprint == pd.read_parquet("search/runs.parquet")["dataset_fingerprint"][0]


def test_the_search_keeps_its_runs_and_its_columns_and_trains_nothing_again():
    runs, summary = pd.read_parquet("search/runs.parquet"), pd.read_csv("search/summary.csv")
    # The union that they call `both` has one name now.
    runs, summary = (
        one.replace(r"\bboth\b", "entities+scenes", regex=True) for one in (runs, summary)
    )
    result = search.run("search/spec.yaml", data="dataset", out="search")
    assert result.trained == 0
    pd.testing.assert_frame_equal(pd.read_parquet("search/runs.parquet")[runs.columns], runs)
    # Later releases correct the methods behind these columns, so their values may change.
    pattern = "^p_value|within_noise$|^importance_|(accuracy|recall)_boot_"
    corrected = summary.filter(regex=pattern).columns
    now = pd.read_csv("search/summary.csv")[summary.columns]
    pd.testing.assert_frame_equal(now.drop(columns=corrected), summary.drop(columns=corrected))
    for low in summary.filter(like="_boot_low"):
        mean, high = low.replace("boot_low", "mean"), low.replace("boot_low", "boot_high")
        assert now[mean].between(now[low], now[high]).equals(summary[low].notna())
    assert summary["configuration"][0] in Path("search/report.html").read_text()


def test_the_model_predicts_what_it_did():
    expected = pd.read_csv("predictions.csv", keep_default_na=False)
    actual = search.predict("search/model", "dataset")[expected.columns]
    pd.testing.assert_frame_equal(actual, expected, check_dtype=False, atol=1e-5)
    if Path("exported").exists():
        labels = pd.read_csv("exported.csv")["label"].tolist()
        assert "unsure" in labels
        assert search.predict("exported", "dataset")["label"].tolist() == labels


@pytest.mark.parametrize(
    ("kind", "manifest", "use"),
    [
        ("dataset", "dataset/manifest.json", lambda: open_dataset("dataset")),
        ("search", "search/search.json", lambda: search.report("search")),
        ("model", "search/model/model.json", lambda: search.predict("search", "dataset")),
    ],
)
def test_a_newer_format_is_refused_by_name(kind, manifest, use):
    content = json.loads(Path(manifest).read_text()) | {"format_version": 99}
    Path(manifest).write_text(json.dumps(content))
    before = snapshot(".")
    with pytest.raises(InputError, match=f"{manifest}: this {kind} has format version 99"):
        use()
    assert snapshot(".") == before
