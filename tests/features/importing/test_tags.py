"""Tags, in the layouts and spellings that people have them in."""

# ruff: noqa: RUF001

import json
import logging
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from typer.testing import CliRunner

from privtune.cli.data import app
from privtune.core import InputError
from privtune.features import dataset_stats, import_tables
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tags import clean_tag, read_tags

from support import real_data

IMAGES = ["a", "b", "c"]
PHRASES = {"a": {"new york", "taxi", "東京"}, "b": {"null", "007"}}
WORDS = {"a": {"york", "taxi", "東京"}, "b": {"null", "007"}}
LABELS = pd.DataFrame({"image": list("abcdef"), "label": ["private", "public"] * 3})


def by_image(tagging):
    found = {}
    for image, tag in zip(tagging.image, tagging.tag, strict=True):
        found.setdefault(IMAGES[image], set()).add(tagging.names[tag])
    return found


def read(text, **options):
    Path("tags.csv").write_text(text)
    return by_image(read_tags("tags.csv", IMAGES, **options))


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("York taxi  東京 york", "null 007", WORDS),
        ("york\u3000taxi\u3000東京", "null\u3000007", WORDS),
        ("#york #taxi＃東京", "#null#007", WORDS),
        ("New York, taxi, 東京,", "null,007", PHRASES),
        ("new york; taxi; 東京", "null;007", PHRASES),
        ("new york|taxi|東京", "null | 007", PHRASES),
        ("new york，taxi、東京", "null、007", PHRASES),
        ("new york\ntaxi\n東京", "null\n007", PHRASES),
        ("#new york, #taxi, #東京", "#null, #007", PHRASES),
        ('"new york" taxi 東京', "null 007", PHRASES),
        ("taxi “new york” 東京", "null 007", PHRASES),
        ("['new york', 'taxi', '東京', None]", "['null', '007']", PHRASES),
        (json.dumps(["new york", "taxi", "東京", None]), '["null","007"]', PHRASES),
        ("['new york' 'taxi'\n '東京']", "[np.str_('null'), u'007']", PHRASES),
        ('{"new york",taxi,東京}', "[null, 007]", PHRASES),
        ("Paris, France; cat", "x; y", {"a": {"paris, france", "cat"}, "b": {"x", "y"}}),
        ("new york", "cat, dog", {"a": {"new york"}, "b": {"cat", "dog"}}),
        ('"paris, france" cat', '"big cat"', {"a": {"paris, france", "cat"}, "b": {"big cat"}}),
        ("""["it's", 'a, b']""", "[]", {"a": {"it's", "a, b"}}),
        ("nan NA None", "c# (x)", {"a": {"nan", "na", "none"}, "b": {"c#", "(x)"}}),
    ],
)
def test_a_list_in_a_cell(first, second, expected):
    frame = pd.DataFrame({"image": IMAGES, "tags": [first, second, None]})
    assert read(frame.to_csv(index=False)) == expected
    assert read(frame.to_csv(sep=";")) == expected
    assert by_image(read_tags(frame, IMAGES)) == expected


@pytest.mark.parametrize(
    "text",
    [
        "image,tag\na,New York\na,taxi\na,東京\nb,null\nb,007\nc,\n",
        "Photo;Keywords;by\nx/a.jpg;new york;me\nx/a.jpg;#taxi\nx/a.jpg;東京\nb;null\nb;007\n",
        "image,tag1,tag2,tag_3\na,new york,taxi,東京\nb,null,007,\n",
        "image,tag,tag,tag.2\na,new york,taxi,東京\nb,,null,007\n",
        "image,0,1,2\na,new york,taxi,東京\nb,null,007,\n",
        "image,tags\na,new york,taxi,東京\nb,null,007\n",
        "image,tags,,\na,new york,taxi,東京\nb,null,007,\n",
        "image,tags\na,['new york', 'taxi', '東京']\nb,[\"null\", \"007\"]\n",
        'image\ttags\na\t"new york" taxi 東京\nb\tnull 007\n',
        "image,label,new york,taxi,東京,null,007\na,1,1,1,1,0,0\nb,0,0,,0,TRUE,1\nc,1,0,0,0,0,0\n",
    ],
)
def test_the_layouts_of_a_table(text, caplog):
    assert read(text) == PHRASES
    assert not [record for record in caplog.records if record.levelno > logging.INFO]


def test_columns_of_flags_may_have_any_header():
    assert read("image,label,cat\na,1,0\nb,0,1\n") == {"b": {"cat"}}
    assert read("image,0,1\na,1,0\nb,1,1\n") == {"a": {"0"}, "b": {"0", "1"}}
    assert read("image,tag,cat\na,1,0\nb,1,1\n") == {"a": {"tag"}, "b": {"tag", "cat"}}


def test_cells_that_are_real_lists():
    lists = [["new york", "taxi", None, "東京"], ["null", "007"], []]
    pd.DataFrame({"image": IMAGES, "tags": lists}).to_parquet("tags.parquet")
    mixed = [("new york", np.str_("taxi"), "東京", np.nan, pd.NA), {"null", "007"}, np.nan]
    for source in (
        "tags.parquet",
        pd.read_parquet("tags.parquet"),
        pd.read_parquet("tags.parquet", dtype_backend="pyarrow"),
        pd.read_parquet("tags.parquet").explode("tags"),
        pd.Series(mixed, index=IMAGES, name="tags"),
    ):
        assert by_image(read_tags(source, IMAGES)) == PHRASES


