"""What MODEL names, and what happens when a row's weights are gone."""

import dataclasses
import shutil
from pathlib import Path

import pandas as pd
import pytest

from privtune import search
from privtune.core import InputError
from privtune.features import save_dataset
from privtune.inference.model import FittedModel

from support import ROOT, small_dataset, snapshot
from winner_support import flip_a_bit, open_model, trained_search


def test_a_row_is_its_configurations_best_run_and_nothing_is_written(three_rows):
    before = snapshot("out")
    runs = pd.read_parquet("out/runs.parquet")
    for row, name in enumerate(pd.read_csv("out/summary.csv")["configuration"], 1):
        its_runs = runs[runs["configuration"] == name]
        best = its_runs.loc[its_runs["val_balanced_accuracy"].idxmax()]
        result = search.evaluate(f"out@{row}", three_rows)
        assert (result.configuration, result.seed) == (name, best.seed)
        for measure, estimate in result.measures.items():
            assert estimate.value == pytest.approx(best[f"test_{measure}"])
    assert set(search.predict("out@3", three_rows)["label"]) == {"private"}
    assert snapshot("out") == before


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ("out@0", "out@0: no such row. Its summary has the rows 1 to 3"),
        ("out@4", "out@4: no such row"),
        ("out@-1", "a row is a number from 1"),
        ("out@best", "a row is a number from 1"),
        ("out/model@2", "Only a search has rows"),
        ("nowhere@2", "nowhere: no such model or search folder"),
        ("out/summary.csv", "no such model or search folder"),
        ("out/records", "not a privtune search"),
    ],
)
def test_a_bad_name_is_refused(three_rows, model, message):
    with pytest.raises(InputError, match=message):
        open_model(model)


def test_a_folder_may_have_an_at_sign_in_its_name(three_rows, caplog):
    shutil.copytree("out", "out@3")
    assert open_model("out@3").card == open_model("out").card
    assert "The row is out/@3" in caplog.text
    assert open_model("out/@3").card.configuration == open_model("out@3@3").card.configuration
    assert open_model("out/@3").card.configuration == "all-private"


def test_a_dataset_that_moved_with_its_project_is_found_by_its_fingerprint(no_tracking):
    spec = {"seeds": 1, "space": {"model": "s2p", "lr": [0.1, 0.01], "max_epochs": 2}}
    save_dataset(small_dataset(), "project/data/mine")
    trained_search(spec, "project/data/mine", "project/runs/out")
    Path("project").rename("moved")
    save_dataset(small_dataset(seed=1), "moved/runs/mine")

    for model in ("moved/runs/out", "moved/runs/out/model", "moved/runs/out@2"):
        assert open_model(model).card.data == str(Path("moved/data/mine").resolve())
    assert search.explain("moved/runs/out").images > 0

    shutil.rmtree("moved/data")
    with pytest.raises(InputError, match="say with `data` where its dataset"):
        search.explain("moved/runs/out")


def test_a_model_works_if_the_path_of_its_dataset_cannot_be_looked_up(three_rows):
    # A name that is too long fails as another user's folder does, and for root too.
    model = FittedModel.load(Path("out/model"))
    card = dataclasses.replace(model.card, data="/" + "x" * 300)
    dataclasses.replace(model, card=card).save(Path("theirs"))

    assert search.predict("theirs", three_rows).equals(search.predict("out", three_rows))
    assert search.evaluate("theirs", three_rows).configuration == card.configuration
    with pytest.raises(InputError, match="say with `data` where its dataset"):
        search.explain("theirs")


@pytest.mark.parametrize("lose", [Path.unlink, flip_a_bit])
def test_lost_weights_are_trained_again_and_no_other_run_stands_in(three_rows, lose, caplog):
    card, expected = open_model("out").card, search.predict("out", three_rows)
    lose(Path(f"out/weights/{card.run}.safetensors"))
    shutil.rmtree("out/model")
    search.export("out", to="shipped")
    assert f"again with seed {card.seed}, because its weights" in caplog.text
    assert open_model("shipped").card == card
    assert search.predict("shipped", three_rows).equals(expected)


def test_damaged_weights_of_format_1_show_in_their_answers(caplog):
    shutil.copytree(ROOT / "tests/stored/v1", ".", dirs_exist_ok=True)
    run = open_model("search@2", "dataset").card.run
    assert not caplog.text

    file = Path(f"search/weights/{run}.safetensors")
    content = file.read_bytes()
    header_end = 8 + int.from_bytes(content[:8], "little")
    file.write_bytes(content[:header_end].ljust(len(content), b"\0"))
    assert open_model("search@2", "dataset").card.run == run
    assert f"{file}, are damaged" in caplog.text


def test_a_row_without_a_finished_run_has_no_model():
    data = small_dataset()
    trained_search(
        {"seeds": 1, "space": {"model": "s2p", "lr": [0.1, 1e38], "max_epochs": 2}}, data
    )
    with pytest.raises(
        InputError, match=r"out@2: .* has no model, because its runs are all failed"
    ):
        open_model("out@2", data)


def test_a_search_means_its_first_row_even_if_it_holds_an_outdated_model(three_rows):
    search.export("out@2", to="second")
    shutil.rmtree("out/model")
    shutil.move("second", "out/model")
    assert open_model("out/model").card.configuration == "person-rule"
    assert open_model("out").card.configuration.startswith("s2p")
    assert search.export("out", to="shipped").configuration.startswith("s2p")
