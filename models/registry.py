"""The families by name. Each file in `families/` registers its own."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import TypeVar

import privtune.models.families
from privtune.core.errors import suggest
from privtune.models.config import Config
from privtune.models.custom import custom_family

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


def family_of(name: str, folders: Iterable[Path] = ()) -> type[Config]:
    """Return a registered family, or a user's `module:Class` from one of `folders`.

    Raises:
        ValueError: with a sentence that says why there is none.
    """
    if ":" in name:
        try:
            return custom_family(name, folders)
        except ValueError as error:
            raise ValueError(f"model {name}: {error}.") from None
    if (name := name.casefold()) not in families():
        raise ValueError(f"unknown model {name!r}. {suggest(name, families())}")
    return families()[name]
