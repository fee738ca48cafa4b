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
_COMMANDS = ("run", "reproduce", "extract")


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
    from privtune.cli.terminal import complain, say
    from privtune.cluster import Jobs
    from privtune.core.errors import InputError, suggest

    if (name := words[0]) not in _COMMANDS:
        raise InputError(f"submit {name}: no such job. {suggest(name, _COMMANDS)}")
    root: Any = context.find_root()
    options = root.command.get_command(root, name).make_context(name, words[1:], root).params
    job = _submit(name, address, dict(options))
    say(f"Submitted {job.name}. Its folder is {job.out}")
    if name != "extract":
        say(f"MLflow: {_tracked_at(job)}")
    if wait:
        try:
            for piece in Jobs(address).follow(job.id):
                for line in piece.splitlines():
                    complain(line)
        except KeyboardInterrupt:
            complain("The job goes on. `privtune jobs stop` stops it.")
            raise
        finally:
            say(job.id)
        job = Jobs(address).status(job.id)
        raise typer.Exit(0 if job.status == "SUCCEEDED" else 2 if job.exit_status == 2 else 1)
    say(job.id)


def _submit(command: str, address: str, options: dict[str, Any]) -> "Job":
    from privtune.core.errors import InputError

    if command == "extract":
        from privtune.features import submit_extraction

        columns = {name: options.pop(f"{name}_column") for name in ("image", "label", "split")}
        return submit_extraction(address=address, columns=columns, **options)
    from privtune import search
    from privtune.search.spec.loading import parse_overrides
    from privtune.search.spec.recipes import recipe_path

    if command == "reproduce":
        if options.pop("print_") or not (options["recipe"] and options["data"]):
            raise InputError("submit reproduce: name a recipe, and its data with --data.")
        options["spec"] = recipe_path(options.pop("recipe"))
    overrides = parse_overrides(options.pop("settings") or [])
    return search.submit(address=address, overrides=overrides, **options)


def _tracked_at(job: "Job") -> str:
    if job.mlflow.startswith(("http://", "https://")):
        return f"{job.mlflow.rstrip('/')}/#/experiments"
    return "off" if job.mlflow.casefold() == "none" else f"{job.mlflow}, on the cluster's head"


@app.command("list")
def list_(address: Address) -> None:
    """List privtune's jobs, the newest last."""
    from privtune.cli.terminal import say
    from privtune.cluster import Jobs

    for job in (jobs := Jobs(address).list()):
        say(f"{job.id}  {job.status:10} {job.submitted.astimezone():%Y-%m-%d %H:%M}  {job.name}")
    if not jobs:
        say("No job of privtune yet.")


@app.command()
def status(id_: Id, address: Address) -> None:
    """Show a job's state, the runs done and the best so far."""
    from privtune.cli.terminal import say
    from privtune.cluster import Jobs

    job = (jobs := Jobs(address)).status(id_)
    say(f"{job.id}: {job.status}, {job.name}")
    say(jobs.progress(id_) or "No progress yet.")
    if job.status == "FAILED":
        say("".join(jobs.logs(id_).strip().splitlines()[-1:]))
    say(f"Folder: {job.out}\nMLflow: {_tracked_at(job)}")


@app.command()
def logs(
    id_: Id,
    address: Address,
    follow: Annotated[bool, typer.Option("--follow", help="Go on until it ends.")] = False,
) -> None:
    """Print a job's output."""
    from privtune.cli.terminal import say
    from privtune.cluster import Jobs

    for piece in Jobs(address).follow(id_) if follow else [Jobs(address).logs(id_)]:
        for line in piece.splitlines():
            say(line)


@app.command()
def stop(id_: Id, address: Address) -> None:
    """Stop a job. Submitting it again resumes it."""
    from privtune.cli.terminal import say
    from privtune.cluster import Jobs

    say(f"{id_}: {Jobs(address).stop(id_).status}")


@app.command()
def pull(
    id_: Id,
    address: Address,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Where to.  [default: runs/NAME]")
    ] = None,
) -> None:
    """Copy a job's folder to this machine."""
    from privtune.cli.terminal import say
    from privtune.cluster import Jobs

    folder = Jobs(address).pull(id_, out)
    say(f"Pulled to {folder}")
    if Jobs(address).status(id_).status != "SUCCEEDED" and (folder / "search.json").exists():
        say(f"The job is unfinished. `privtune report {folder}` shows the runs so far.")


def doctor(
    address: Annotated[str | None, _ADDRESS] = None,
    out: Annotated[str, typer.Option(metavar="DIR", help="A folder or s3:// address.")] = "runs",
) -> None:
    """Check GPUs, weights, Ray, MLflow and storage, and say how to fix what is wrong."""
    from privtune import search
    from privtune.cli.terminal import say

    problems = 0
    for check in search.doctor(address=address, out=out):
        say(f"{check.state:9}{check.subject}: {check.finding}")
        problems += check.state == "problem"
    raise typer.Exit(min(1, problems))
