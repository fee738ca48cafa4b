"""Noticing that every run of a search is going to fail in the same way."""

import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from privtune.models.config import Config
from privtune.results.store.records import Record

MIN_FAILURES = 10

Choice = tuple[str, Any]
"""A key with one of its values."""


class FailureWatch:
    """Tells a fault of the whole search from a fault of some of its values.

    The first packs of a search are alike, so ten equal failures may only mean that the highest
    learning rate diverges. A search is hopeless once the failures also include every family, every
    value of a key that takes words, and the lowest and highest value of a key that takes numbers.

    Args:
        configs: those that the search is about to train.
        models: the families of its whole space.
        has_results: whether an earlier call has trained a run to its end.
    """

    def __init__(self, configs: Iterable[Config], models: Iterable[str], has_results: bool) -> None:
        self._configs = configs
        self._untried: set[Choice] = {("model", model) for model in models}
        self._is_ruled_out = has_results
        self._kind_of_error: str | None = None
        self.failures = 0

    def add(self, record: Record) -> None:
        """Take a run that has ended."""
        if self._is_ruled_out:
            return

        # Errors count as the same if only their numbers differ, such as a shape or an epoch.
        kind = re.sub(r"\d+", "", record.error or "")
        if record.status != "failed" or self._kind_of_error not in (None, kind):
            self._is_ruled_out = True
            return

        if self.failures == 0:
            self._kind_of_error = kind
            self._untried |= _telling_choices(self._configs)
        self.failures += 1
        self._untried -= record.config.items()

    @property
    def is_suspicious(self) -> bool:
        """Whether there have been failures, all alike, and nothing else."""
        return self.failures > 0 and not self._is_ruled_out

    @property
    def is_hopeless(self) -> bool:
        return self.is_suspicious and self.failures >= MIN_FAILURES and not self._untried

    def would_tell(self, config: Config) -> bool:
        """Say whether a configuration has a value that no failure has had, so it may succeed."""
        return not self._untried.isdisjoint(config.values().items())


def _telling_choices(configs: Iterable[Config]) -> set[Choice]:
    values_of = defaultdict(set)
    for config in set(configs):
        for key, value in config.values().items():
            values_of[key].add(value)

    choices: set[Choice] = set()
    for key, values in values_of.items():
        numbers = {value for value in values if type(value) in (int, float)}
        extremes = {min(numbers), max(numbers)} if numbers else set()
        choices |= {(key, value) for value in (values - numbers) | extremes}
    return choices
