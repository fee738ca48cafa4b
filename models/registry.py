"""The table of model families. Each file in `families/` registers its own."""

from collections.abc import Callable
from typing import TypeVar

from privtune.models.config import Config

_C = TypeVar("_C", bound=type[Config])
REGISTERED: dict[str, type[Config]] = {}


def register(name: str) -> Callable[[_C], _C]:
    """Make a `Config` subclass the family that a spec calls `model: name`."""

    def decorate(family: _C) -> _C:
        family.model = name
        REGISTERED[name] = family
        return family

    return decorate
