import datetime
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privtune.core import InputError
from privtune.features import dataset_stats, import_tables, open_dataset

from support import real_data

LABELS = """image,label,split
007,private,train
7,public,train
NA,private,val
café,public,val
e,private,test
f,public,test
"""
ENTITIES = """image,entity,confidence
007,person,0.75
007,person,0.9
NA,Cardigan,0.5
café,cardigan,1
"""
SCENES = """image,beach,attic
007,1.5,-2
7,0,0.25
NA,1,1
café,2,2
e,3,3
f,4,1e-3
"""


def load(out="out", encoding="utf-8", positive=None, columns=None, **texts):
    files = {}
    for name, text in ({"labels": LABELS, "entities": ENTITIES, "scenes": SCENES} | texts).items():
        if text is not None:
            files[name] = Path(f"{name}.csv")
            files[name].write_bytes(text.encode(encoding))
    return import_tables(**files, out=out, positive=positive, columns=columns)


def test_tables_become_a_dataset():
    load()
    dataset = open_dataset("out")
    assert dataset.images == ["007", "7", "NA", "café", "e", "f"]
    assert dataset.classes == ("public", "private")
    assert dataset.labels.tolist() == [1, 0, 1, 0, 1, 0]
    assert dataset.splits.tolist() == [0, 0, 1, 1, 2, 2]
    assert dataset.entities == ["Cardigan", "cardigan", "person"]
    assert dataset.detections.image.tolist() == [0, 0, 2, 3]
    assert dataset.detections.entity.tolist() == [2, 2, 0, 1]
    assert dataset.detections.confidence.tolist() == pytest.approx([0.9, 0.75, 0.5, 1])
    assert dataset.scenes == ["attic", "beach"]
    assert dataset.vectors["scenes"].array()[:2].tolist() == [[-2, 1.5], [0.25, 0]]
    assert not dataset.synthetic


def lines(change):
    return lambda text: "\n".join(change(text.splitlines())) + "\n"


AS_SAVED = {
    "semicolons and decimal commas": lambda t: t.replace(",", ";").replace(".", ","),
    "decomposed accents": lambda t: t.replace("é", "e\u0301"),
    "tabs": lambda t: t.replace(",", "\t"),
    "crlf": lambda t: t.replace("\n", "\r\n"),
    "spaces": lambda t: t.replace(",", " , "),
    "empty rows": lambda t: t.replace("\n", "\n\n,,\n"),
    "title": lambda t: "Exported photos, March\n\n" + t,
    "quoted": lines(lambda rows: ['"' + row.replace(",", '","') + '"' for row in rows]),
    "row order": lines(lambda rows: rows[:1] + rows[:0:-1]),
    "row index": lines(lambda rows: [f"{n or ''},{row}" for n, row in enumerate(rows)]),
    "remarks": lines(lambda rows: [f"{rows[0]},Notes", f"{rows[1]},room 2", *rows[2:]]),
    "capitals in the header": lines(lambda rows: [rows[0].title(), *rows[1:]]),
    "letter case": lambda t: t.replace("image,", "IMAGE,").replace("private", "Private"),
    "the field's words": lambda t: t.replace("image,label", "Filename,privacy").replace(
        ",val\n", ",Validation\n"
    ),
}


@pytest.mark.parametrize("change", AS_SAVED.values(), ids=AS_SAVED)
def test_a_table_as_people_save_it_gives_the_same_dataset(change):
    saved = load("a", labels=change(LABELS), entities=change(ENTITIES), scenes=change(SCENES))
    assert saved.fingerprint == load("b").fingerprint


def test_names_that_differ_in_case_and_columns_of_text_are_pointed_out(caplog):
    caplog.set_level("INFO", "privtune")
    scenes = SCENES.replace("beach,attic", "Cardigan,cardigan,Notes")
    assert load(scenes=scenes).scenes == ["Cardigan", "cardigan"]
    assert "scenes.csv: the column 'notes' holds no number" in caplog.text
    assert "different entities: 'Cardigan' and 'cardigan'" in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_encodings(encoding):
    assert load("a", encoding).fingerprint == load("b").fingerprint


