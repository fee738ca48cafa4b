"""The ways to write a list into one cell of a table, and splitting such a cell."""

# Full-width punctuation is meant wherever it stands here.
# ruff: noqa: RUF001

import ast
import json
import re
import warnings
from dataclasses import dataclass
from functools import cached_property

from privtune.core.errors import InputError, suggest

_QUOTED = r"""[ub]?(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_PHRASE = r'["“„]([^"“”„]*)["”“]'
_QUOTED_LIST = re.compile(r"""[\[({\s]+(?:[\])}]+$|(?:[ub]|np\.str_\()?['"].*['"])""", re.S)
"""How a list starts that a program has written. No other reading of such a cell makes sense."""
_LIST_ITEM = re.compile(
    rf"""[\s,]*(?:np\.str_\(({_QUOTED})\)|({_QUOTED})|([^\s,:'"\[{{][^,]*))[\s,]*""", re.S
)
_CLOSING_BRACKETS = {"[": "]", "(": ")", "{": "}"}
_MISSING_IN_A_LIST = {"None", "null", "nan", "NaN", "<NA>"}


@dataclass(frozen=True)
class Separator:
    """A way to write several items into a cell."""

    name: str
    """What the user calls it in an option."""
    description: str
    """What a message says of each cell."""
    marks: str = ""
    """The characters between the items, as they stand in a character class of a pattern."""

    def split(self, cell: str) -> list[str]:
        """Return the items of a cell. Quotation marks hold an item together.

        A list in Python's or JSON's spelling is read as such, whatever the separator is.

        Raises:
            ValueError: the cell starts like such a list and is not a flat, whole one.
        """
        if is_quoted_list(cell) or (self is BRACKETS and cell[:1] in _CLOSING_BRACKETS):
            return _split_bracketed(cell)
        if not self.marks:
            return [cell]
        items = (quoted or bare for quoted, bare in self._item.findall(cell))
        return [item.strip() for item in items if item.strip()]

    def divides(self, cell: str) -> bool:
        """Return whether the separator stands in a cell, outside any quoted phrase."""
        return bool(self._mark.search(cell) and self._mark.search(re.sub(_PHRASE, "_", cell)))

    @cached_property
    def _mark(self) -> re.Pattern[str]:
        return re.compile(f"[{self.marks}]")

    @cached_property
    def _item(self) -> re.Pattern[str]:
        return re.compile(f" *{_PHRASE} *(?=[{self.marks}]|$)|([^{self.marks}]+)")


NONE = Separator("none", "is kept whole")
BRACKETS = Separator("brackets", "is read as a list in brackets")
SPACE = Separator("space", "is split at spaces", r"\s")
HASHTAG = Separator("hashtag", "is split into hashtags", r"\s#＃")
COMMA = Separator("comma", "is split at commas", ",，、､،")
PUNCTUATION = (
    Separator("newline", "is split at line breaks", r"\r\n"),
    Separator("tab", "is split at tabs", r"\t"),
    Separator("bar", "is split at bars", "|｜"),
    Separator("semicolon", "is split at semicolons", ";；؛"),
    COMMA,
)
"""On a tie the earlier one wins, since it is less likely to be part of an item."""
_BY_NAME = {each.name: each for each in (*PUNCTUATION, SPACE, HASHTAG, BRACKETS, NONE)}


def named_separator(name: str, option: str) -> Separator:
    """Return the separator that a name or a single character stands for in `option`."""
    if len(name) == 1:
        usual = (each for each in _BY_NAME.values() if each.marks and each.divides(name))
        return next(usual, Separator(name, f"is split at {name!r}", re.escape(name)))
    if name.casefold() not in _BY_NAME:
        raise InputError(
            f"{option} {name!r}: neither one character nor a separator's name. "
            f"{suggest(name, _BY_NAME)}"
        )
    return _BY_NAME[name.casefold()]


def is_bracketed(cell: str) -> bool:
    return cell[-1] == _CLOSING_BRACKETS.get(cell[0])


def is_quoted_list(cell: str) -> bool:
    # A cell such as `("a" b) c` only starts with a bracket, but a cut-off list starts with `[`.
    return cell == "set()" or bool(
        _QUOTED_LIST.match(cell) and (is_bracketed(cell) or cell.startswith(("['", '["')))
    )


def _split_bracketed(cell: str) -> list[str]:
    """Read a list as Python, JSON, NumPy (which writes no commas) or PostgreSQL spells it."""
    if cell == "set()":
        return []
    if not is_bracketed(cell):
        raise ValueError("the list does not end")

    content = cell[1:-1].strip()
    quoted, bare = [], []
    position = 0
    while position < len(content):
        item = _LIST_ITEM.match(content, position)
        if item is None:
            raise ValueError("it is not a flat list of words")
        position = item.end()
        if item[3]:
            bare.append(item[3].strip())
        else:
            quoted.append(_unquote(item[1] or item[2]))

    if any(word == "..." or word.startswith(("... '", '... "', "...\n")) for word in bare):
        raise ValueError("the list was shortened with '...' when it was written")
    # Where the words have quotation marks, a bare None is a missing value and no word.
    return quoted if _MISSING_IN_A_LIST.issuperset(bare) else quoted + bare


def _unquote(literal: str) -> str:
    if "\\" not in literal:
        return literal.lstrip("ub")[1:-1]
    try:
        text = json.loads(literal)
    except ValueError:
        try:
            with warnings.catch_warnings(action="ignore"):
                text = ast.literal_eval(literal)
        except SyntaxError:
            raise ValueError("it has a faulty escape") from None
    # An escape can name half a character, which could not be stored.
    data = text if isinstance(text, bytes) else text.encode(errors="replace")
    return data.decode(errors="replace")
