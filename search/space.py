"""A search space: a union of blocks, each a product of choices."""

import dataclasses
import hashlib
import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.models.config import Config
from privtune.models.registry import families
from privtune.search.keys import keys_of
from privtune.search.yaml_text import fold, located

MAX_CONFIGURATIONS = 100_000

Block = dict[str, list[Any]]
"""The choices for `model` and for each key that the block names."""


@dataclass(frozen=True)
class Space:
    blocks: Sequence[Block]
    source: str

    @cached_property
    def configs(self) -> dict[str, Config]:
        """Every distinct configuration by its `config_id`, in the order written."""
        configs = (config for block in self.blocks for config in self._expand(block))
        return {config_id(config): config for config in configs}

    @cached_property
    def keys(self) -> list[str]:
        """The keys that the space names, `model` first."""
        return list(dict.fromkeys(key for block in self.blocks for key in block))

    @cached_property
    def choices(self) -> dict[str, list[Any]]:
        """The values that each of `keys` takes, defaults included."""
        points = [config.values() for config in self.configs.values()]
        return {k: list(dict.fromkeys(p[k] for p in points if k in p)) for k in self.keys}

    @cached_property
    def varying(self) -> list[str]:
        """The keys that tell configurations of one model apart."""
        seen = {(c.model, k, v) for c in self.configs.values() for k, v in c.values().items()}
        places = sorted((model, key) for model, key, _ in seen)
        repeated = {a[1] for a, b in itertools.pairwise(places) if a == b}
        return [key for key in self.keys if key in repeated]

    def name_of(self, config: Config) -> str:
        """Return a name for people, such as `mlp depth=3 width=16`."""
        values = config.values()
        shown = (f"{key}={values[key]}".lower() for key in self.varying if key in values)
        return " ".join([config.model, *shown])

    def written(self) -> Any:
        """Return the space as a spec writes it."""
        blocks = [{k: v[0] if len(v) == 1 else v for k, v in b.items()} for b in self.blocks]
        return blocks[0] if len(blocks) == 1 else blocks

    def _expand(self, block: Block) -> Iterator[Config]:
        for model in block["model"]:
            family = families()[model]
            own = {key: choices for key, choices in block.items() if key in keys_of(family)}
            for values in itertools.product(*own.values()):
                try:
                    yield family.of(**dict(zip(own, values, strict=True)))
                except ValueError as error:
                    raise InputError(f"{self.source}: {error}.") from None


def config_id(config: Config) -> str:
    """Return a hash of the values that are not defaults. A key added later leaves it the same."""
    values = config.values()
    for key in dataclasses.fields(config):
        if values[key.name] == key.default:
            del values[key.name]
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def parse_space(written: object, overrides: Mapping[str, Any], source: str) -> Space:
    """Check a spec's `space`. An override goes to every block with a model that has its key."""
    raw: list[Any] = written if isinstance(written, list) else [written]
    if not raw or not all(isinstance(block, Mapping) for block in raw):
        raise InputError(f"{source}: space must be keys with their values, or a list of such.")
    overrides = {fold(key): value for key, value in overrides.items()}
    blocks = [_block(block, overrides, source) for block in raw]

    known = {"model"}.union(*(keys_of(families()[m]) for block in blocks for m in block["model"]))
    for key in overrides.keys() - known:
        raise InputError(f"--set {key}: no model in the space has this key. {suggest(key, known)}")
    points = sum(math.prod(map(len, block.values())) for block in blocks)
    if points > MAX_CONFIGURATIONS:
        raise InputError(
            f"{source}: the grid has {points:,} points, and the limit is {MAX_CONFIGURATIONS:,}."
        )
    return Space(blocks, source)


def _block(written: Mapping[Any, Any], overrides: Mapping[str, Any], source: str) -> Block:
    given = {fold(key): (located(key, source), value) for key, value in written.items()}
    changed = {key: (f"--set {key}", value) for key, value in overrides.items()}

    where, models = changed.get("model") or given.get("model", (source, "mlp"))
    names = list(dict.fromkeys(str(m).strip().casefold() for m in _choices("model", models, where)))
    for name in names:
        if name not in families():
            raise InputError(f"{where}: unknown model {name!r}. {suggest(name, families())}")
    known = [keys_of(families()[name]) for name in names]

    block: Block = {"model": names}
    for key, (where, value) in (given | changed).items():
        if takers := [keys[key] for keys in known if key in keys]:
            checked = (t.check(v, where) for v in _choices(key, value, where) for t in takers)
            block[key] = list(dict.fromkeys(checked))
        elif key != "model" and key in given:
            raise InputError(
                f"{given[key][0]}: {' and '.join(names)} has no key {key!r}. "
                + suggest(key, set().union(["model"], *known))
            )
    return block


def _choices(key: str, value: object, where: str) -> list[Any]:
    if isinstance(value, Mapping):
        raise InputError(f"{where}: a grid needs a value or a list of values for {key}.")
    choices = list(value) if isinstance(value, list | tuple | range) else [value]
    if not choices:
        raise InputError(f"{where}: the list for {key} is empty.")
    return choices
