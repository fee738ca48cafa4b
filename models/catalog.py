"""Finding a model family by the name that a spec gives it."""

import importlib
import pkgutil
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

import privtune.models.families
from privtune.core.errors import suggest
from privtune.models.config import Config
from privtune.models.families.custom import custom_family, family_of_class
from privtune.models.registry import FAMILIES


@cache
def families() -> Mapping[str, type[Config]]:
    """Return privtune's families and those of installed packages, by name."""
    package = privtune.models.families
    for module in pkgutil.iter_modules(package.__path__):
        importlib.import_module(f"{package.__name__}.{module.name}")
    return FAMILIES


def family_of(name: str | type, folders: Iterable[Path] = ()) -> type[Config]:
    """Return a registered family, a user's `module:Class` from one of `folders`, or their class.

    Raises:
        ValueError: with a sentence that says why there is none.
    """
    if isinstance(name, type):
        try:
            return family_of_class(name)
        except ValueError as error:
            raise ValueError(f"model {name.__name__}: {error}.") from None
    if ":" in name:
        try:
            return custom_family(name, folders)
        except ValueError as error:
            raise ValueError(f"model {name}: {error}.") from None

    name = name.casefold()
    if name not in families():
        raise ValueError(f"unknown model {name!r}. {suggest(name, families())}")
    return families()[name]
