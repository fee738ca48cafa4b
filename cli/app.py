"""The `privtune` command. Each command imports what it needs when it runs, so help is instant."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from privtune.cli import data, extract, jobs, search, winner
from privtune.cli.repeats import refuse_conflicting_options
from privtune.core.errors import InputError, PrivtuneError
from privtune.core.public import command_line

_TYPER_STATUS_FOR_CTRL_C = 130

app = typer.Typer(
    help="Hyperparameter search, with error bars, for image privacy models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(data.app, name="data")
app.command()(extract.extract)
app.command()(search.run)
app.command()(search.reproduce)
app.command()(search.report)
app.command()(winner.predict)
app.command()(winner.explain)
app.command()(winner.evaluate)
app.command()(winner.compare)
app.command()(winner.export)
app.command()(search.ui)
app.command()(jobs.doctor)
# `submit` passes the options that it does not know to the command that it submits.
app.command(context_settings={"ignore_unknown_options": True})(jobs.submit)
app.add_typer(jobs.app, name="jobs")
refuse_conflicting_options(app, data.app, jobs.app)


def _print_version(is_asked_for: bool) -> None:
    if is_asked_for:
        import importlib.metadata

        print(f"privtune {importlib.metadata.version('privtune')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    context: typer.Context,
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, help="Show the version and exit."),
    ] = False,
) -> None:
    context.with_resource(command_line())


class _TerminalHandler(logging.Handler):
    """Prints the library's log messages as plain lines on standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        from privtune.cli.terminal import print_stderr

        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        print_stderr(prefix + record.getMessage())


def main() -> None:
    """Exit with 0 when done, 2 on bad input and 1 on anything else."""
    log = logging.getLogger("privtune")
    log.setLevel(logging.INFO)
    log.addHandler(_TerminalHandler())
    log.propagate = False

    # A terminal that lacks a character such as ± must not end the command.
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]

    # Imports make millions of lasting objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)

    try:
        app()
    except SystemExit as stop:
        sys.exit(1 if stop.code == _TYPER_STATUS_FOR_CTRL_C else stop.code)
    except (PrivtuneError, OSError) as error:
        from privtune.cli.terminal import print_stderr

        print_stderr(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
