import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

from privtune.cli.app import app
from privtune.core import InputError
from privtune.features import dataset_stats, import_tables, open_dataset

from support import as_format_1, snapshot

PLAIN = pd.DataFrame(
    {"image": [f"{number:03}.jpg" for number in range(300)], "label": ["private", "public"] * 150}
)
OWNERS = PLAIN.assign(group=[f"owner {number // 5}" for number in range(300)])
GIVEN_SPLITS = np.repeat(["train", "val", "test"], 100)
LAST_RELEASE = "0dff2dada2ed11d9"
"""The fingerprint that version 0.1 gave to `PLAIN`. It covers the splits."""


def load(table, out="out", **columns):
    table.to_csv("labels.csv", index=False)
    return import_tables("labels.csv", out=out, columns=columns)


def test_a_group_stays_in_one_split_and_the_classes_are_still_60_20_20(caplog):
    load(OWNERS)
    stored = pd.read_parquet("out/images.parquet")
    assert stored["group"].tolist() == OWNERS["group"].tolist()
    assert set(stored.groupby("group")["split"].nunique()) == {1}
    assert open_dataset("out").groups.tolist() == np.repeat(range(0, 300, 5), 5).tolist()

    stats = dataset_stats("out")
    assert stats["splits"]["val"] == stats["splits"]["test"] == {"private": 30, "public": 30}
    assert (stats["groups"], stats["largest_group"], stats["groups_across_splits"]) == (60, 5, 0)
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("table", "columns"),
    [
        (PLAIN, {}),
        (PLAIN.assign(group=""), {}),
        (PLAIN.assign(group=range(300)), {}),
        (OWNERS, {"group": "none"}),
        (PLAIN.rename(columns={"label": "group"}), {"label": "group"}),
    ],
    ids=["no column", "empty", "all different", "ignored", "labels"],
)
def test_labels_without_groups_give_the_dataset_of_the_first_release(table, columns, caplog):
    assert load(table, **columns).fingerprint == LAST_RELEASE
    assert caplog.messages == []


def test_only_which_images_belong_together_counts():
    numbers = np.arange(300) // 5
    expected = load(OWNERS).fingerprint
    spellings = {
        "shuffled": OWNERS.sample(frac=1, random_state=0),
        "typed": PLAIN.assign(
            GROUP=OWNERS["group"].where(
                PLAIN.index % 2 == 0, [f" Owner  {number}" for number in numbers]
            )
        ),
        "floats": PLAIN.assign(group=[f"{n}.0" if at % 2 else n for at, n in enumerate(numbers)]),
    }
    for name, table in spellings.items():
        assert load(table, name).fingerprint == expected, name
    assert load(PLAIN.assign(Owner=numbers), "named", group="owner").fingerprint == expected
    with pytest.raises(InputError, match=r"no column 'owner', .*'group'"):
        load(OWNERS, "missing", group="owner")


def test_empty_cells_and_placeholders_join_no_images(caplog):
    caplog.set_level("INFO", "privtune")
    table = OWNERS.copy()
    table.loc[:9, "group"] = [""] * 5 + ["NA"] * 5
    assert load(table).groups[:12].tolist() == [*range(11), 10]
    assert "labels.csv, line 7: the group 'NA'" in caplog.text


def test_an_image_in_two_groups_joins_them(caplog):
    caplog.set_level("INFO", "privtune")
    dataset = load(pd.concat([OWNERS, OWNERS[:1].assign(group="owner 1")]))
    assert dataset.groups[:11].tolist() == [0] * 10 + [10]
    assert "line 302: the group 'owner 1' holds image '000.jpg'" in caplog.text


def test_a_group_across_given_splits_is_refused_and_both_ways_out_work():
    table = OWNERS.assign(split=GIVEN_SPLITS)
    assert load(table, "clean").splits.tolist() == np.repeat([0, 1, 2], 100).tolist()

    table.loc[299, "group"] = "owner 0"
    cause = r"labels.csv: .* '000.jpg' \(train\) and '299.jpg' \(test\).*'group': 'none'"
    with pytest.raises(InputError, match=cause):
        load(table)
    assert not Path("out").exists()
    assert load(table, group="none").groups is None
    assert dataset_stats(load(table, "drawn", split="none"))["groups_across_splits"] == 0


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (PLAIN.assign(group=np.repeat(["anna", "ben"], 150)), "lie in only 2 groups"),
        (PLAIN.assign(group=GIVEN_SPLITS, split=GIVEN_SPLITS), "holds names of splits"),
        (PLAIN.assign(group="1.2E+11"), "a spreadsheet rounded"),
        (pd.concat([OWNERS, OWNERS["group"]], axis=1), "two columns are called 'group'"),
    ],
)
def test_a_group_column_is_never_ignored_unasked(table, cause):
    with pytest.raises(InputError, match=f"labels.csv.*{cause}"):
        load(table)
    assert load(table, group="none").groups is None


def test_a_group_column_that_holds_splits_is_still_taken_for_splits():
    table = PLAIN.assign(group=GIVEN_SPLITS)
    with pytest.raises(InputError, match="'group' looks like a split"):
        load(table)
    assert load(table, split="group").groups is None


def test_few_groups_are_pointed_out(caplog):
    load(PLAIN.assign(group=np.repeat(list("abc"), [240, 30, 30])))
    assert "split has only 1 group" in caplog.text
    assert "The largest group, 'a', has 240 of the 300 images." in caplog.text


def test_importing_again_leaves_a_dataset_of_the_first_release_as_it_is():
    load(PLAIN)
    before = snapshot(as_format_1("out"))
    assert load(PLAIN).fingerprint == LAST_RELEASE
    with pytest.raises(InputError, match="choose a new `out`"):
        load(OWNERS)
    assert snapshot("out") == before


def test_edited_groups_are_noticed():
    load(OWNERS)
    pd.read_parquet("out/images.parquet").drop(columns="group_number").to_parquet(
        "out/images.parquet"
    )
    with pytest.raises(InputError, match="changed after it was written"):
        open_dataset("out")


def test_the_commands_take_and_show_groups():
    OWNERS.rename(columns={"group": "owner"}).to_csv("labels.csv", index=False)
    words = ["data", "import", "labels.csv", "--group-column", "owner", "--out", "out"]
    shown = CliRunner().invoke(app, words).stdout
    assert "Groups:      60, of up to 5 images (in more than one split: 0)" in shown
    stats = json.loads(CliRunner().invoke(app, ["data", "stats", "out", "--json"]).stdout)
    assert (stats["groups"], stats["duplicates"]) == (60, 0)
