"""What the commands print at their end."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich import box
from rich.table import Column, Table

from privtune.cli.terminal import complain, literal, out, say
from privtune.search.reporting.text import shown_metrics, with_spread

if TYPE_CHECKING:
    from privtune.search import SearchResult

_TOP_ROWS = 5


def print_dataset(stats: Mapping[str, Any], written_to: Path | None = None) -> None:
    say(
        f"{stats['name']}{' (synthetic data)' * stats['synthetic']}: {stats['images']:,} images, "
        f"{stats['entities']:,} entities, {stats['scenes']:,} scenes. "
        f"The positive class is {stats['positive']}."
    )
    table = _table("split", *stats["splits"]["train"], "no entity", "one kind", "several")
    for split, classes in stats["splits"].items():
        kinds = stats["entity_kinds"][split].values()
        shares = (f"{count / sum(kinds):.0%}" for count in kinds)
        table.add_row(split, *(f"{count:,}" for count in classes.values()), *shares)
    out.print(table)
    say(f"Fingerprint: {stats['fingerprint']}")
    if written_to:
        say(f"Written to:  {written_to}")


def print_search(result: "SearchResult") -> None:
    runs, summary = result.runs, result.summary
    statuses = ", ".join(f"{n} {status}" for status, n in runs["status"].value_counts().items())
    say(
        f"{len(runs)} runs{' on synthetic data' * result.synthetic}: {statuses or 'none yet'} "
        f"({result.trained} trained now). The best on validation, in % ± deviation over seeds:"
    )
    metrics = shown_metrics(result.objective)[:3]
    table = _table("configuration", "n", *(metric.replace("_", " ") for metric in metrics))
    for row in summary.head(_TOP_ROWS).to_dict("records"):
        name = row["configuration"] + " ×" * bool(row["collapsed"])
        table.add_row(name, str(row["n"]), *(with_spread(row, metric) for metric in metrics))
    out.print(table)
    if collapsed := runs["collapsed"].sum():
        say(f"× {collapsed} of the runs collapsed to one class. The report marks them.")
    for problem, count in (runs["status"] + ": " + runs["error"]).value_counts().head(3).items():
        say(f"{count} {problem}.")
    say(f"Report:  {result.out / 'report.html'}")
    say(f"Tables:  {result.out / 'summary.csv'}, {result.out / 'runs.parquet'}")
    if result.experiment:
        say(f"MLflow:  `privtune ui`, experiment “{result.experiment}”")
    else:
        complain(
            f"MLflow is not up to date: {result.tracking_error}\n"
            f"Nothing is lost: `privtune report {result.out}` fills it in later."
        )


def _table(first: str, *others: str) -> Table:
    columns = (Column(literal(name), justify="right", max_width=14) for name in others)
    return Table(Column(first, overflow="fold"), *columns, box=box.SIMPLE_HEAD)
