"""Tables whose first line is already a row."""

from pathlib import Path

import pandas as pd
import pytest

from privtune.core import InputError
from privtune.features import import_tables

LABELS = [f"{{}},{label},{split}" for split in ("train", "val", "test") for label in (0, 1)]
NAMES = {
    "files": [f"{n}.jpg" for n in range(6)],
    "numbers": [str(9000 + n) for n in range(6)],
    "words": ["東京", "café", "море", "بيت", "घर", "f"],
}


def load(tables, **options):
    for name, text in tables.items():
        Path(f"{name}.csv").write_text(text, encoding="utf-8")
    return import_tables(**{name: f"{name}.csv" for name in tables}, positive=1, **options)


def labels(images, width=3):
    rows = (row.format(image) for row, image in zip(LABELS, images, strict=True))
    return "".join(",".join(row.split(",")[:width]) + "\n" for row in rows)


@pytest.mark.parametrize("images", NAMES.values(), ids=NAMES)
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize(
    ("name", "header", "rows"),
    [
        ("entities", "image,entity", "{0},hot dog\n{0},bed\n{1},bed\n"),
        ("entities", "image,entity,confidence", "{0},dog,0.5\n{1},bed,1\n"),
        ("tags", "image,tags", "{0},new york\n{0},taxi\n{1},2019\n"),
        ("tags", "image,tags", "{0},sun sea sand\n{1},sea\n"),
        ("tags", "image,tags", "{0},new york,taxi\n{1},photo,tags,sea\n{2}\n"),
    ],
)
def test_a_table_without_a_header_gives_the_same_dataset(images, separator, name, header, rows):
    tables = {"labels": labels(images), name: rows.format(*images)}
    bare = load({name: text.replace(",", separator) for name, text in tables.items()})
    headers = {"labels": "image,label,split", name: header}
    whole = load({name: f"{headers[name]}\n{text}" for name, text in tables.items()})
    assert bare.images == sorted(images)
    assert bare.fingerprint == whole.fingerprint


def test_the_separator_is_the_one_after_the_image():
    tags = "9000\tsun, sea, new york\n9001\tsea\n"
    dataset = load({"labels": labels(NAMES["numbers"], width=2), "tags": tags})
    assert dataset.tags == ["new york", "sea", "sun"]


def test_workbooks_without_a_header():
    tables = {
        "labels": [(n, n % 2) for n in range(1, 7)],
        "tags": [(1, "sun", "sea"), (2, "sky", "")],
    }
    for name, rows in tables.items():
        pd.DataFrame(rows).to_excel(f"{name}.xlsx", header=False, index=False)
    dataset = import_tables("labels.xlsx", tags="tags.xlsx", positive=1)
    assert (len(dataset.images), dataset.tags) == (6, ["sea", "sky", "sun"])


@pytest.mark.parametrize(
    ("name", "rows", "header"),
    [
        ("labels", "".join(f"{9000 + n},{n % 2},{n}\n" for n in range(6)), "image,label,group"),
        ("entities", "9000,dog,2\n9001,bed,1\n", "image,entity,count"),
        ("entities", "9000,dog,0.1,0.1,0.5,0.5\n", "image,entity,x,y,w,h"),
        ("tags", "9000,dog,0.9\n9001,bed,0.5\n9002\n", "image,tag,confidence"),
        ("tags", "9000,dog,anna\n9000,bed,ben\n", "image,tag,author"),
        ("tags", "9000,train,dog\n9001,test,bed\n", "image,split,tag"),
        ("scenes", "".join(f"{9000 + n},0.5\n" for n in range(6)), "image,beach"),
    ],
)
def test_columns_that_could_be_anything_need_a_header(name, rows, header):
    tables = {"labels": labels(NAMES["numbers"])}
    with pytest.raises(InputError, match=f"{name}.csv: .*has no header.*first line"):
        load(tables | {name: rows})
    assert len(load(tables | {name: f"{header}\n{rows}"}).images) == 6


@pytest.mark.parametrize("header", ["Foto,Klasse", "0,1", "图片,标签", "image,1"])
def test_an_unknown_header_is_no_row(header):
    tables = {"labels": f"{header}\n{labels(NAMES['numbers'], width=2)}"}
    with pytest.raises(InputError, match=r"name it with .*'label': "):
        load(tables)
    named = dict(zip(("image", "label"), header.split(","), strict=True))
    assert load(tables, columns=named).images == NAMES["numbers"]
