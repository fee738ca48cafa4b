"""The keys of a stored run or model, as today's code reads them.

In formats 1 and 2, an argument of a user's module could have the name of a training key, such as
`momentum`. The key was then the module's, and training took the default. Here such an argument has
a key of its own, such as `module_momentum`.
"""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from privtune.models.catalog import family_of
from privtune.models.config import Config
from privtune.models.families.custom import MODULE_KEYS, stored_family


def upgrade_keys(values: Mapping[str, Any], chosen: Mapping[str, Any]) -> dict[str, Any]:
    """Return a stored network's keys, with the value that training took for each training key.

    Args:
        chosen: the record's field of that name. In format 2 it notes where the two differed.
    """
    upgraded = dict(values)
    is_format_1 = not MODULE_KEYS.keys() <= values.keys()  # it had no training keys
    for name, module_key in MODULE_KEYS.items():
        if is_format_1 or f"training_{name}" in chosen:
            upgraded[name] = getattr(Config, name)
            if name in values:
                upgraded.setdefault(module_key, values[name])
    return upgraded


def restore_config(values: Mapping[str, Any], code_folders: Iterable[Path]) -> Config:
    """Return the configuration of a record or a card, whether or not its keys are upgraded.

    Raises:
        TypeError, ValueError: the family is unknown, or does not take these keys.
    """
    keys = dict(values)
    model = keys.pop("model")
    if ":" not in model:
        built_in = family_of(model)
        return built_in.of(**{**built_in.first_defaults, **keys})

    family = stored_family(model, code_folders)
    for name, module_key in MODULE_KEYS.items():
        if module_key in family.arguments and module_key not in keys and name in keys:
            keys[module_key] = keys.pop(name)
    return family.of(**keys)
