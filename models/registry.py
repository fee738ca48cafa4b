"""The families by name. Each file in `families/` registers its own."""

import importlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import cache
from typing import TypeVar

import privtune.models.families
from privtune.models.config import Config

_C = TypeVar("_C", bound=type[Config])
_families: dict[str, type[Config]] = {}


def register(name: str) -> Callable[[_C], _C]:
    """Make a `Config` subclass the family that a spec calls `model: name`."""

    def decorate(family: _C) -> _C:
        family.model = name
        _families[name] = family
        return family

    return decorate


@cache
def families() -> Mapping[str, type[Config]]:
    package = privtune.models.families
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return _families
