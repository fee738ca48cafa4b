"""A search space: a union of blocks, each a product of choices."""

import dataclasses
import hashlib
import itertools
import json
import math
import random
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import fold, located
from privtune.models.catalog import family_of
from privtune.models.config import Config
from privtune.models.families.custom import Custom
from privtune.models.user_code import Code
from privtune.search.spec.keys import keys_of
from privtune.search.spec.ranges import Range, parse_range

MAX_CONFIGURATIONS = 100_000
_PROBES = 200

Block = dict[str, list[Any] | Range]
"""The choices for `model` and for each key that the block names. A range lists its two ends."""


@dataclass(frozen=True)
class Space:
    blocks: Sequence[Block]
    families: Mapping[str, type[Config]]
    source: str
    sampled: bool
    """Whether a sampler draws from it. If not, it is a grid."""

    @cached_property
    def configs(self) -> dict[str, Config]:
        """Every configuration of a grid by its `config_id`, in the order written.

        Of a sampled space, enough of its corners to show what it needs and what varies in it.
        """
        configs = (config for block in self.blocks for config in self.points(block))
        return {config_id(config): config for config in configs}

    @property
    def code(self) -> Code:
        """The source of the user's own models."""
        own = (family for family in self.families.values() if issubclass(family, Custom))
        return tuple(sorted({file for family in own for file in family.code}))

    def config(self, values: Mapping[str, Any]) -> Config:
        """Return the configuration with a `model` and some keys, or raise `ValueError`."""
        family = self.families[values["model"]]
        return family.of(**{key: value for key, value in values.items() if key != "model"})

    def own(self, block: Block, model: str) -> Block:
        """Return the part of a block that one of its models takes."""
        return {key: block[key] for key in block if key in keys_of(self.families[model])}

    def points(self, block: Block) -> Iterator[Config]:
        """Yield a block's part of `configs`."""
        for model in map(str, block["model"]):
            own = {key: list(choices) for key, choices in self.own(block, model).items()}
            for values in self._combinations(list(own.values())):
                try:
                    yield self.config({"model": model, **dict(zip(own, values, strict=True))})
                except ValueError as error:
                    raise InputError(f"{self.source}: {error}.") from None

    @cached_property
    def keys(self) -> list[str]:
        """The keys that the space names, `model` first."""
        return list(dict.fromkeys(key for block in self.blocks for key in block))

    @cached_property
    def varying(self) -> list[str]:
        """The keys that tell configurations of one model apart."""
        keys = {key for _, key in self._varying_by_model}
        return [key for key in self.keys if key in keys]

    @cached_property
    def _varying_by_model(self) -> set[tuple[str, str]]:
        seen = {(c.model, k, v) for c in self.configs.values() for k, v in c.values().items()}
        places = Counter((model, key) for model, key, _ in seen)
        return {place for place, values in places.items() if values > 1}

    def name_of(self, config: Config) -> str:
        """Return a name for people, such as `mlp depth=3 width=16`."""
        keys = (key for key in self.varying if (config.model, key) in self._varying_by_model)
        own = ((key, getattr(config, key)) for key in keys)
        shown = (f"{key}={v if isinstance(v, str) else str(v).lower()}" for key, v in own)
        return " ".join([config.model, *shown])

    def written(self) -> Any:
        """Return the space as a spec writes it."""
        blocks = [{key: _written(choices) for key, choices in b.items()} for b in self.blocks]
        return blocks[0] if len(blocks) == 1 else blocks

    def _combinations(self, lists: list[list[Any]]) -> Iterator[Sequence[Any]]:
        if not self.sampled or math.prod(map(len, lists)) <= _PROBES:
            yield from itertools.product(*lists)
            return
        yield [choices[-1] for choices in lists]
        draw = random.Random(0).choice
        yield from (list(map(draw, lists)) for _ in range(_PROBES))


def config_id(config: Config) -> str:
    """Return a hash of the values that are not defaults. A key added later leaves it the same."""
    values = config.values()
    for key in dataclasses.fields(config):
        if values[key.name] == key.default:
            del values[key.name]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def parse_space(
    written: object,
    overrides: Mapping[str, Any],
    source: str,
    sampled: bool,
    folders: Sequence[Path],
) -> Space:
    """Check a spec's `space`. An override goes to every block with a model that has its key.

    Args:
        folders: where to look for a user's own models.
    """
    raw: list[Any] = written if isinstance(written, list) else [written]
    if not raw or not all(isinstance(block, Mapping) for block in raw):
        raise InputError(f"{source}: space must be keys with their values, or a list of such.")
    changed = {fold(key): (f"--set {fold(key)}", value) for key, value in overrides.items()}
    blocks, families = [], dict[str, type[Config]]()
    for block in raw:
        given = {fold(key): (located(key, source), value) for key, value in block.items()}
        own = _families(*(changed.get("model") or given.get("model", (source, "mlp"))), folders)
        blocks.append(_block(own, given, changed, sampled))
        families |= own

    known = {"model"}.union(*map(keys_of, families.values()))
    for key in changed.keys() - known:
        raise InputError(f"--set {key}: no model in the space has this key. {suggest(key, known)}")
    points = sum(math.prod(len(list(choices)) for choices in block.values()) for block in blocks)
    if points > MAX_CONFIGURATIONS and not sampled:
        raise InputError(
            f"{source}: the grid has {points:,} points, and the limit is {MAX_CONFIGURATIONS:,}."
        )
    return Space(blocks, families, source, sampled)


def _families(where: str, models: object, folders: Sequence[Path]) -> dict[str, type[Config]]:
    names = [str(name).strip() for name in _choices("model", models, where)]
    try:
        return {family.model: family for family in (family_of(name, folders) for name in names)}
    except ValueError as error:
        raise InputError(f"{where}: {error}") from None


def _block(
    families: Mapping[str, type[Config]],
    given: Mapping[str, tuple[str, Any]],
    changed: Mapping[str, tuple[str, Any]],
    sampled: bool,
) -> Block:
    known = [keys_of(family) for family in families.values()]
    block: Block = {"model": list(families)}
    for key, (where, value) in {**given, **changed}.items():
        takers = [keys[key] for keys in known if key in keys]
        if takers and sampled and isinstance(value, Mapping):
            block[key] = parse_range(value, takers, where)
        elif takers:
            checked = (t.check(v, where) for v in _choices(key, value, where) for t in takers)
            block[key] = list(dict.fromkeys(checked))
        elif key != "model" and key in given:
            raise InputError(
                f"{given[key][0]}: {' and '.join(families)} has no key {key!r}. "
                + suggest(key, set().union(["model"], *known))
            )
    for name, family in families.items():
        for field in dataclasses.fields(family):
            if field.default is dataclasses.MISSING and field.name not in block:
                where = (changed.get("model") or given["model"])[0]
                raise InputError(f"{where}: {name} needs a value for {field.name}.")
    return block


def _choices(key: str, value: object, where: str) -> list[Any]:
    if isinstance(value, Mapping):
        hint = " A range needs `sampler: tpe` or `random`." * (key != "model")
        raise InputError(f"{where}: a grid needs a value or a list of values for {key}.{hint}")
    choices = list(value) if isinstance(value, list | tuple | range) else [value]
    if not choices:
        raise InputError(f"{where}: the list for {key} is empty.")
    return choices


def _written(choices: list[Any] | Range) -> Any:
    if isinstance(choices, Range):
        return {name: value for name, value in vars(choices).items() if value is not None}
    return choices[0] if len(choices) == 1 else choices
