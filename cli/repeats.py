"""A warning for an option that is given twice and takes only one value."""

import logging
from collections import Counter
from typing import Any

import typer
from typer.core import TyperCommand

log = logging.getLogger("privtune")


class _WarningOfRepeats(TyperCommand):
    """The last value still counts, because scripts append options to override earlier ones."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        _, _, given = self.make_parser(ctx).parse_args(args=list(args))
        for option, times in Counter(given).items():
            is_one_way_flag = getattr(option, "is_flag", False) and not option.secondary_opts
            if times > 1 and not option.multiple and not is_one_way_flag:
                name = "/".join([*option.opts, *option.secondary_opts])
                log.warning("%s is given %d times, and only the last counts.", name, times)
        return super().parse_args(ctx, args)


def warn_of_repeated_options(*apps: typer.Typer) -> None:
    """Make every command that the `apps` have so far give that warning."""
    for app in apps:
        for command in app.registered_commands:
            command.cls = _WarningOfRepeats
