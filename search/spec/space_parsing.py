"""Reading the spec's key `space`, with the overrides of `--set` applied."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import fold, located
from privtune.models.catalog import family_of
from privtune.models.config import Config
from privtune.search.spec.keys import Given, keys_of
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
        families = _parse_families(models, code_folders)
        block = _parse_block(families, from_spec, from_flags, sampled)
        _check_required_keys(block, families, models.source)
        blocks.append(block)
        all_families |= families

    known_keys = _key_names(all_families)
    for key in from_flags:
        if key not in known_keys:
            hint = suggest(key, known_keys)
            raise InputError(f"--set {key}: no model in the space has this key. {hint}")
    if not sampled:
        _check_grid_size(blocks, source)
    return Space(blocks, all_families, source, sampled)


def _parse_families(models: Given, code_folders: Sequence[Path]) -> _Families:
    names = [str(name).strip() for name in _parse_choices("model", models)]
    try:
        families = [family_of(name, code_folders) for name in names]
    except ValueError as error:
        raise InputError(f"{models.source}: {error}") from None
    return {family.model: family for family in families}


def _parse_block(
    families: _Families, from_spec: dict[str, Given], from_flags: dict[str, Given], sampled: bool
) -> Block:
    keys_by_family = [keys_of(family) for family in families.values()]
    block: Block = {"model": list(families)}
    for name, given in (from_spec | from_flags).items():
        # Each family that has the key declares its own type and limits for it.
        keys = [family_keys[name] for family_keys in keys_by_family if name in family_keys]
        if not keys:
            # An override that no family here has may be meant for another block.
            if name != "model" and name in from_spec:
                raise InputError(
                    f"{from_spec[name].source}: {' and '.join(families)} has no key {name!r}. "
                    f"{suggest(name, _key_names(families))}"
                )
        elif sampled and isinstance(given.value, Mapping):
            block[name] = parse_range(given.value, keys, given.source)
        else:
            choices = _parse_choices(name, given)
            checked = [key.check(choice, given.source) for choice in choices for key in keys]
            block[name] = list(dict.fromkeys(checked))
    return block


def _parse_choices(name: str, given: Given) -> list[Any]:
    """Return a list as it is, and a single value as a list of one."""
    value, source = given
    if isinstance(value, Mapping):
        hint = "" if name == "model" else " A range needs `sampler: tpe` or `random`."
        raise InputError(f"{source}: a grid needs a value or a list of values for {name}.{hint}")

    choices = list(value) if isinstance(value, list | tuple | range) else [value]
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
