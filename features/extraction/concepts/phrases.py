"""Reading the list of concepts, from a file as people save it or from a Python list."""

import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeAlias

from privtune.core.errors import InputError
from privtune.core.files import MIB, read_text
from privtune.core.words import counted
from privtune.features.importing.tabular.table_files import HeaderCandidate, header_candidates

log = logging.getLogger("privtune")

DEFAULT_LIST = "default"
NO_CONCEPTS = "none"
MAX_CONCEPTS = 5_000
_MAX_BYTES = 4 * MIB
_DEFAULT_FILE = Path(__file__).with_name("personal_data.txt")

_HEADERS = ("concept", "concepts", "phrase", "phrases", "prompt", "prompts")
_FIRST_ROW_HEADERS = (*_HEADERS, "name", "label", "text", "description", "category")
"""The added words could be concepts themselves, so they are a header only in the first row."""
_SEPARATORS = ",;\t|"
_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_TRAILING_COMMENT = re.compile(r"\s#\s.*")

ConceptSource: TypeAlias = str | os.PathLike[str] | Iterable[str]


class TrainedPhrases(list[str]):
    """The concepts of a stored model, which are scored even if the network cannot read them."""


def names_a_file(source: object) -> bool:
    """Return whether `source` is a path, and not a list or one of the two special words."""
    if isinstance(source, str):
        return source.lower() not in (DEFAULT_LIST, NO_CONCEPTS)
    return isinstance(source, os.PathLike)


def read_phrases(source: ConceptSource) -> list[str]:
    """Return the phrases in their order, each once. The word `none` gives an empty list.

    Raises:
        InputError: the file cannot be read, or has no phrase or too many.
    """
    if isinstance(source, str) and source.lower() == NO_CONCEPTS:
        return []
    if isinstance(source, str | os.PathLike):
        path = Path(source) if names_a_file(source) else _DEFAULT_FILE
        return _distinct_phrases(_cells_of_file(path), str(path))

    cells = list(source)
    for cell in cells:
        if not isinstance(cell, str):
            raise InputError(f"concepts: each should be text, and {cell!r} is not.")
    return _distinct_phrases(cells, "concepts")


def phrases_as_text(phrases: Iterable[str]) -> str:
    """Return the content of a `.txt` file from which `read_phrases` gets the same phrases."""
    quoted = ['"' + phrase.replace('"', '""') + '"' for phrase in phrases]
    return "\n".join([_HEADERS[0], *quoted, ""])


def _distinct_phrases(cells: Iterable[str], where: str) -> list[str]:
    phrases = [phrase for phrase in map(_clean, cells) if _is_phrase(phrase)]
    first_spellings: dict[str, str] = {}
    for phrase in phrases:
        first_spellings.setdefault(phrase.casefold(), phrase)

    if not first_spellings:
        raise InputError(f"{where}: has no concept. Give one phrase to a line.")
    if len(first_spellings) > MAX_CONCEPTS:
        raise InputError(
            f"{where}: {len(first_spellings):,} concepts, and the limit is {MAX_CONCEPTS:,}."
        )
    if repeats := len(phrases) - len(first_spellings):
        log.info("%s: %s left out.", where, counted(repeats, "repeated concept"))
    return list(first_spellings.values())


def _clean(cell: str) -> str:
    # Files that were joined have a byte order mark in the middle.
    visible = cell.replace("\ufeff", "").replace("\u200b", "").replace("\x1a", "")
    return " ".join(unicodedata.normalize("NFC", visible).split())


def _is_phrase(cleaned: str) -> bool:
    """Return False for a blank, a comment, or the fence around a list copied from Markdown."""
    return bool(cleaned) and not cleaned.startswith(("#", "```"))


def _cells_of_file(path: Path) -> list[str]:
    suffix = path.suffix.lower()
    if suffix in (".xlsx", ".parquet"):
        return _cells_of_table(path, is_text=False)

    # A table is read here too, because this checks its size.
    lines = read_text(path, _MAX_BYTES).splitlines()
    if suffix in (".csv", ".tsv"):
        return _cells_of_table(path, is_text=True)

    cells = [cell for cell in map(_cell_of_line, lines) if _is_phrase(_clean(cell))]
    has_header = bool(cells) and _clean(cells[0]).casefold() in _HEADERS
    return cells[1:] if has_header else cells


def _cell_of_line(line: str) -> str:
    """Return a line as one cell, commas included, without what a spreadsheet puts around it."""
    cell = line.strip().rstrip(_SEPARATORS + " ")
    if quoted := _QUOTED.fullmatch(cell):
        return quoted[1].replace('""', '"')
    return _TRAILING_COMMENT.sub("", cell)


def _cells_of_table(path: Path, is_text: bool) -> list[str]:
    """Return the column of phrases: the one with a known header, or else the only one."""
    candidates = [row for row in header_candidates(path) if _is_phrase(_clean("".join(row.cells)))]
    if not candidates:
        return []

    for header, column in _headers(candidates):
        rows = [row for _, row in header.rows_below()]
        if is_text and len(header.cells) == 1:
            # With one column, a comma in a phrase separates nothing, even if it is not quoted.
            cells = [", ".join(filter(None, row)) for row in rows]
        else:
            cells = [row[column] for row in rows if column < len(row)]
        # A table that was joined from several files repeats its header.
        return [cell for cell in cells if cell != header.cells[column]]
    return _cells_without_header(path, candidates[0])


def _headers(candidates: list[HeaderCandidate]) -> Iterator[tuple[HeaderCandidate, int]]:
    """Yield each row that can be the header, with its column of phrases, the likeliest first."""
    first_row = [row for row in candidates if row.line == candidates[0].line]
    for name in _FIRST_ROW_HEADERS:
        for row in candidates if name in _HEADERS else first_row:
            names = [_clean(cell).casefold() for cell in row.cells]
            if name in names:
                yield row, names.index(name)


def _cells_without_header(path: Path, first: HeaderCandidate) -> list[str]:
    cells = []
    for line, row in [(first.line, first.cells), *first.rows_below()]:
        filled = [cell for cell in map(_clean, row) if cell]
        if len(filled) > 1 and _is_phrase(filled[0]):
            raise InputError(
                f"{path}, {first.unit} {line}: {len(filled)} cells, and no header says which is "
                f"the phrase. Put the header {_HEADERS[0]!r} above the phrases."
            )
        cells += filled[:1]
    log.warning(
        "%s: has no header such as %r, so its first row, %r, is a concept too.",
        path,
        _HEADERS[0],
        cells[0],
    )
    return cells
