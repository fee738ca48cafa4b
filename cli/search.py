"""`privtune run`, `reproduce`, `report` and `ui`."""

from pathlib import Path
from typing import Annotated, Any

import typer

_DATA = typer.Option("--data", metavar="DATA", help="A dataset folder, demo, privacyalert or ipd.")
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The search folder.  [default: runs/NAME]")
]
Seeds = Annotated[int | None, typer.Option(metavar="N", help="How many seeds, from 789 up.")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Set a key of the space to a YAML value."),
]
Trials = Annotated[
    int | None, typer.Option(metavar="N", help="How many configurations a sampler tries.")
]
Time = Annotated[
    str | None, typer.Option("--time", metavar="TIME", help="A budget, such as 90s, 10m or 2h.")
]
Racing = Annotated[
    bool | None,
    typer.Option("--racing/--no-racing", help="Stop clearly worse configurations early."),
]
Folds = Annotated[int | None, typer.Option(metavar="K", help="Cross-validate over K folds.")]
StartFrom = Annotated[
    list[str] | None,
    typer.Option(metavar="OUT", help="Try an earlier search's best configurations first."),
]
Workers = Annotated[
    int | None,
    typer.Option(
        metavar="N",
        help="The most packs at a time. 0 trains in this process, without Ray.  "
        "[default: all that fit]",
    ),
]
Cpus = Annotated[float, typer.Option(metavar="X", help="A fraction shares a core.")]
Gpus = Annotated[
    float | None,
    typer.Option(metavar="X", help="A fraction shares a GPU.  [default: 1 if there is any]"),
]
Register = Annotated[
    str | None,
    typer.Option(
        metavar="NAME",
        help="Put the best model in MLflow's registry, even if it holds users' tags.",
    ),
]
RetryFailed = Annotated[
    bool, typer.Option("--retry-failed", help="Train again the runs that failed before.")
]


def run(
    spec: Annotated[Path, typer.Argument(help="A YAML file.")],
    data: Annotated[str, _DATA],
    out: Out = None,
    seeds: Seeds = None,
    settings: Settings = None,
    trials: Trials = None,
    time: Time = None,
    racing: Racing = None,
    folds: Folds = None,
    start_from: StartFrom = None,
    workers: Workers = None,
    cpus_per_pack: Cpus = 1,
    gpus_per_pack: Gpus = None,
    register: Register = None,
    retry_failed: RetryFailed = False,
) -> None:
    """Run a search from a spec, or go on with the one in --out, also under a changed spec."""
    # At this point the local variables are exactly the arguments.
    _run_search(**locals())


def reproduce(
    recipe: Annotated[
        str | None, typer.Argument(help="A built-in spec. Without one, they are listed.")
    ] = None,
    data: Annotated[str | None, _DATA] = None,
    out: Out = None,
    seeds: Seeds = None,
    settings: Settings = None,
    trials: Trials = None,
    time: Time = None,
    racing: Racing = None,
    folds: Folds = None,
    start_from: StartFrom = None,
    workers: Workers = None,
    cpus_per_pack: Cpus = 1,
    gpus_per_pack: Gpus = None,
    register: Register = None,
    retry_failed: RetryFailed = False,
    print_: Annotated[
        bool, typer.Option("--print", help="Print the spec, to edit and run.")
    ] = False,
) -> None:
    """Run one of the papers' experiments, or resume it."""
    # At this point the local variables are exactly the arguments.
    options = dict(locals())
    del options["recipe"], options["print_"]

    from privtune.core.errors import InputError
    from privtune.search.spec.recipes import describe, recipe_path, recipes

    if recipe is None:
        for name, path in recipes().items():
            print(f"{name:19}{describe(path)}")
    elif print_:
        print(recipe_path(recipe).read_text(encoding="utf-8"), end="")
    elif data is None:
        raise InputError(f"{recipe}: say what to run it on with --data, such as --data demo.")
    else:
        _run_search(recipe_path(recipe), **options)


def _run_search(spec: Path, settings: list[str] | None, **options: Any) -> None:
    from privtune import search
    from privtune.cli.live import live_progress
    from privtune.cli.output.search import print_search
    from privtune.core.errors import PrivtuneError
    from privtune.search.execution.progress import search_status
    from privtune.search.spec.loading import parse_overrides

    overrides = parse_overrides(settings or [])
    # In this process, a user's model may print or start a debugger, which a bar would draw over.
    with live_progress(search_status, "runs", may_redraw=options["workers"] != 0) as show:
        result = search.run(spec, overrides=overrides, on_progress=show, **options)
    print_search(result, options["register"])
    if not (result.runs["status"] == "finished").any():
        raise PrivtuneError("No run finished, so the search has no model.")


def report(
    out: Annotated[Path, typer.Argument(help="A search folder.")],
    register: Register = None,
    paper: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Also write LaTeX tables, PDF figures and the method."),
    ] = None,
) -> None:
    """Rebuild a search's tables, report and MLflow runs. The search may be running."""
    from privtune import search
    from privtune.cli.output.search import print_search
    from privtune.cli.terminal import print_stdout

    print_search(search.report(out, register=register, paper=paper), register)
    if paper is not None:
        print_stdout(f"Paper:   {paper}, where `pdflatex preview.tex` shows all of it")


def ui(
    out: Annotated[
        Path | None, typer.Argument(help="A search folder.  [default: the search that ran last]")
    ] = None,
    port: Annotated[
        int | None, typer.Option(metavar="N", help="The port.  [default: 5000, or a free one]")
    ] = None,
) -> None:
    """Serve the MLflow UI on this machine."""
    import contextlib
    import signal

    from privtune.cli.output.ui import print_links
    from privtune.search import serve_ui

    # These signals are made to act like Ctrl-C, so that the server ends with this command.
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)

    with contextlib.suppress(KeyboardInterrupt), serve_ui(port, out) as served:
        print_links(served, out)
        signal.pause()
