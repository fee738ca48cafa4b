"""Tables of measures, sources and families, which installed packages can add to."""

import importlib.metadata
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import TypeVar

from privtune.core.errors import PrivtuneError

_Entry = TypeVar("_Entry")


class Registry(Mapping[str, _Entry]):
    """Entries by name: privtune's own in their order, and then those of other packages by name.

    Another package adds one with an entry point in the group `privtune.KIND`. Every process then
    finds it, be it a worker, the MLflow logger or a later `predict`.

    Args:
        name_of: gives the name that an entry has for itself, which its entry point must have too.
    """

    def __init__(self, kind: str, name_of: Callable[[_Entry], str] | None = None) -> None:
        self._name_of = name_of
        self._group = f"privtune.{kind}"
        self._own: dict[str, _Entry] = {}

    def register(self, name: str, entry: _Entry) -> _Entry:
        """Add one of privtune's own entries, and return it."""
        self._own[name] = entry
        return entry

    def is_own(self, name: str) -> bool:
        return name in self._own

    def __getitem__(self, name: str) -> _Entry:
        return self._own[name] if name in self._own else self._installed[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self._own, *self._installed])

    def __len__(self) -> int:
        return len(self._own) + len(self._installed)

    @cached_property
    def _installed(self) -> dict[str, _Entry]:
        entries = {}
        points = importlib.metadata.entry_points(group=self._group)
        for point in sorted(points, key=lambda point: point.name):
            subject = f"The entry point {point.name} = {point.value} of {self._group}"
            if point.name in self._own or point.name in entries:
                raise PrivtuneError(f"{subject} has a name that is taken. Rename it.")
            try:
                entry = entries[point.name] = point.load()
                own_name = self._name_of(entry) if self._name_of else point.name
            except (ImportError, AttributeError) as error:
                raise PrivtuneError(f"{subject} cannot be loaded: {error}.") from error
            if own_name != point.name:
                raise PrivtuneError(f"{subject} calls itself {own_name}. Give both one name.")
        return entries
