"""Environment variables for the length of a block."""

import math
import os
from collections.abc import Iterator
from contextlib import contextmanager

from privtune.core.errors import InputError


@contextmanager
def environment(**variables: str) -> Iterator[None]:
    """Set `variables`, and put back what was there before, so that a notebook is left as it was."""
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def seconds_from_environment(name: str, default: float) -> float:
    """Return the number of seconds in a variable, or `default` if it is not set."""
    text = os.environ.get(name, "").strip()
    try:
        seconds = float(text or default)
    except ValueError:
        seconds = math.nan
    if not seconds >= 0:
        raise InputError(f"{name}={text}: it should be a number of seconds, such as {default:g}.")
    return seconds