def test_utf_8_is_never_taken_for_another_encoding():
    assert "兢抄痪唤" in load(entities=ENTITIES + "e,兢抄痪唤,1\n").entities


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ({"labels": LABELS.replace("label", "kind")}, "labels.csv: no column 'label'.*'kind'"),
        ({"labels": ""}, "labels.csv: the file is empty"),
        ({"labels": LABELS.replace("public", "private")}, "only one class, 'private'"),
        ({"labels": LABELS + "7,public,test\n"}, "line 8: image '7' is in two splits.*line 3"),
        ({"labels": LABELS + "7,private,train\n"}, "line 8: image '7' is labelled 'private'"),
        ({"labels": LABELS + "g,unsure,train\n"}, "line 8: a third label, 'unsure'"),
        ({"labels": LABELS + "g,,train\n"}, "line 8: image 'g' has no label"),
        ({"labels": LABELS + "g,public,later\n"}, "line 8: the split is 'later'"),
        ({"labels": LABELS + "5.1E+10,public,test\n"}, "line 8: .*spreadsheet rounded"),
        ({"labels": LABELS + "a,b,public,test\n"}, "line 8: 4 cells, but the header has 3"),
        ({"labels": LABELS.replace("NA", '"NA')}, "line 4: a quotation mark"),
        ({"labels": LABELS.replace("public,val", "public,train")}, "val split has no 'public'"),
        ({"labels": LABELS.replace("private", "1").replace("public", "0")}, "`positive`"),
        ({"entities": ENTITIES + "g,cat,1\n"}, "entities.csv, line 6: image 'g' is not in"),
        ({"entities": ENTITIES + "e,cat,NaN\n"}, "line 6: .*not a finite number"),
        ({"entities": ENTITIES + "e,cat,95\n"}, "line 6: .*outside 0 to 1"),
        ({"scenes": SCENES.replace("f,4,1e-3\n", "")}, "scenes.csv: no row for 1 .*'f'"),
        ({"scenes": SCENES.replace("1.5", "n/a")}, "line 2: beach is 'n/a'"),
        ({"scenes": "image,beach\n007,yes\n"}, "line 2: beach is 'yes'"),
        ({"scenes": SCENES + "f,5,5\n"}, "line 8: image 'f' has other scores"),
        ({"scenes": SCENES.replace("3,3", '3,"1,234"')}, "line 6: .*decimal mark"),
    ],
)
def test_bad_input_names_the_file_and_the_cause(texts, message):
    with pytest.raises(InputError, match=message):
        load(**texts)
    assert not Path("out").exists()


def test_flags_name_other_columns():
    texts = {
        "labels": LABELS.replace("image,label,split", "Foto,Klasse,Teil"),
        "entities": ENTITIES.replace("entity,confidence", "Ding,p"),
    }
    named = {"image": "foto", "label": "klasse", "entity": "Ding", "confidence": "p"}
    with pytest.raises(InputError, match="'Teil' looks like a split"):
        load(columns=named, **texts)
    with pytest.raises(InputError, match=r"no column 'q', .*'confidence'"):
        load(columns=named | {"split": "none", "confidence": "q"}, **texts)
    assert load("a", columns=named | {"split": "Teil"}, **texts).fingerprint == load().fingerprint


def frame(text):
    return pd.read_csv(io.StringIO(text), dtype={"image": str}, keep_default_na=False)


