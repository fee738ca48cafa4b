"""Refusing an option that takes one value and is given several."""

import copy
from typing import Any

import typer
from typer.core import TyperCommand, TyperOption

from privtune.core.errors import InputError


class _CommandWithoutConflicts(TyperCommand):
    """Typer by itself keeps the last value of a repeated option, and drops the others unseen."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        all_values = self._all_values(ctx, args)
        for option in self.params:
            if isinstance(option, TyperOption) and not option.multiple:
                _refuse_conflict(option, all_values.get(option.name, []))
        return super().parse_args(ctx, args)

    def _all_values(self, ctx: Any, args: list[str]) -> dict[Any, Any]:
        """Parse `args` as if every option took a list."""
        collecting = copy.copy(self)
        collecting.params = [copy.copy(parameter) for parameter in self.params]
        for parameter in collecting.params:
            parameter.multiple = True
        values, _, _ = collecting.make_parser(ctx).parse_args(args=list(args))
        return values


def _refuse_conflict(option: TyperOption, values: list[Any]) -> None:
    distinct = dict.fromkeys(values)
    if len(distinct) < 2:
        return

    name = option.opts[0]
    if option.secondary_opts:
        raise InputError(f"{name} and {option.secondary_opts[0]} are both given. Keep one.")
    given = " and as ".join(map(repr, distinct))
    raise InputError(f"{name} takes one value, and is given as {given}. Keep one.")


def refuse_conflicting_options(*apps: typer.Typer) -> None:
    """Make every command that the `apps` have so far refuse two values for one option."""
    for app in apps:
        for command in app.registered_commands:
            command.cls = _CommandWithoutConflicts
