"""Cells that give each name a confidence, as `dog:0.9;beach:0.8` and `{"dog": 0.9}` do."""

import ast
import json
import re
import unicodedata
import warnings
from collections.abc import Mapping

Scored = tuple[str, str]
"""A name, and its confidence as it is written."""

_NUMBER = r"(?:\d{1,20}(?:[.,]\d{1,20})?|\.\d{1,20})(?:[eE][-+]?\d{1,3})?%?"
_SCORE = re.compile(rf"[:=(] ?({_NUMBER})\)?(?:[\s,;|]+|$)")
_NUMPY_SCALAR = re.compile(r"np\.(?:float\d\d|str_)(?=\()")
_NAME_KEYS = ("entity", "name", "label", "tag", "class", "description")
_SCORE_KEYS = ("confidence", "score", "conf", "probability", "prob", "value")


def holds_scores(cells: Mapping[str, int]) -> bool:
    """Return whether most rows have such cells. `cells` counts the rows of each text.

    Names such as `class:1` and `16:9` look alike, so some cell must have a fraction or two pairs.
    """
    scored_rows = 0
    is_clear = False
    for cell, uses in cells.items():
        try:
            pairs = split_scored(cell)
        except ValueError:
            continue
        # An empty list fits either reading, and most images can have one.
        scored_rows += uses
        is_clear = is_clear or len(pairs) > 1 or any(not score.isdecimal() for _, score in pairs)
    return is_clear and 2 * scored_rows > sum(cells.values())


def split_scored(cell: str) -> list[Scored]:
    """Return the pairs in a cell.

    Raises:
        ValueError: the cell is something else.
    """
    if cell[0] + cell[-1] in ("[]", "{}", "()"):
        try:
            content = _parse(_NUMPY_SCALAR.sub("", cell))
        except ValueError:
            cell = cell[1:-1]
        else:
            return _pairs_in(content)

    *parts, rest = _SCORE.split(unicodedata.normalize("NFKC", cell))
    names = [name.strip().strip('"') for name in parts[::2]]
    if rest or not all(names):
        raise ValueError("other cells give each name a confidence, as in dog:0.9")
    return list(zip(names, parts[1::2], strict=True))


def _parse(text: str) -> object:
    """Read a literal of JSON or Python. Nothing in it is run."""
    try:
        try:
            return json.loads(text)
        except ValueError:
            with warnings.catch_warnings(action="ignore"):
                return ast.literal_eval(text)
    except (SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError("it is no literal") from None


def _pairs_in(content: object) -> list[Scored]:
    if isinstance(content, dict):
        content = list(content.items())
    if not isinstance(content, list | tuple | set):
        raise ValueError("it is no list")

    pairs = []
    for item in content:
        if isinstance(item, dict):
            fields = {str(key).casefold(): value for key, value in item.items()}
            item = [
                next((fields[key] for key in keys if key in fields), None)
                for keys in (_NAME_KEYS, _SCORE_KEYS)
            ]
        match item:
            case [str(name), int(score) | float(score)]:
                # An escape can name half a character, which could not be stored.
                pairs.append((name.encode(errors="replace").decode(), str(score)))
            case str(text) if text and text[0] not in "[{(":
                pairs += split_scored(text.encode(errors="replace").decode())
            case _:
                raise ValueError("an item is not a name with a confidence")
    return pairs
