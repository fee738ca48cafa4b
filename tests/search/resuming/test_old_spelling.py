"""Folders that call `entities+scenes` by its earlier name, `both`."""

import json
import shutil
from pathlib import Path

import pytest

from privtune.core import InputError
from privtune.inference.card import ModelCard
from privtune.results.store.folder import SearchFolder
from privtune.search.spec.loading import load_spec
from privtune.search.spec.membership import config_in
from privtune.search.spec.space import config_id

from support import ROOT, begun_search, small_dataset
from winner_support import open_model, trained_search


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_stored_runs_keep_their_ids_under_the_new_spelling(version):
    stored = ROOT / "tests/stored" / version / "search"
    space, folder = load_spec(stored / "spec.yaml").space, SearchFolder(stored)
    records = list(folder.stored_records())
    assert {record.config["input"] for record in records} == {"entities+scenes"}
    for values in [record.config for record in records] + [
        one["config"] for one in folder.proposals(0)
    ]:
        assert config_id(config_in(space, values)) in {record.config_id for record in records}
    assert ModelCard.read(stored / "model").config["input"] == "entities+scenes"


def test_a_row_is_found_by_the_name_in_an_old_summary():
    space = {"model": "svm", "c": 1, "input": ["entities", "entities+scenes"]}
    trained_search({"seeds": 1, "space": space}, small_dataset())
    for file in (Path("out/summary.csv"), *Path("out/records").iterdir()):
        file.write_text(file.read_text().replace("entities+scenes", "both"))
    for reference in ("out", "out@1"):
        assert open_model(reference).card.configuration == "svm input=entities+scenes"


def test_a_users_spec_is_told_the_new_spelling():
    shutil.copy(ROOT / "tests/stored/v2/search/spec.yaml", ".")
    with pytest.raises(InputError, match=r"spec.yaml.*'both'.*write entities\+scenes"):
        load_spec("spec.yaml")


def test_a_sampled_search_finds_its_stage_again():
    spec = {"sampler": "random", "trials": 2, "space": {"input": ["entities", "entities+scenes"]}}
    begun_search(spec, small_dataset(), "out")
    (stage,) = json.loads(Path("out/search.json").read_text())["history"]["stages"]
    assert stage["key"] == "67020f0c0ba02bac"  # as a folder has it whose spec said `both`