def test_the_decision_is_said_and_can_be_overruled(caplog):
    caplog.set_level(logging.INFO, "privtune")
    text = "image,tags\na,sun sea sand\nb,one big cat/dog\n"
    assert read(text)["a"] == {"sun", "sea", "sand"}
    assert "split at spaces, so 'sun sea sand' is 3 names" in caplog.text
    assert read(text, separator="none") == {"a": {"sun sea sand"}, "b": {"one big cat/dog"}}
    assert read(text, separator="/") == {"a": {"sun sea sand"}, "b": {"one big cat", "dog"}}
    with pytest.raises(InputError, match="Did you mean 'comma'"):
        read(text, separator="commas")


@pytest.mark.parametrize(
    ("text", "readings"),
    [
        ("image,tags\na,new york\nb,cat\n", {"space": {"new", "york"}, "none": {"new york"}}),
        ("image,tag\na,x y z\nb,u v w\n", {"space": {"x", "y", "z"}, "none": {"x y z"}}),
        ("image,tag\na,x;y\nb,x\nb,z\n", {"semicolon": {"x", "y"}, "none": {"x;y"}}),
        ("image,tags\na,x;y\nb,u|v\n", {"bar": {"x;y"}, "semicolon": {"x", "y"}}),
        (
            "image,tags\na,#new york\nb,#x\nc,#y\n",
            {"hashtag": {"new", "york"}, "none": {"new york"}},
        ),
        (
            'image,tags\na,"1,000 x"\nb,u v w\nc,x y z\n',
            {"comma": {"1", "000 x"}, "space": {"1,000", "x"}},
        ),
    ],
)
def test_a_table_with_two_readings_is_refused_until_the_user_chooses(text, readings):
    options = ".*".join(f"--tag-separator {separator}" for separator in readings)
    with pytest.raises(InputError, match=f"tags.csv, line 2: .*two ways.*{options}"):
        read(text)
    assert {separator: read(text, separator=separator)["a"] for separator in readings} == readings


def test_a_header_or_a_layout_for_single_tags_keeps_them_whole():
    assert read("image,tag\na,new york\nb,cat\n")["a"] == {"new york"}
    assert read('image,tags\na,"Paris, France"\nb,cat\nb,dog\n')["a"] == {"paris, france"}


def test_a_tag_with_confidence_0_is_absent():
    assert read("image,tag,Confidence\na,cat,1\na,dog,0\nb,dog,0\n") == {"a": {"cat"}}


def test_a_list_that_runs_on_in_a_workbook_is_not_cut_off():
    book = openpyxl.Workbook()
    for row in (["image", "tags"], ["a", "sun", "sea"]):
        book.active.append(row)
    book.save("tags.xlsx")
    with pytest.raises(InputError, match=r"row 2: .*Give each column a header"):
        read_tags("tags.xlsx", IMAGES)


def test_tags_of_other_images_are_counted_and_left_out(caplog):
    assert read("image,tags\na,x\nother/a,y\nz,y\nz,w\n") == {"a": {"x"}}
    assert "left out the tags of 2 images" in caplog.text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,tags\nz,x\n", "names none of the images. Its first is 'z'"),
        ("image,tags\n", "no row below its header"),
        ("image,tags\na,\n", "holds no tag"),
        ("image,words\na,x\n", "no column 'tag' or 'tags'.*'tag': "),
        ("image,label\na,1\n", "no column 'tag' or 'tags'"),
        ("image,cat,dog\na,1,0.4\n", "line 2 has '0.4' under 'dog'"),
        ("image,title,tags\na,me,you,x\n", "line 2: 4 cells"),
        ("image;tags\na;['x']\nb;['x', 'y\n", "line 3: .*does not end"),
        ("image;tags\na;['x' ... 'y']\n", "shortened"),
        ("image;tags\na;[{'raw': 'x'}]\n", "not a flat list"),
    ],
)
def test_what_cannot_be_read_is_refused(text, message):
    Path("tags.csv").write_text(text)
    with pytest.raises(InputError, match=f"tags.csv.*{message}"):
        import_tables(LABELS, tags="tags.csv", out="out")
    assert not Path("out").exists()


def test_a_named_column_comes_first():
    text = "image,tags,Wörter\na,x,y\n"
    assert read(text, columns=Columns({"tag": "wörter"})) == {"a": {"y"}}


def test_a_tag_has_one_spelling():
    spellings = [" #Café  Noir", "CAFE\u0301\u00a0NOIR\u200e", "＃ｃａｆé\u3000noir"]
    assert {clean_tag(text) for text in spellings} == {"café noir"}
    assert (clean_tag("ｶﾞﾗｽ"), clean_tag("Straße"), clean_tag(" # ")) == ("ガラス", "strasse", "")


def test_tags_alone_make_a_dataset():
    LABELS.to_csv("labels.csv", index=False)
    Path("tags.csv").write_text("image,words\nb,y/z\na,x/y\n")
    options = ["--tags", "tags.csv", "--tag-column", "words", "--tag-separator", "/"]
    result = CliRunner().invoke(app, ["import", "labels.csv", *options, "--out", "out"])
    assert "4 of 3 kinds, on 2 of the 6 images" in result.output

    stats = dataset_stats("out")
    assert (stats["tags"], stats["concepts"], stats["entities"]) == (3, 0, 0)
    rows = pd.DataFrame({"image": list("abab"), "tag": list("yzxy")})
    assert import_tables(LABELS, tags=rows).fingerprint == stats["fingerprint"]


@pytest.mark.system
def test_the_real_user_tags(caplog):
    folder = real_data("picalert-tags")
    stats = dataset_stats(import_tables(folder / "labels.csv", tags=folder / "user-tags.csv"))
    assert (stats["tag_uses"], stats["tags"], stats["tagged_images"]) == (148_818, 22_977, 11_663)
    assert not [record for record in caplog.records if record.levelno > logging.INFO]
