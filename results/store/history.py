"""What a search folder remembers of the specs that it was given. The fields are stored."""

import dataclasses
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from privtune.results.store.records import Record


@dataclass(frozen=True)
class Stage:
    """One space with one sampler and one `sampler_seed`.

    A stage has its own seeds, sampler rounds and time, which it finds again when the user comes
    back to it. Another objective, or racing, stays in the stage, because it judges the same
    configurations.
    """

    key: str
    """A hash of the space, the sampler and its seed."""
    seeds: list[int]
    repeats: int
    trials: int | None
    listed: int | None
    """How many configurations the space lists, or None if a sampler draws them."""
    adopted: list[str] = field(default_factory=list)
    """The configurations of other stages to which a sampled stage gives their missing runs."""
    requests: list[str] = field(default_factory=list)
    """A hash of each combination of seeds, budget, objectives and racing that was asked for."""
    pruned: dict[str, list[str]] = field(default_factory=dict)
    """The pruned runs that its races have counted as done, by their objectives."""


@dataclass(frozen=True)
class Scope:
    """How the current spec sees the runs of the earlier ones. It holds every run that comes later.

    With it, the tables, the report and MLflow follow the spec without running a user's code.
    """

    outside: list[str] = field(default_factory=list)
    """The configurations that the space does not hold."""
    other_seeds: list[str] = field(default_factory=list)
    """The runs whose configuration it holds, but whose seed or repeat the spec does not ask for."""
    outdated: dict[str, float] = field(default_factory=dict)
    """The runs that have to be trained again, each with the `finished_at` of its old record."""
    names: dict[str, str] = field(default_factory=dict)
    """The name of each configuration whose records have another."""
    added_keys: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each configuration, the keys of the space that are younger than its records."""
    guests: list[str] = field(default_factory=list)
    """The configurations in a sampled space that were tried after its stage had been left.

    They are ranked and the sampler learns from them. They get no more runs until more is asked of
    the stage, so that going back to a spec trains nothing."""

    def is_outside(self, record: Record) -> bool:
        return record.config_id in self._outside_ids or record.id in self._outside_ids

    def is_outdated(self, record: Record) -> bool:
        return self.outdated.get(record.id) == record.finished_at

    def holds(self, record: Record) -> bool:
        """Say whether a run counts for the current spec."""
        return not (self.is_outside(record) or self.is_outdated(record))

    def restate(self, record: Record) -> Record:
        """Return a record with the name and the keys that the current space gives it."""
        id_ = record.config_id
        if id_ not in self.names and id_ not in self.added_keys:
            return record
        config = record.config | self.added_keys.get(id_, {})
        return dataclasses.replace(record, name=self.names.get(id_, record.name), config=config)

    @cached_property
    def _outside_ids(self) -> set[str]:
        return {*self.outside, *self.other_seeds}


@dataclass(frozen=True)
class History:
    """The stages that a search has been through. It has none until a spec has been entered."""

    stages: list[Stage] = field(default_factory=list)
    current: int = 0
    """The current stage's place in `stages`."""
    changed_at: float = 0
    """When the stage, the objectives or the racing last changed, in seconds since the epoch."""
    scope: Scope = field(default_factory=Scope)

    @property
    def stage(self) -> Stage | None:
        return self.stages[self.current] if self.stages else None