def test_parquet_files_and_the_sheets_of_a_workbook():
    for name, text in (("labels", LABELS), ("entities", ENTITIES), ("scenes", SCENES)):
        frame(text).sample(frac=1, random_state=1).to_parquet(f"{name}.parquet")
    files = {name: f"{name}.parquet" for name in ("labels", "entities", "scenes")}
    assert import_tables(**files, out="a").fingerprint == load().fingerprint

    with Path("all.XLSX").open("wb") as file, pd.ExcelWriter(file, engine="openpyxl") as book:
        frame(ENTITIES).to_excel(book, sheet_name="found")
        frame(LABELS).to_excel(book, sheet_name="labels", index=False, startrow=2)
        sheet = book.sheets["labels"]
        sheet["A1"], sheet["A4"], sheet["A5"] = "Photos, March", 7, 7
        sheet["A4"].number_format = "000"
    both = import_tables("all.XLSX", entities="all.XLSX", scenes="scenes.csv", out="b")
    assert both.fingerprint == load().fingerprint
    with pytest.raises(InputError, match="the sheets 'found' and 'labels' both have"):
        import_tables("all.XLSX", scenes="all.XLSX", out="c")


@pytest.mark.parametrize("name", [51234567890123456, datetime.datetime(2020, 3, 4)])
def test_a_name_that_a_workbook_changed_is_refused(name):
    pd.DataFrame({"image": [name], "label": ["public"]}).to_excel("labels.xlsx")
    with pytest.raises(InputError, match=r"labels.xlsx, row 2: .*rounded or took for a date"):
        import_tables("labels.xlsx", out="out")


@pytest.mark.parametrize("name", ["labels.xlsx", "labels.parquet"])
def test_a_file_that_is_not_what_its_name_says(name):
    Path(name).write_text(LABELS)
    with pytest.raises(InputError, match=f"{name}: cannot be read as"):
        import_tables(name, out="out")


@pytest.mark.parametrize("positive", ["0", "1"])
def test_positive_picks_the_class(positive):
    dataset = load(labels=LABELS.replace("private", "1").replace("public", "0"), positive=positive)
    assert dataset.classes[1] == positive
    assert dataset.labels[0] == int(positive)


def test_without_splits_each_class_is_split_60_20_20():
    rows = "".join(f"{n},{'private' if n < 25 else 'public'}\n" for n in range(100))
    first, second = (
        load(out, labels="image,label\n" + rows, entities=None, scenes=None) for out in "ab"
    )
    held_out = {"private": 5, "public": 15}
    expected = {"train": {"private": 15, "public": 45}, "val": held_out, "test": held_out}
    assert dataset_stats(first)["splits"] == expected
    assert np.array_equal(first.splits, second.splits)


def test_picalert_tags():
    folder = real_data("picalert-tags")
    import_tables(folder / "labels.csv", entities=folder / "entities.csv", out="picalert")
    stats = dataset_stats("picalert")
    assert (stats["images"], stats["entities"], stats["scenes"]) == (11688, 998, 0)
    assert stats["splits"]["test"] == {"private": 838, "public": 2850}


@pytest.mark.parametrize(
    ("private", "public", "positive"),
    [
        ("0.0", "1.0", "0"),
        ("0", "1", "0.0"),
        ('"0,0"', '"1,00"', "0"),
        ("0.0", "1.0", 0),
        ("0.000e+00", "1.000e+00", "0"),
    ],
)
def test_a_label_is_the_same_with_or_without_a_decimal_zero(private, public, positive):
    def numbered(private, public):
        return LABELS.replace("private", private).replace("public", public)

    clean = load("a", labels=numbered("0", "1"), positive="0").fingerprint
    assert load("b", labels=numbered(private, public), positive=positive).fingerprint == clean
    mixed = numbered(private, public).replace(f"e,{private}", "e,0.00")
    assert load("c", labels=mixed, positive=positive).fingerprint == clean


def test_labels_that_positive_matches_as_written_keep_their_spelling():
    labels = LABELS.replace("private", "0.0").replace("public", "1.0")
    assert load(labels=labels, positive="0.0").classes == ("1.0", "0.0")
