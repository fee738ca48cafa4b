"""Reading the spec's key `space`, with the overrides of `--set` applied."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import nn

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import fold, located
from privtune.models.catalog import family_of
from privtune.models.config import Config
from privtune.models.families.custom import Custom
from privtune.models.networks.adapters import GRAPH_FORWARD
from privtune.models.own.arguments import parameters_of
from privtune.search.spec.idle_keys import narrow_overrides
from privtune.search.spec.keys import FamilyKey, Given, keys_of
from privtune.search.spec.python_values import to_plain
from privtune.search.spec.ranges import parse_range
from privtune.search.spec.space import MAX_CONFIGURATIONS, Block, Space

_DEFAULT_MODEL = "mlp"

_Families = dict[str, type[Config]]


def parse_space(
    written: object,
    overrides: Mapping[str, Any],
    source: str,
    sampled: bool,
    code_folders: Sequence[Path],
) -> Space:
    """Check a block or a list of blocks.

    Args:
        overrides: each goes to every block with a model that has its key.
        sampled: whether a sampler draws from the space, so that it may have ranges.
        code_folders: where to look for a user's own models.
    """
    written = to_plain(written, source)
    overrides = to_plain(overrides, "overrides")
    written_blocks: list[Any] = written if isinstance(written, list) else [written]
    if not written_blocks or not all(isinstance(block, Mapping) for block in written_blocks):
        raise InputError(f"{source}: space must be keys with their values, or a list of such.")
    from_flags = {fold(key): Given(value, f"--set {fold(key)}") for key, value in overrides.items()}

    blocks = []
    all_families: _Families = {}
    for written_block in written_blocks:
        from_spec = {
            fold(key): Given(value, located(key, source)) for key, value in written_block.items()
        }
        models = (from_spec | from_flags).get("model", Given(_DEFAULT_MODEL, source))
        families: _Families = {}
        for family in _parse_families(models, code_folders):
            families[family.model] = family
            if all_families.setdefault(family.model, family) is not family:
                raise InputError(
                    f"{models.source}: two classes are called {family.__name__}. Rename one."
                )
        block = _parse_block(families, from_spec, from_flags, sampled)
        _check_required_keys(block, families, models.source)
        blocks.append(block)

    known_keys = _key_names(all_families)
    for key in from_flags:
        if key not in known_keys:
            hint = _hint_for_unknown_key(key, all_families)
            raise InputError(f"--set {key}: no model in the space has this key. {hint}")
    if not sampled:
        _check_grid_size(blocks, source)
    space = Space(blocks, all_families, source, sampled)
    return dataclasses.replace(space, blocks=narrow_overrides(space, from_flags))


def _parse_families(models: Given, code_folders: Sequence[Path]) -> list[type[Config]]:
    families = []
    for model in _parse_choices("model", models):
        if isinstance(model, nn.Module):
            raise InputError(
                f"{models.source}: model is an instance, and each run builds its own. Write the "
                f"class without brackets, as {type(model).__name__}, and its arguments as keys."
            )
        if callable(model) and not isinstance(model, type):
            raise InputError(
                f"{models.source}: model is a {type(model).__name__}. Write a subclass of "
                "torch.nn.Module, and its arguments as keys."
            )
        try:
            name = model if isinstance(model, type) else str(model).strip()
            families.append(family_of(name, code_folders))
        except ValueError as error:
            raise InputError(f"{models.source}: {error}") from None
    return list(dict.fromkeys(families))


def _parse_block(
    families: _Families, from_spec: dict[str, Given], from_flags: dict[str, Given], sampled: bool
) -> Block:
    block: Block = {"model": list(families)}
    for name, given in (from_spec | from_flags).items():
        # Each family that has the key declares its own type and limits for it.
        keys = [keys_of(family)[name] for family in families.values() if name in keys_of(family)]
        if not keys:
            # An override that no family here has may be meant for another block.
            if name != "model" and name in from_spec:
                raise InputError(
                    f"{from_spec[name].source}: {' and '.join(families)} has no key {name!r}. "
                    f"{_hint_for_unknown_key(name, families)}"
                )
            continue

        if sampled and isinstance(given.value, Mapping):
            block[name] = parse_range(given.value, keys, given.source)
        else:
            block[name] = _check_choices(keys, given)
    return block


def _check_choices(keys: Sequence[FamilyKey], given: Given) -> list[Any]:
    """Return a key's choices as configurations hold them, each once."""
    name = keys[0].name
    if given.value == [] and keys[0].takes_lists:
        raise InputError(f"{given.source}: {name} has no choice. For an empty list, write [[]].")
    choices = _parse_choices(name, given)

    readings = [
        [key.check(choice, given.source) for choice in key.choices_in(choices, given.source)]
        for key in keys
    ]
    if any(reading != readings[0] for reading in readings):
        raise InputError(
            f"{given.source}: {name} has another type in each of the block's models. Write the "
            "space as a list of blocks, one for each model."
        )
    return list(dict.fromkeys(readings[0]))


def _hint_for_unknown_key(key: str, families: _Families) -> str:
    for family in families.values():
        if not issubclass(family, Custom):
            continue
        if key in (parameter.name.lower() for parameter in parameters_of(family.net)):
            return (
                "A spec cannot write that argument of its constructor. Give it a type and a "
                "default of int, float, bool, str, None or a list of such, and a name that "
                "privtune does not use."
            )
        if key == "activation":
            return (
                "Add the argument `activation: type[nn.Module] = nn.ReLU` to its constructor, and "
                "build its layers with `activation()`."
            )
        if key == "prior":
            return f"Only a graph network has a prior. Write one with {GRAPH_FORWARD}."
    return suggest(key, _key_names(families))


def _parse_choices(name: str, given: Given) -> list[Any]:
    """Return a list as it is, and a single value as a list of one."""
    value, source = given
    if isinstance(value, Mapping):
        hint = "" if name == "model" else " A range needs a sampler, such as `sampler: tpe`."
        raise InputError(f"{source}: a grid needs a value or a list of values for {name}.{hint}")

    choices = value if isinstance(value, list) else [value]
    if not choices:
        raise InputError(f"{source}: the list for {name} is empty.")
    return choices


def _check_required_keys(block: Block, families: _Families, source: str) -> None:
    for model, family in families.items():
        for field in dataclasses.fields(family):
            if field.default is dataclasses.MISSING and field.name not in block:
                raise InputError(f"{source}: {model} needs a value for {field.name}.")


def _check_grid_size(blocks: Sequence[Block], source: str) -> None:
    # The points are counted without being listed, because a short spec can describe billions.
    points = 0
    for block in blocks:
        points += math.prod(len(list(choices)) for choices in block.values())
    if points > MAX_CONFIGURATIONS:
        raise InputError(
            f"{source}: the grid has {points:,} points, and the limit is {MAX_CONFIGURATIONS:,}."
        )


def _key_names(families: _Families) -> set[str]:
    names = {"model"}
    for family in families.values():
        names.update(keys_of(family))
    return names
