"""Whichever value of a stored JSON file is lost, the user gets a message and no traceback."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

import pytest

from privtune import search
from privtune.core import InputError
from privtune.features import dataset_stats

pytestmark = pytest.mark.usefixtures("no_tracking")

RECORD = "search/records/594c5e4c2caa1ec6-789-0-0.json"


@pytest.fixture(autouse=True)
def _stored(_own_folder):
    shutil.copytree(Path(__file__).with_name("v2"), ".", dirs_exist_ok=True)


def with_null(content, *keys):
    return content | {keys[0]: with_null(content[keys[0]], *keys[1:]) if keys[1:] else None}


def damage(file, *keys):
    Path(file).write_text(json.dumps(with_null(json.loads(Path(file).read_text()), *keys)))


def test_each_field_of_a_datasets_manifest_is_checked():
    file = Path("dataset/manifest.json")
    content = json.loads(file.read_text())
    for key in content.keys() - {"photos", "predates_groups"}:
        file.write_text(json.dumps(with_null(content, key)))
        with pytest.raises(InputError, match=r"manifest\.json"):
            dataset_stats("dataset")


@pytest.mark.parametrize("table", ["images", "entities", "scenes"])
def test_a_table_that_is_cut_short_is_named(table):
    file = Path(f"dataset/{table}.parquet")
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=rf"{table}\.parquet: damaged"):
        dataset_stats("dataset")


@pytest.mark.parametrize("keys", [["objectives"], ["dataset", "splits"], ["dataset", "provenance"]])
def test_a_searchs_manifest_is_named(keys):
    damage("search/search.json", *keys)
    with pytest.raises(InputError, match=rf"search\.json: damaged: {keys[-1]}"):
        search.report("search")


def test_a_damaged_record_is_named_and_counts_as_a_missing_run(caplog):
    damage(RECORD, "val")
    assert len(search.report("search").runs) == 5
    assert caplog.text.count(RECORD) == 1


@pytest.mark.system  # It writes the report once for each value.
@pytest.mark.parametrize("name", [RECORD, "search/search.json"])
def test_no_lost_value_of_a_search_gives_a_traceback(name):
    file = Path(name)
    content = json.loads(file.read_text())
    places = [[key] for key in content]
    places += [[key, inner] for key in ("dataset", "curves") for inner in content.get(key, ())]
    for keys in places:
        file.write_text(json.dumps(with_null(content, *keys)))
        with suppress(InputError):
            assert len(search.report("search").runs) >= 5, keys
