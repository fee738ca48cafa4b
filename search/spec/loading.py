"""Reading a spec from a file or a mapping, with the command's flags applied, and checking it."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.core.files import MIB, read_text
from privtune.core.yaml_text import fold, located, parse
from privtune.dataset.target import Target
from privtune.results.report.paper import table_names
from privtune.results.store.folder import MANIFEST, SearchFolder
from privtune.results.store.upgrade import with_current_inputs
from privtune.search.spec.ablation import ablation_of
from privtune.search.spec.definition import MAX_RUNS, SPEC_KEYS, Spec
from privtune.search.spec.idle_keys import refuse_idle_keys
from privtune.search.spec.keys import Given, Key
from privtune.search.spec.measures import parse_measures
from privtune.search.spec.objectives import DEFAULT_OBJECTIVE, parse_objectives
from privtune.search.spec.python_values import to_plain
from privtune.search.spec.sampling import check_sampler, parse_sampler, parse_starts
from privtune.search.spec.space import MAX_CONFIGURATIONS
from privtune.search.spec.space_parsing import parse_space

FIRST_SEED = 789
MAX_BYTES = 1 * MIB

_DEFAULTS: dict[str, Any] = {
    "sampler": "grid",
    "trials": None,
    "time": None,
    "round_size": None,
    "sampler_seed": 0,
    "ablate": None,
    "racing": False,
    "seeds": 5,
    "folds": 1,
    "repeats": 1,
    "measures": None,
    "objective": DEFAULT_OBJECTIVE,
    "table": None,
    "start_with": [],
}
_SEED_COUNT = Key("seeds", int, {"ge": 1, "le": 10_000})
_SEED = Key("a seed", int, {"ge": 0, "lt": 2**32})
_SCALAR_KEYS = (
    Key("trials", int | None, {"ge": 1, "le": MAX_CONFIGURATIONS}),
    Key("round_size", int | None, {"ge": 1, "le": 10_000}),
    Key("sampler_seed", int, _SEED.limits),
    Key("racing", bool),
    Key("folds", int, {"ge": 1, "le": 100}),
    Key("repeats", int, {"ge": 1, "le": 1000}),
)
"""The keys of a spec that a type and limits describe fully."""
_SECONDS_IN = {"seconds": 1, "secs": 1, "minutes": 60, "mins": 60, "hours": 3600, "hrs": 3600}


def load_spec(
    spec: str | Path | Mapping[str, Any],
    seeds: int | Iterable[int] | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    stored: bool = False,
    **flags: object,
) -> Spec:
    """Read and check a spec.

    Args:
        spec: a YAML file, or its content.
        seeds: a count or a list, in place of the spec's.
        overrides: values for keys of the space, as `--set` gives them.
        stored: whether a search folder has run this spec. A key may then vary with no effect.
        flags: values in place of the spec's other keys, such as `trials`. None leaves a key alone.

    Raises:
        InputError: with the file and line, or the flag, that is at fault.
    """
    if isinstance(spec, Mapping):
        source = "the spec"
        default_name = "search"
        written = spec
        code_folders = [Path()]
    else:
        file = Path(spec)
        source = str(spec)
        default_name = file.stem
        written = parse(read_text(file, MAX_BYTES), source)
        if file == SearchFolder(file.parent).spec_file and (file.parent / MANIFEST).is_file():
            written = with_current_inputs(written)
        # The spec.yaml of a search folder has the user's own models beside it, in `code`.
        code_folders = [file.parent, file.parent / "code", Path()]
    _check_keys(written, source)

    values = {"name": default_name, **_DEFAULTS}
    values |= {fold(key): value for key, value in to_plain(written, source, depth=0).items()}
    given = {key: Given(value, source) for key, value in values.items()}
    for key, value in (flags | {"seeds": seeds}).items():
        if value is not None:
            given[key] = Given(to_plain(value, f"--{key}"), f"--{key}")
    if "space" not in given:
        raise InputError(f"{source}: the key 'space' is missing.")

    is_objective_auto = fold(given["objective"].value) == "auto"
    if is_objective_auto:
        given["objective"] = Given(f"val_{Target.ranking_measure}", source)

    scalars = {key.name: key.check(*given[key.name]) for key in _SCALAR_KEYS}
    scalars["sampler"], own_sampler = parse_sampler(*given["sampler"], stored)
    sampled = scalars["sampler"] != "grid"
    is_ablation = given["ablate"].value not in (None, "", [], ())
    if is_ablation:
        _check_method_of_ablation(scalars, located(given["ablate"].value, source))

    space = parse_space(given["space"].value, overrides or {}, source, sampled, code_folders)
    if not stored:
        refuse_idle_keys(space, {fold(key) for key in overrides or {}})
    if is_ablation:
        space = ablation_of(space, given["ablate"], scalars["trials"], scalars["sampler_seed"])
    functions = parse_measures(*given["measures"], code_folders, space.keys)
    loaded = Spec(
        name=_parse_name(*given["name"]),
        time=_parse_seconds(*given["time"]),
        seeds=_parse_seeds(*given["seeds"]),
        table=_parse_table(*given["table"]),
        objectives=parse_objectives(*given["objective"], [one.name for one in functions]),
        functions=functions,
        space=space,
        start_with=parse_starts(*given["start_with"]),
        own_sampler=own_sampler,
        **scalars,
        is_objective_auto=is_objective_auto,
    )

    if sampled and not (loaded.trials or loaded.time):
        raise InputError(f"{source}: {loaded.sampler} needs a budget: `trials: 50` or `time: 10m`.")
    if loaded.trials and not sampled:
        raise InputError(
            f"{given['trials'].source}: a grid takes no trials. Use `sampler: random`."
        )
    check_sampler(loaded, source)
    _check_run_count(loaded, source)
    return loaded


def parse_overrides(settings: Iterable[str]) -> dict[str, Any]:
    """Turn the texts after `--set`, such as `width=[8,16]`, into keys and values."""
    overrides: dict[str, Any] = {}
    for setting in settings:
        key, _, value = setting.partition("=")
        if not key.strip() or not value.strip():
            raise InputError(f"--set {setting}: write it as KEY=VALUE.")
        parsed = parse(value, f"--set {key}")
        if overrides.setdefault(fold(key), parsed) != parsed:
            raise InputError(
                f"--set {key}: given twice, with different values. Keep one, or list them all in "
                f'one, as in --set "{key}=[A,B]".'
            )
    return overrides


def _check_keys(written: object, source: str) -> None:
    if not isinstance(written, Mapping):
        raise InputError(f"{source}: a spec is YAML with the keys {', '.join(SPEC_KEYS)}.")
    for key in written:
        if fold(key) not in SPEC_KEYS:
            hint = suggest(fold(key), SPEC_KEYS)
            raise InputError(f"{located(key, source)}: unknown key {str(key)!r}. {hint}")


def _check_method_of_ablation(scalars: Mapping[str, Any], where: str) -> None:
    if scalars["sampler"] != "random":
        raise InputError(
            f"{where}: ablate draws its settings at random, and the sampler is "
            f"{scalars['sampler']}. Write `sampler: random`."
        )
    if not scalars["trials"]:
        raise InputError(f"{where}: ablate needs the number of settings to draw: `trials: 20`.")
    if scalars["racing"]:
        raise InputError(
            f"{where}: ablate trains every value to the end on every setting, so it cannot race. "
            "Leave racing out."
        )


def _check_run_count(spec: Spec, source: str) -> None:
    # A sampled space is listed too, because building its configurations is what checks them.
    configurations = len(spec.space.configs)
    if spec.space.sampled:
        configurations = spec.trials or 1

    runs = configurations * spec.runs_per_config
    if runs > MAX_RUNS:
        raise InputError(f"{source}: that makes {runs:,} runs, and the limit is {MAX_RUNS:,}.")


def _parse_name(value: object, source: str) -> str:
    name = str(value).strip()
    if not isinstance(value, str | int) or not 0 < len(name) <= 100 or not name.isprintable():
        raise InputError(f"{located(value, source)}: name must be one line of 1 to 100 characters.")
    return name


def _parse_seeds(value: object, source: str) -> list[int]:
    """Return the seeds that a count or a list stands for."""
    if isinstance(value, str | Mapping) or not isinstance(value, Iterable):
        count = _SEED_COUNT.check(value, source)
        return list(range(FIRST_SEED, FIRST_SEED + count))

    seeds = [_SEED.check(seed, source) for seed in value]
    _SEED_COUNT.check(len(seeds), source)
    if len(set(seeds)) < len(seeds):
        raise InputError(f"{source}: a seed is listed twice.")
    return seeds


def _parse_seconds(value: object, source: str) -> float | None:
    """Read a duration. Its unit may be cut short, as in `10m`, and a bare number is seconds."""
    if value is None:
        return None

    text = str(value).strip().casefold()
    match = re.fullmatch(r"(?P<number>\d{1,9}(?:\.\d+)?) ?(?P<unit>[a-z]*)", text)
    if match and float(match["number"]) > 0:
        for unit, seconds in _SECONDS_IN.items():
            if unit.startswith(match["unit"]):
                return float(match["number"]) * seconds
    raise InputError(
        f"{located(value, source)}: time cannot be {text[:60]!r}. Write it as 90s, 10m or 1.5h."
    )


def _parse_table(value: object, source: str) -> str | None:
    if value is None:
        return None

    name = fold(value).replace("_", "-")
    if name not in table_names():
        hint = suggest(name, table_names())
        raise InputError(f"{located(value, source)}: unknown table {name!r}. {hint}")
    return name
