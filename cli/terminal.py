"""Printing in which users' text stays text: no markup is read and no control character is sent."""

import re

from rich import box
from rich.console import Console
from rich.table import Column, Table

stdout = Console(markup=False, highlight=False, emoji=False)
stderr = Console(markup=False, highlight=False, emoji=False, stderr=True)

_CONTROL_CHARACTER = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
"""Any of them but the newline."""


def escape(text: str) -> str:
    r"""Return `text` with its control characters spelled out, such as `\x1b`."""
    return _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def print_stdout(text: str = "") -> None:
    stdout.print(escape(text), soft_wrap=True)


def print_stderr(text: str) -> None:
    stderr.print(escape(text), soft_wrap=True)


def table(name_header: str, *number_headers: str) -> Table:
    """Return an empty table with a column of names, then columns of numbers."""
    names = Column(name_header, overflow="fold")
    numbers = [Column(escape(header), justify="right", max_width=14) for header in number_headers]
    return Table(names, *numbers, box=box.SIMPLE_HEAD)
