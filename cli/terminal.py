"""Printing in which users' text stays text."""

import re

from rich import box
from rich.console import Console
from rich.table import Column, Table

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def literal(text: str) -> str:
    """Return `text` with its control characters spelled out, so that none reaches a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    out.print(literal(text), soft_wrap=True)


def complain(text: str) -> None:
    err.print(literal(text), soft_wrap=True)


def table(first: str, *others: str) -> Table:
    """Return an empty table with a column of names, then columns of figures."""
    columns = (Column(literal(name), justify="right", max_width=14) for name in others)
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
