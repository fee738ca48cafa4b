"""What the commands that run a search print."""

import shlex

from privtune.cli.terminal import escape, print_stderr, print_stdout, stdout, table
from privtune.inference.card import CARD_FILE
from privtune.results.report.findings import importance_findings, noise_findings, variance_shares
from privtune.results.report.text import except_for, shown_measures, with_spread
from privtune.results.store.folder import SearchFolder
from privtune.results.tracking.settings import plain_cause, tracking_uri
from privtune.search import SearchResult

_TOP_ROWS = 5
_TOP_MEASURES = 3
_TOP_SHARES = 4
_TOP_ERRORS = 6


def print_search(result: SearchResult, register: str | None = None) -> None:
    _print_ranking(result)
    _print_findings(result)
    _print_source_gains(result)
    _print_errors(result)
    _print_locations(result, register)


def _print_ranking(result: SearchResult) -> None:
    counts = result.runs["status"].value_counts()
    statuses = ", ".join(f"{count} {status}" for status, count in counts.items()) or "none yet"
    synthetic = " on synthetic data" if result.synthetic else ""
    headline = f"{len(result.runs)} runs{synthetic}: {statuses} ({result.trained} trained now)."
    if "finished" not in counts:
        print_stdout(headline)
        return
    exception = except_for([result.objective])
    units = f"in %{exception}," if exception else "in %"
    print_stdout(f"{headline} The best on validation, {units} ± deviation over seeds:")

    measures = shown_measures(result.objective)[:_TOP_MEASURES]
    ranking = table("configuration", "n", *(measure.replace("_", " ") for measure in measures))
    with_results = result.summary[result.summary["n"] > 0]
    for row in with_results.head(_TOP_ROWS).to_dict("records"):
        name = row["configuration"]
        if row["collapsed"]:
            name += " ×"
        scores = [with_spread(row, measure) for measure in measures]
        ranking.add_row(escape(name), str(row["n"]), *scores)
    stdout.print(ranking)


def _print_findings(result: SearchResult) -> None:
    if result.ablation is not None:
        # An ablation asks about values of keys, and not about single configurations.
        for finding in result.ablation_findings:
            print_stdout(finding)
        return

    for finding in noise_findings(result.summary, result.objective):
        print_stdout(finding)

    configurations_with_results = (result.summary["n"] > 0).sum()
    if configurations_with_results > 1:
        shares = [f"{key} {share:.0%}" for key, share in variance_shares(result.summary).items()]
        if shares:
            print_stdout(f"Shares of the variance: {', '.join(shares[:_TOP_SHARES])}.")
        for finding in importance_findings(result.summary):
            print_stdout(finding)

    if collapsed := result.runs["collapsed"].sum():
        print_stdout(
            f"× {collapsed} of the runs collapsed to one class, which can swell the seed's share "
            "of the variance. The report marks them."
        )


def _print_source_gains(result: SearchResult) -> None:
    # SciPy is slow to import, and the start of a command should not wait for it.
    from privtune.results.report.contents.source_gains import source_findings, source_gains

    if "input" in result.runs and result.runs["input"].nunique() > 1:
        folder = SearchFolder(result.out)
        gains = source_gains(folder, list(folder.records()))
        for finding in source_findings(gains, result.objective):
            print_stdout(finding)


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
