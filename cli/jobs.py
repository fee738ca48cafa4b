"""`privtune submit`, `jobs` and `doctor`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

if TYPE_CHECKING:
    from privtune.cluster.jobs import Job

app = typer.Typer(help="Watch, stop and fetch the jobs on a cluster.", no_args_is_help=True)

_ADDRESS = typer.Option(
    metavar="URL", envvar="RAY_API_SERVER_ADDRESS", help="The Ray dashboard, usually on port 8265."
)
Address = Annotated[str, _ADDRESS]
Id = Annotated[str, typer.Argument(metavar="ID", help="As `submit` printed it.")]
_SUBMITTABLE_COMMANDS = ("run", "reproduce", "extract")


def submit(
    context: typer.Context,
    words: Annotated[
        list[str], typer.Argument(metavar="run|reproduce|extract ...", help="With its arguments.")
    ],
    address: Address,
    wait: Annotated[
        bool, typer.Option("--wait", help="Follow the job, and exit with its status.")
    ] = False,
) -> None:
    """Start a search or an extraction on a cluster. The last line is the job's id."""
    from privtune.cli.terminal import print_stdout
    from privtune.core.errors import InputError, suggest

    name, *arguments = words
    if name not in _SUBMITTABLE_COMMANDS:
        raise InputError(f"submit {name}: no such job. {suggest(name, _SUBMITTABLE_COMMANDS)}")

    job = _submit(name, address, _parse_arguments(context, name, arguments))
    print_stdout(f"Submitted {job.name}. Its folder is {job.out}")
    if name != "extract":
        print_stdout(f"MLflow: {_describe_mlflow(job)}")

    if wait:
        job = _follow(job, address)
        raise typer.Exit(_exit_status(job))
    print_stdout(job.id)


def _parse_arguments(context: typer.Context, name: str, arguments: list[str]) -> dict[str, Any]:
    """Parse `arguments` as the command `privtune NAME` does, without running that command."""
    root: Any = context.find_root()
    command = root.command.get_command(root, name)
    return dict(command.make_context(name, arguments, root).params)


def _submit(command: str, address: str, options: dict[str, Any]) -> "Job":
    from privtune.core.errors import InputError

    if command == "extract":
        from privtune.features import submit_extraction

        names = ("image", "label", "split", "group", "tag", "fold")
        columns = {name: options.pop(f"{name}_column") for name in names}
        return submit_extraction(address=address, columns=columns, **options)

    from privtune import search
    from privtune.search.spec.loading import parse_overrides
    from privtune.search.spec.recipes import recipe_path

    if command == "reproduce":
        recipe = options.pop("recipe")
        print_only = options.pop("print_")
        if print_only or not recipe or not options["data"]:
            raise InputError("submit reproduce: name a recipe, and its data with --data.")
        options["spec"] = recipe_path(recipe)

    overrides = parse_overrides(options.pop("settings") or [])
    return search.submit(address=address, overrides=overrides, **options)


def _follow(job: "Job", address: str) -> "Job":
    """Print the job's log as it grows and then its id. Return the job as it has ended."""
    from privtune.cli.terminal import print_stderr, print_stdout
    from privtune.cluster import Jobs

    jobs = Jobs(address)
    try:
        for piece in jobs.follow(job.id):
            for line in piece.splitlines():
                print_stderr(line)
    except KeyboardInterrupt:
        print_stderr("The job goes on. `privtune jobs stop` stops it.")
        raise
    finally:
        print_stdout(job.id)
    return jobs.status(job.id)


def _exit_status(job: "Job") -> int:
    """Return 0 if the job succeeded, 2 if it refused its input, and otherwise 1."""
    if job.status == "SUCCEEDED":
        return 0
    return 2 if job.exit_status == 2 else 1


def _describe_mlflow(job: "Job") -> str:
    if job.mlflow.startswith(("http://", "https://")):
        return f"{job.mlflow.rstrip('/')}/#/experiments"
    return "off" if job.mlflow.casefold() == "none" else f"{job.mlflow}, on the cluster's head"


@app.command("list")
def list_(address: Address) -> None:
    """List privtune's jobs, the newest last."""
    from privtune.cli.terminal import print_stdout
    from privtune.cluster import Jobs

    jobs = Jobs(address).list()
    for job in jobs:
        print_stdout(
            f"{job.id}  {job.status:10} {job.submitted.astimezone():%Y-%m-%d %H:%M}  {job.name}"
        )
    if not jobs:
        print_stdout("No job of privtune yet.")


@app.command()
def status(id_: Id, address: Address) -> None:
    """Show a job's state, the runs done and the best so far."""
    from privtune.cli.terminal import print_stdout
    from privtune.cluster import Jobs

    jobs = Jobs(address)
    job = jobs.status(id_)
    print_stdout(f"{job.id}: {job.status}, {job.name}")
    print_stdout(jobs.progress(id_) or "No progress yet.")
    if job.status == "FAILED":
        _, _, last_line = jobs.logs(id_).strip().rpartition("\n")
        print_stdout(last_line)
    print_stdout(f"Folder: {job.out}\nMLflow: {_describe_mlflow(job)}")


@app.command()
def logs(
    id_: Id,
    address: Address,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until it ends.")] = False,
) -> None:
    """Print a job's output."""
    from privtune.cli.terminal import print_stdout
    from privtune.cluster import Jobs

    jobs = Jobs(address)
    pieces = jobs.follow(id_) if follow else [jobs.logs(id_)]
    for piece in pieces:
        for line in piece.splitlines():
            print_stdout(line)


@app.command()
def stop(id_: Id, address: Address) -> None:
    """Stop a job. Submitting it again resumes it."""
    from privtune.cli.terminal import print_stdout
    from privtune.cluster import Jobs

    print_stdout(f"{id_}: {Jobs(address).stop(id_).status}")


@app.command()
def pull(
    id_: Id,
    address: Address,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to.  [default: runs/NAME]")
    ] = None,
) -> None:
    """Copy a job's folder to this machine."""
    from privtune.cli.terminal import print_stdout
    from privtune.cluster import Jobs

    jobs = Jobs(address)
    folder = jobs.pull(id_, out)
    print_stdout(f"Pulled to {folder}")

    is_search = (folder / "search.json").exists()
    if is_search and jobs.status(id_).status != "SUCCEEDED":
        print_stdout(f"The job is unfinished. `privtune report {folder}` shows the runs so far.")


def doctor(
    address: Annotated[str | None, _ADDRESS] = None,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or s3:// address.")] = "runs",
) -> None:
    """Check GPUs, weights, Ray, MLflow and storage, say how to fix them, and time the backends."""
    from privtune import search
    from privtune.cli.terminal import print_stdout

    has_problem = False
    for check in search.doctor(address=address, out=out):
        first_line, *more = check.finding.splitlines()
        print_stdout(f"{check.state:9}{check.subject}: {first_line}")
        for line in more:
            print_stdout(f"{'':11}{line}")
        if check.state == "problem":
            has_problem = True
    raise typer.Exit(1 if has_problem else 0)
