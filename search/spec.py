"""A search spec: reading it, checking it, and writing it out resolved."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from privtune.core.errors import InputError, suggest
from privtune.core.files import MIB, read_text
from privtune.models.measures import MEASURES
from privtune.search.keys import Key
from privtune.search.paper import table_names
from privtune.search.space import Space, parse_space
from privtune.search.yaml_text import fold, located, parse

FIRST_SEED = 789
MAX_RUNS = 1_000_000
MAX_BYTES = 1 * MIB

_FIELDS = ("name", "sampler", "seeds", "repeats", "objective", "table", "space")
_SAMPLER = Key("sampler", Literal["grid"])
_SEED_COUNT = Key("seeds", int, {"ge": 1, "le": 10_000})
_SEED = Key("a seed", int, {"ge": 0, "lt": 2**32})
_REPEATS = Key("repeats", int, {"ge": 1, "le": 1000})
_OBJECTIVES = [f"val_{measure}" for measure in MEASURES]


@dataclass(frozen=True)
class Spec:
    name: str
    sampler: str
    seeds: Sequence[int]
    repeats: int
    """How many times the first seed is trained."""
    objective: str
    table: str | None
    """The paper's table that the report lays out."""
    space: Space

    @property
    def draws(self) -> list[tuple[int, int]]:
        """The seed and the repeat of each run of a configuration."""
        return [(seed, 0) for seed in self.seeds] + [
            (self.seeds[0], n) for n in range(1, self.repeats)
        ]

    def to_yaml(self) -> str:
        written = vars(self) | {"seeds": list(self.seeds), "space": self.space.written()}
        if self.table is None:
            del written["table"]
        return yaml.dump(written, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def load_spec(
    spec: str | Path | Mapping[str, Any],
    seeds: int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
) -> Spec:
    """Read a spec file, or take its content, and apply `--seeds` and `--set`."""
    if isinstance(spec, Mapping):
        source, name, written = "the spec", "search", spec
    else:
        source, name = str(spec), Path(spec).stem
        written = parse(read_text(Path(spec), MAX_BYTES), source)
    if not isinstance(written, Mapping):
        raise InputError(f"{source}: a spec is YAML with the keys {', '.join(_FIELDS)}.")
    for key in written:
        if fold(key) not in _FIELDS:
            raise InputError(
                f"{located(key, source)}: unknown key {str(key)!r}. {suggest(fold(key), _FIELDS)}"
            )
    given = {fold(key): value for key, value in written.items()}
    if "space" not in given:
        raise InputError(f"{source}: the key 'space' is missing.")

    loaded = Spec(
        name=_name(given.get("name", name), source),
        sampler=_SAMPLER.check(given.get("sampler", "grid"), source),
        seeds=_seeds(given.get("seeds", 5), source) if seeds is None else _seeds(seeds, "--seeds"),
        repeats=_REPEATS.check(given.get("repeats", 1), source),
        table=_table(given.get("table"), source),
        objective=_objective(given.get("objective", _OBJECTIVES[0]), source),
        space=parse_space(given["space"], overrides or {}, source),
    )
    if (runs := len(loaded.space.configs) * len(loaded.draws)) > MAX_RUNS:
        raise InputError(f"{source}: that makes {runs:,} runs, and the limit is {MAX_RUNS:,}.")
    return loaded


def parse_overrides(settings: Iterable[str]) -> dict[str, Any]:
    """Turn the texts after `--set` into keys and values."""
    overrides = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if not key.strip() or not value.strip():
            raise InputError(f"--set {setting}: write it as KEY=VALUE.")
        if fold(key) in overrides:
            raise InputError(f"--set {key}: given twice. For several values write {key}=[1,2].")
        overrides[fold(key)] = parse(value, f"--set {key}")
    return overrides


def _name(value: object, source: str) -> str:
    name = str(value).strip()
    if not isinstance(value, str | int) or not 0 < len(name) <= 100 or not name.isprintable():
        raise InputError(f"{located(value, source)}: name must be one line of 1 to 100 characters.")
    return name


def _seeds(value: object, source: str) -> list[int]:
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        return list(range(FIRST_SEED, FIRST_SEED + _SEED_COUNT.check(value, source)))
    seeds = [_SEED.check(seed, source) for seed in value]
    _SEED_COUNT.check(len(seeds), source)
    if len(set(seeds)) < len(seeds):
        raise InputError(f"{source}: a seed is listed twice.")
    return seeds


def _objective(value: object, source: str) -> str:
    objective, where = fold(value), located(value, source)
    if objective.startswith("test_"):
        raise InputError(
            f"{where}: the objective must be a val_ measure: no choice reads the test."
        )
    if objective not in _OBJECTIVES:
        raise InputError(
            f"{where}: unknown objective {objective!r}. {suggest(objective, _OBJECTIVES)}"
        )
    return objective


def _table(value: object, source: str) -> str | None:
    name = None if value is None else fold(value).replace("_", "-")
    if name is not None and name not in table_names():
        raise InputError(
            f"{located(value, source)}: unknown table {name!r}. {suggest(name, table_names())}"
        )
    return name


class _Dumper(yaml.SafeDumper):
    """Writes lists of scalars on one line, and everything else as blocks."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        flat = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=flat)


_Dumper.add_representer(list, _Dumper.represent_list)
