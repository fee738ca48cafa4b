"""Printing in which users' text stays text."""

import re

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def literal(text: str) -> str:
    """Return `text` with its control characters spelled out, so that none reaches a terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", lambda match: ascii(match[0])[1:-1], text)


def say(text: str = "") -> None:
    out.print(literal(text), soft_wrap=True)


def complain(text: str) -> None:
    err.print(literal(text), soft_wrap=True)
