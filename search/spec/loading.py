"""A search spec: reading it, checking it, and writing it out resolved."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import yaml

from privtune.core.errors import InputError, suggest
from privtune.core.files import MIB, read_text
from privtune.core.yaml_text import fold, located, parse
from privtune.models.config import Config, Run
from privtune.models.training.measures import MEASURES
from privtune.search.spec.keys import Key
from privtune.search.spec.objectives import PARAMETERS
from privtune.search.spec.paper import table_names
from privtune.search.spec.space import MAX_CONFIGURATIONS, Space, parse_space

FIRST_SEED = 789
MAX_RUNS = 1_000_000
MAX_BYTES = 1 * MIB

_FIELDS = (
    *("name", "sampler", "trials", "time", "round_size", "sampler_seed", "racing"),
    *("seeds", "folds", "repeats", "objective", "table", "space"),
)
_SEED_COUNT = Key("seeds", int, {"ge": 1, "le": 10_000})
_SEED = Key("a seed", int, {"ge": 0, "lt": 2**32})
_SETTINGS: list[tuple[Key, Any]] = [
    (Key("sampler", Literal["grid", "random", "tpe"]), "grid"),
    (Key("trials", int | None, {"ge": 1, "le": MAX_CONFIGURATIONS}), None),
    (Key("round_size", int | None, {"ge": 1, "le": 10_000}), None),
    (Key("sampler_seed", int, _SEED.limits), 0),
    (Key("racing", bool), False),
    (Key("folds", int, {"ge": 1, "le": 100}), 1),
    (Key("repeats", int, {"ge": 1, "le": 1000}), 1),
]
_OBJECTIVES = [f"val_{measure}" for measure in MEASURES]
_UNITS = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}


@dataclass(frozen=True)
class Spec:
    name: str
    sampler: str
    trials: int | None
    time: float | None
    """Seconds of training, over all calls."""
    round_size: int | None
    sampler_seed: int
    racing: bool
    seeds: Sequence[int]
    folds: int
    repeats: int
    """How many times the first seed is trained."""
    objectives: Sequence[str]
    table: str | None
    """The paper's table that the report lays out."""
    space: Space

    @property
    def objective(self) -> str:
        """The one that ranks."""
        return self.objectives[0]

    @property
    def runs_per_config(self) -> int:
        return (len(self.seeds) + self.repeats - 1) * self.folds

    def runs(self, config: Config, seeds: int | None = None) -> list[Run]:
        """Return a configuration's runs, or those of its first `seeds` seeds."""
        draws = [(seed, 0) for seed in self.seeds[:seeds]]
        if len(draws) == len(self.seeds):
            draws += [(self.seeds[0], repeat) for repeat in range(1, self.repeats)]
        return [Run(config, seed, fold, n) for seed, n in draws for fold in range(self.folds)]

    def to_yaml(self) -> str:
        written = vars(self) | {
            "time": self.time and f"{self.time:.12g}s",
            "sampler_seed": self.sampler_seed or None,
            "seeds": list(self.seeds),
            "objective": list(self.objectives) if self.objectives[1:] else self.objective,
            "space": self.space.written(),
        }
        written = {name: written[name] for name in _FIELDS if written[name] is not None}
        return yaml.dump(written, Dumper=_Dumper, sort_keys=False, allow_unicode=True)


def load_spec(
    spec: str | Path | Mapping[str, Any],
    seeds: int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    **flags: object,
) -> Spec:
    """Read a spec file, or take its content, and apply `--seeds`, `--set` and other `flags`."""
    folders = [Path()]
    if isinstance(spec, Mapping):
        source, name, written = "the spec", "search", spec
    else:
        source, name = str(spec), Path(spec).stem
        written = parse(read_text(Path(spec), MAX_BYTES), source)
        folders = [Path(spec).parent, Path(spec).parent / "code", Path()]
    if not isinstance(written, Mapping):
        raise InputError(f"{source}: a spec is YAML with the keys {', '.join(_FIELDS)}.")
    for key in written:
        if fold(key) not in _FIELDS:
            raise InputError(
                f"{located(key, source)}: unknown key {str(key)!r}. {suggest(fold(key), _FIELDS)}"
            )
    given = {fold(key): (value, source) for key, value in written.items()}
    flags["seeds"] = seeds
    given |= {key: (value, f"--{key}") for key, value in flags.items() if value is not None}
    if "space" not in given:
        raise InputError(f"{source}: the key 'space' is missing.")

    def field(key: str, default: object) -> tuple[Any, str]:
        return given.get(key, (default, source))

    settings = {key.name: key.check(*field(key.name, default)) for key, default in _SETTINGS}
    sampled = settings["sampler"] != "grid"
    loaded = Spec(
        name=_name(*field("name", name)),
        time=_seconds(*field("time", None)),
        seeds=_seeds(*field("seeds", 5)),
        table=_table(*field("table", None)),
        objectives=_objectives(*field("objective", _OBJECTIVES[0])),
        space=parse_space(given["space"][0], overrides or {}, source, sampled, folders),
        **settings,
    )
    if sampled and not (loaded.trials or loaded.time):
        raise InputError(f"{source}: {loaded.sampler} needs a budget: `trials: 50` or `time: 10m`.")
    if loaded.trials and not sampled:
        raise InputError(f"{given['trials'][1]}: a grid takes no trials. Use `sampler: random`.")
    configs = len(loaded.space.configs)  # this checks them, too
    if (runs := (loaded.trials or 1 if sampled else configs) * loaded.runs_per_config) > MAX_RUNS:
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


def _seconds(value: object, source: str) -> float | None:
    if value is None:
        return None
    text = str(value).strip().casefold()
    if typed := re.fullmatch(r"(\d{1,9}(?:\.\d+)?) ?([a-z]*)", text):
        unit = next((size for word, size in _UNITS.items() if word.startswith(typed[2])), 0)
        if seconds := float(typed[1]) * unit:
            return seconds
    raise InputError(
        f"{located(value, source)}: time cannot be {text[:60]!r}. Write it as 90s, 10m or 1.5h."
    )


def _objectives(value: object, source: str) -> list[str]:
    given = value if isinstance(value, list | tuple) else [value]
    names = list(dict.fromkeys(_objective(one, source) for one in given))
    if not set(names) - {PARAMETERS}:
        raise InputError(f"{located(value, source)}: one objective must be a val_ measure.")
    return sorted(names, key=PARAMETERS.__eq__)


def _objective(value: object, source: str) -> str:
    objective, where = fold(value), located(value, source)
    if objective.startswith("test_"):
        raise InputError(
            f"{where}: the objective must be a val_ measure: no choice reads the test."
        )
    if objective not in (known := [*_OBJECTIVES, PARAMETERS]):
        raise InputError(f"{where}: unknown objective {objective!r}. {suggest(objective, known)}")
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
