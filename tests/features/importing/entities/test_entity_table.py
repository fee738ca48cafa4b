import csv

import pandas as pd
import pytest

from privtune.core import InputError
from privtune.features import import_tables

from entity_support import IMAGES, instances, warnings_in, write

NAMES = ["dog", "traffic light", "beach", "sofa"]
LISTS = [[(NAMES[n % 4], 0.9), (NAMES[(n + 1 + n // 4) % 4], 0.25)] for n in range(6)]
SCORED = sorted((image, *pair) for image, pairs in enumerate(LISTS) for pair in pairs)
PLAIN = [row[:2] for row in SCORED]


def table(cells, images=IMAGES, header=("image", "entity")):
    with open("found.csv", "w", newline="", encoding="utf-8") as file:  # noqa: PTH123
        rows = (
            [image, *([cell] if isinstance(cell, str) else cell)]
            for image, cell in zip(images, cells, strict=False)
        )
        csv.writer(file).writerows([header, *rows])
    return "found.csv"


@pytest.mark.parametrize("join", [";".join, ", ".join, " | ".join, "\n".join, str])
def test_a_list_of_names(join, caplog):
    assert instances(table([join([name for name, _ in pairs]) for pairs in LISTS])) == PLAIN
    assert not warnings_in(caplog)


def joined(pattern, separator):
    return lambda pairs: separator.join(pattern.format(*pair) for pair in pairs)


@pytest.mark.parametrize(
    "spell",
    [
        joined("{}:{}", ";"),
        joined("{}: {}", ", "),
        joined("{}:{}", ","),
        joined("{}={:.0%}", " "),
        joined("{} ({})", ", "),
        lambda pairs: joined("{}:{}", "|")(pairs).replace(".", ","),
        lambda pairs: str([f"{name}:{score}" for name, score in pairs]),
        lambda pairs: str([{"Name": name, "score": score} for name, score in pairs]),
        lambda pairs: "[" + joined("('{}', np.float32({}))", ", ")(pairs) + "]",
        lambda pairs: str(dict(pairs)),
        str,
    ],
)
def test_a_list_of_names_with_confidences(spell):
    assert instances(table(map(spell, LISTS))) == SCORED


def test_a_list_of_confidences_beside_the_list_of_names():
    header = ("image", "entities", "scores")
    rows = [[";".join(map(str, part)) for part in zip(*pairs, strict=True)] for pairs in LISTS]
    assert instances(table(rows, header=header)) == SCORED
    with pytest.raises(InputError, match=r"line 2: .*list of 2, which needs as many confidences"):
        instances(table([[names, "0.5"] for names, _ in rows], header=header))


def test_lists_in_a_data_frame():
    assert instances(pd.DataFrame({"image": IMAGES, "entity": LISTS})) == SCORED
    names, scores = zip(*(zip(*pairs, strict=True) for pairs in LISTS), strict=True)
    assert instances(pd.DataFrame({"image": IMAGES, "entity": names, "conf": scores})) == SCORED


def test_words_that_recur_in_other_combinations_are_a_list_if_the_header_agrees():
    cells = [" ".join(name[-5:] for name, _ in pairs) for pairs in LISTS]
    words = sorted((image, name[-5:]) for image, name in PLAIN)
    assert instances(table(cells, header=("image", "entities"))) == words

    with pytest.raises(InputError, match=r"line 2: .*two ways.*separator='space'.*='none'"):
        instances(table(cells))
    assert instances("found.csv", entity_separator="space") == words
    assert instances("found.csv", entity_separator="none") == list(enumerate(cells))


@pytest.mark.parametrize(
    "names", [["tench, Tinca tinca", "tabby, tabby cat"], ["hot dog", "dog"], ["class:1", "16:9"]]
)
def test_names_with_commas_spaces_and_colons_stay_whole(names):
    assert {name for _, name in instances(table(names * 3, sorted(IMAGES[:3] * 2)))} == set(names)


def test_with_a_row_per_image_only_commas_leave_a_doubt():
    assert instances(table(["hot dog", "dog"])) == [(0, "hot dog"), (1, "dog")]
    with pytest.raises(InputError, match=r"two ways.*separator='comma'.*='none'"):
        instances(table(["tench, Tinca tinca", "tabby, tabby cat"] * 3))


def test_a_confidence_column_is_empty_or_full():
    header = ("image", "entity", "confidence")
    assert instances(table([["dog", ""], ["cat", ""]], header=header)) == [(0, "dog"), (1, "cat")]

    table([["dog", "0.5"], ["cat", ""], ["cow", "0"]], header=header)
    with pytest.raises(InputError, match=r"line 3: has no confidence.*confidences='none'"):
        instances("found.csv")
    assert instances("found.csv", confidences="none") == [(0, "dog"), (1, "cat")]


@pytest.mark.parametrize(
    ("cell", "advice", "options"),
    [
        ("NA", "'confidence': 'none'", {"columns": {"confidence": "none"}}),
        ("95", "confidences='none'", {"confidences": "none"}),
    ],
)
def test_a_column_of_something_else_can_be_ignored(cell, advice, options):
    with pytest.raises(InputError, match=advice):
        instances(table([["dog", cell]], header=("image", "entity", "score")))
    assert instances("found.csv", **options) == [(0, "dog")]


def test_two_columns_that_could_be_the_entity():
    assert instances(table([["16", "dog"]], header=("image", "class", "name"))) == [(0, "dog")]
    with pytest.raises(InputError, match=r"'entity': 'name'} or .*'entity': 'class'"):
        instances(table([["dog", "Rex"]], header=("image", "class", "name")))
    assert instances("found.csv", columns={"entity": "class"}) == [(0, "dog")]


def test_a_named_header_need_not_be_in_every_table():
    write({"a.csv": "image,label,p\np0,cup,0.5", "b.csv": "image,entity,score\np1,dog,0.25"})
    found = instances(["a.csv", "b.csv"], columns={"entity": "label", "confidence": "p"})
    assert found == [(0, "cup", 0.5), (1, "dog", 0.25)]


def test_a_cell_that_breaks_the_pattern_is_refused():
    with pytest.raises(InputError, match="line 4: cannot read the entities 'sofa'"):
        instances(table(["dog:0.9", "dog:0.8;cat:0.1", "sofa"]))


def test_open_images_rows_that_say_absent_or_repeat_a_box(caplog):
    caplog.set_level("INFO", "privtune")
    rows = ["p0,/m/a,1,0,.5,0,.5", "p0,/m/a,1,0,.5,0,.5", "p0,/m/a,1,0,.6,0,.5", "p1,/m/b,0,,,,"]
    write({"boxes.csv": "\n".join(["ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax", *rows])})
    assert instances("boxes.csv") == [(0, "/m/a", 1)] * 2
    assert "1 instance with confidence 0" in caplog.text
    assert "1 instance whose image, entity, box and confidence" in caplog.text


def test_spellings_that_look_alike_are_one_entity():
    names = ["hot dog", "hot\u00a0dog", "\uff48\uff4f\uff54\u3000dog", "hot  dog\u200b"]
    assert instances(table(names, IMAGES[:1] * 4)) == [(0, "hot dog")] * 4


def test_tags_lose_their_confidences_and_say_so(caplog):
    caplog.set_level("INFO", "privtune")
    instances(
        table(["dog:0.9;cat:0.0", "New York:0.5"], header=("image", "tags")),
        columns={"entity": "tags"},
    )
    assert import_tables("labels.csv", tags="found.csv").tags == ["dog", "new york"]
    assert "a tag keeps no confidence" in caplog.text
