from pathlib import Path

import pandas as pd
import pytest

from privtune.core import InputError
from privtune.features.extraction.concepts.phrases import (
    MAX_CONCEPTS,
    phrases_as_text,
    read_phrases,
)

PHRASES = ["a passport", "a card, with a photo", "café 护照"]


@pytest.mark.parametrize(
    ("name", "text", "encoding"),
    [
        ("a.txt", "a passport\na card, with a photo\ncafé 护照", "utf-8"),
        ("a.txt", "a passport\r\n\r\na card, with a photo\r\ncafe\u0301 护照\r\n", "utf-8-sig"),
        ("a.txt", "# Mine\n a  passport # any\na card, with a photo\ncafé\u00a0护照\n", "utf-16"),
        ("a", "a passport\nA Passport\na card, with a photo\n\ufeffcafé 护照\n", "utf-8"),
        ("a.txt", 'Concept\n"a passport"\n"a card, with a photo"\ncafé 护照', "utf-8"),
        ("a.csv", 'concept\na passport\n"a card, with a photo"\ncafé 护照\n', "utf-8-sig"),
        ("a.csv", '```\nconcept\n"a\npassport"\n"a card, with a photo"\ncafé 护照\n```', "utf-8"),
        ("a.CSV", "Name\na passport\na card, with a photo\nName\ncafé 护照\n", "utf-8"),
        (
            "a.csv",
            "List;\n;\nid;Phrase\n1;a passport\n2;a card, with a photo\n3;café 护照",
            "utf-8",
        ),
        ("a.csv", 'a passport,\n"a card, with a photo",\n,\ncafé 护照,\n', "utf-8"),
    ],
)
def test_files_as_people_save_them_give_the_same_phrases(name, text, encoding):
    Path(name).write_bytes(text.encode(encoding))
    assert read_phrases(name) == PHRASES


def test_a_workbook_and_a_list_give_them_too(caplog):
    caplog.set_level("INFO", "privtune")
    pd.DataFrame({"concept": PHRASES}).to_excel("a.xlsx")
    assert read_phrases(Path("a.xlsx")) == PHRASES
    assert read_phrases([*PHRASES, "", "A passport "]) == PHRASES
    assert "1 repeated concept left out" in caplog.text


def test_a_table_with_an_unknown_header_says_that_it_is_taken_as_a_concept(caplog):
    Path("a.csv").write_text("Begriff\nReisepass\n")
    assert read_phrases("a.csv") == ["Begriff", "Reisepass"]
    assert "its first row, 'Begriff', is a concept too" in caplog.text


def test_a_list_survives_the_file_that_a_job_gets():
    phrases = ["concept", 'a "stop" sign', "a; b;", "room # 7", *PHRASES]
    Path("sent.txt").write_text(phrases_as_text(phrases), "utf-8")
    assert read_phrases("sent.txt") == phrases


def test_the_default_list_and_none(caplog):
    default = read_phrases("default")
    assert (len(default), default[0]) == (50, "a photo of a passport")
    assert read_phrases("none") == []
    assert not caplog.text


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", "# nothing\n\n", "a.txt: has no concept"),
        ("a.csv", "concept\n", "a.csv: has no concept"),
        ("a.csv", "1,a passport\n2,a screen\n", "a.csv, line 1: 2 cells, and no header"),
        ("a.txt", "\n".join(map(str, range(MAX_CONCEPTS + 1))), "the limit is 5,000"),
    ],
    ids=["comments", "header", "columns", "many"],
)
def test_bad_files_are_refused(name, text, message):
    Path(name).write_text(text)
    with pytest.raises(InputError, match=message):
        read_phrases(name)


def test_a_missing_file_and_a_list_of_numbers_are_refused():
    with pytest.raises(InputError, match=r"absent\.txt"):
        read_phrases("absent.txt")
    with pytest.raises(InputError, match="each should be text, and 1 is not"):
        read_phrases([1])
