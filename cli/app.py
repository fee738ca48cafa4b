"""The `privtune` command. Each command imports what it needs when it runs, so help is instant."""

import atexit
import gc
import logging
import sys

import typer

from privtune.cli import data, extract, jobs, search, winner
from privtune.core.errors import InputError, PrivtuneError

app = typer.Typer(
    help="Hyperparameter search, with error bars, for image privacy models.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.add_typer(data.app, name="data")
for command in (
    *(extract.extract, search.run, search.reproduce, search.report),
    *(winner.predict, winner.explain, search.ui, jobs.doctor),
):
    app.command()(command)
app.command(context_settings={"ignore_unknown_options": True})(jobs.submit)
app.add_typer(jobs.app, name="jobs")


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        from privtune.cli.terminal import complain

        complain("Warning: " * (record.levelno >= logging.WARNING) + record.getMessage())


def main() -> None:
    """Exit with 0 when done, 2 on bad input and 1 on anything else."""
    log = logging.getLogger("privtune")
    log.setLevel(logging.INFO)
    log.addHandler(_Notices())
    log.propagate = False
    sys.stdout.reconfigure(errors="replace")  # type: ignore[union-attr]
    # Imports make millions of lasting objects, which the collector would walk again and again.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    try:
        app()
    except SystemExit as stop:
        sys.exit(1 if stop.code == 130 else stop.code)  # Typer's status for Ctrl-C
    except (PrivtuneError, OSError) as error:
        from privtune.cli.terminal import complain

        complain(f"Error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)
