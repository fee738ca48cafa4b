"""The table of model families. Each file in `families/` registers its own."""

from collections.abc import Callable
from typing import TypeVar

from privtune.core.registry import Registry
from privtune.models.config import Config

_C = TypeVar("_C", bound=type[Config])
FAMILIES = Registry[type[Config]]("families", name_of=lambda family: family.model)
"""A family of another package sets `model` itself, and is an entry point of that name."""


def register(name: str) -> Callable[[_C], _C]:
    """Make one of privtune's `Config` subclasses the family that a spec calls `model: name`."""

    def decorate(family: _C) -> _C:
        family.model = name
        FAMILIES.register(name, family)
        return family

    return decorate
