"""What the commands that run a search print."""

import shlex

from privtune.cli.terminal import escape, print_stderr, print_stdout, stdout, table
from privtune.core.words import counted
from privtune.inference.card import CARD_FILE
from privtune.results.report import text
from privtune.results.tracking.settings import plain_cause, tracking_uri
from privtune.search import SearchResult

_TOP_ROWS = 5
_TOP_ERRORS = 6


def print_search(result: SearchResult, register: str | None = None) -> None:
    """End with the sentences that open the report."""
    _print_ranking(result)
    for detail in [*result.findings.details, *result.findings.sources]:
        print_stdout(detail)
    _print_errors(result)
    print_stdout()
    _print_locations(result, register)
    print_stdout()
    if result.findings.progress:
        print_stdout(f"The search is still running: {result.findings.progress}.")
    for sentence in result.findings.answer:
        stdout.print(escape(sentence), style="bold", soft_wrap=True)


def _print_ranking(result: SearchResult) -> None:
    counts = result.runs["status"].value_counts()
    statuses = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none yet"
    runs = counted(len(result.runs), "run") + (" on synthetic data" if result.synthetic else "")
    headline = f"{runs}: {statuses} ({result.trained} trained now)."
    if "finished" not in counts:
        print_stdout(headline)
        return
    units = "in %" if text.is_percentage(result.objective) else "as the mean"
    print_stdout(f"{headline} The best on validation, {units} ± deviation over seeds:")

    measures = [result.objective, text.on_test(result.objective)]
    ranking = table("configuration", "n", *map(text.full_name, measures), "verdict")
    leaders = result.summary[result.summary["n"] > 0].head(_TOP_ROWS)
    for row in leaders.to_dict("records"):
        name = row["configuration"] + (" ×" if row["collapsed"] else "")
        scores = [text.with_spread(row, measure) for measure in measures]
        ranking.add_row(escape(name), str(row["n"]), *scores, text.verdict(row))
    stdout.print(ranking)

    if collapsed := int(result.runs["collapsed"].sum()):
        mark = " (×)" if leaders["collapsed"].any() else ""
        print_stdout(f"{counted(collapsed, 'run')} collapsed to one answer{mark}.")


def _print_errors(result: SearchResult) -> None:
    # A run without an error has a missing value, which `value_counts` leaves out.
    errors = result.runs[["status", "error"]].value_counts().head(_TOP_ERRORS)
    for (status, error), count in zip(errors.index, errors, strict=True):
        print_stdout(f"{count} {status}: {error}.")
        if error in result.tracebacks:
            name = result.tracebacks[error].relative_to(result.out).as_posix()
            print_stdout(f"  Traceback: {result.address or result.out}/{name}")

    if (result.runs["status"] == "failed").any():
        print_stdout("To train the failed runs again, add --retry-failed.")


def _print_locations(result: SearchResult, register: str | None) -> None:
    folder = result.address or result.out
    print_stdout(f"Report:  {folder}/report.html")
    tables = ["summary.csv", "runs.parquet"]
    if result.ablation is not None:
        tables.insert(0, "ablation.csv")
    print_stdout(f"Tables:  {', '.join(f'{folder}/{name}' for name in tables)}")
    # Without a finished run, a model can only be that of an earlier space.
    if (result.runs["status"] == "finished").any() and (result.out / "model" / CARD_FILE).is_file():
        in_mlflow = f", in MLflow {result.model_uri}" if result.model_uri else ""
        print_stdout(f"Model:   {folder}/model{in_mlflow}")

    if result.experiment:
        uri = tracking_uri()
        server = plain_cause(uri) if uri.startswith("http") else "`privtune ui`"
        print_stdout(f"MLflow:  {server}, experiment “{result.experiment}”")
    elif result.tracking_error:
        command = ["privtune", "report", str(folder)]
        if register:
            command += ["--register", register]
        print_stderr(
            f"MLflow is not up to date: {result.tracking_error}\n"
            f"Nothing is lost: `{shlex.join(command)}` fills it in later."
        )
