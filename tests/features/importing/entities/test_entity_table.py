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


def test_words_that_recur_in_other_combinations_are_a_list(caplog):
    cells = [" ".join(name[-5:] for name, _ in pairs) for pairs in LISTS]
    assert instances(table(cells)) == sorted((image, name[-5:]) for image, name in PLAIN)
    assert "--entity-separator none" in caplog.text
    assert instances(table(cells), entity_separator="none") == list(enumerate(cells))


@pytest.mark.parametrize(
    "names", [["tench, Tinca tinca", "tabby, tabby cat"], ["hot dog", "dog"], ["class:1", "16:9"]]
)
@pytest.mark.parametrize("images", [IMAGES, sorted(IMAGES[:3] * 2)], ids=["one row", "two rows"])
def test_names_with_commas_spaces_and_colons_stay_whole(names, images):
    assert {name for _, name in instances(table(names * 3, images))} == set(names)


def test_a_cell_that_breaks_the_pattern_is_refused():
    with pytest.raises(InputError, match="line 4: cannot read the entities 'sofa'"):
        instances(table(["dog:0.9", "dog:0.8;cat:0.1", "sofa"]))


def test_open_images_rows_that_say_absent_or_repeat_a_box(caplog):
    rows = ["p0,/m/a,1,0,.5,0,.5", "p0,/m/a,1,0,.5,0,.5", "p0,/m/a,1,0,.6,0,.5", "p1,/m/b,0,,,,"]
    write({"boxes.csv": "\n".join(["ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax", *rows])})
    assert instances("boxes.csv") == [(0, "/m/a", 1)] * 2
    absent, repeated = warnings_in(caplog)
    assert "1 instance with confidence 0" in absent
    assert "1 instance whose image, entity, box and confidence" in repeated


def test_spellings_that_look_alike_are_one_entity():
    names = ["hot dog", "hot\u00a0dog", "\uff48\uff4f\uff54\u3000dog", "hot  dog\u200b"]
    assert instances(table(names, IMAGES[:1] * 4)) == [(0, "hot dog")] * 4


def test_tags_lose_their_confidences_with_a_warning(caplog):
    instances(
        table(["dog:0.9;cat:0.0", "New York:0.5"], header=("image", "tags")),
        columns={"entity": "tags"},
    )
    assert import_tables("labels.csv", tags="found.csv").tags == ["dog", "new york"]
    assert "a tag keeps no confidence" in caplog.text
