"""A checked search spec, and the resolved YAML that a search folder keeps of it."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import yaml
from pydantic import Json

from privtune.dataset.measures import recall_at_precision
from privtune.dataset.target import Target
from privtune.models.config import Config, Run
from privtune.models.own.measures import OwnMeasure
from privtune.search.spec.ablation import AblationSpace
from privtune.search.spec.space import Space

if TYPE_CHECKING:
    from optuna.samplers import BaseSampler

MAX_RUNS = 1_000_000

SPEC_KEYS = (
    "name",
    "sampler",
    "trials",
    "time",
    "round_size",
    "sampler_seed",
    "ablate",
    "racing",
    "seeds",
    "folds",
    "repeats",
    "measures",
    "objective",
    "table",
    "space",
    "start_with",
)
"""The top-level keys of a spec file, in the order in which they are written."""


@dataclass(frozen=True)
class Start:
    """A configuration to try first, with the name of the earlier search in which it did well."""

    search: str
    config: Json[dict[str, Any]]
    """A spec has it as JSON text, which keeps the type of each value."""


@dataclass(frozen=True)
class Spec:
    """What a search is asked to do. docs/spec.md describes each key."""

    name: str
    sampler: str
    trials: int | None
    time: float | None
    """The budget in seconds of training, over all the calls on one search folder."""
    round_size: int | None
    sampler_seed: int
    racing: bool
    seeds: Sequence[int]
    folds: int
    repeats: int
    """How many times the first seed is trained."""
    objectives: Sequence[str]
    table: str | None
    """The name of the paper's table that the report lays out."""
    space: Space
    functions: Sequence[OwnMeasure] = ()
    """The user's own measures."""
    start_with: Sequence[Start] = ()
    own_sampler: "BaseSampler | None" = None
    """An Optuna sampler from Python. `sampler` then has the name of its class."""
    is_objective_auto: bool = False
    """Whether `objectives` is provisional, until `for_target` has the dataset's target."""

    @property
    def measures(self) -> list[str]:
        """The measures that its runs get beyond those of every search."""
        monitors = [block.get("monitor") for block in self.space.blocks]
        named = [
            *self.objectives,
            *(name for one in monitors if isinstance(one, list) for name in one),
        ]
        bare = dict.fromkeys(name.removeprefix("val_") for name in named)
        return [*filter(recall_at_precision, bare), *(one.name for one in self.functions)]

    @property
    def objective(self) -> str:
        """The first objective, which ranks the configurations."""
        return self.objectives[0]

    @property
    def ablate(self) -> list[str]:
        """The keys whose values are compared on each drawn setting of the others."""
        return list(self.space.ablated) if isinstance(self.space, AblationSpace) else []

    @property
    def runs_per_config(self) -> int:
        return (len(self.seeds) + self.repeats - 1) * self.folds

    def for_target(self, target: Target) -> "Spec":
        """Settle `objective: auto`."""
        if not self.is_objective_auto:
            return self
        return replace(self, objectives=[f"val_{target.ranking_measure}"], is_objective_auto=False)

    def runs(self, config: Config, seeds: int | None = None) -> list[Run]:
        """Return a configuration's runs, or only those of its first `seeds` seeds.

        The repeats of the first seed are included only once all the seeds are.
        """
        seeds_and_repeats = [(seed, 0) for seed in self.seeds[:seeds]]
        if len(seeds_and_repeats) == len(self.seeds):
            seeds_and_repeats += [(self.seeds[0], repeat) for repeat in range(1, self.repeats)]
        return [
            Run(config, seed, fold, repeat)
            for seed, repeat in seeds_and_repeats
            for fold in range(self.folds)
        ]

    def to_yaml(self) -> str:
        """Return the text of a spec file that describes the same search."""
        values = vars(self) | {
            "time": f"{self.time:.12g}s" if self.time else None,
            "sampler_seed": self.sampler_seed or None,
            "ablate": self.ablate or None,
            "seeds": list(self.seeds),
            "objective": list(self.objectives) if len(self.objectives) > 1 else self.objective,
            "measures": {one.name: one.reference for one in self.functions} or None,
            "space": self.space.to_plain(),
            "start_with": [
                {"search": start.search, "config": json.dumps(start.config)}
                for start in self.start_with
            ]
            or None,
        }
        if self.is_objective_auto:
            values["objective"] = "auto"
        written = {key: values[key] for key in SPEC_KEYS if values[key] is not None}
        return yaml.dump(written, Dumper=_SpecDumper, sort_keys=False, allow_unicode=True)


class _SpecDumper(yaml.SafeDumper):
    """Writes lists of scalars on one line, and everything else as blocks."""

    def ignore_aliases(self, data: object) -> bool:
        return True

    def represent_list(self, data: Any) -> yaml.SequenceNode:
        on_one_line = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=on_one_line)


_SpecDumper.add_representer(list, _SpecDumper.represent_list)
