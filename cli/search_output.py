"""What the commands that run a search print."""

from privtune.cli.live import time_left
from privtune.cli.terminal import complain, literal, out, say, table
from privtune.search import Progress, SearchResult
from privtune.search.reporting.findings import noise_findings, variance_shares
from privtune.search.reporting.text import shown_metrics, with_spread
from privtune.search.tracking.settings import plain_cause, tracking_uri

_TOP_ROWS = 5


def search_status(progress: Progress) -> tuple[list[str], float]:
    count = f"{progress.runs_done}/{progress.runs_total} runs"
    count += " on synthetic data" * progress.synthetic
    if progress.runs_done == progress.runs_total:
        state = "all trained"
    elif progress.seconds_left is None:
        state = "starting"
    else:
        state = f"{progress.fraction:.0%} of the work, {time_left(progress.seconds_left)}"
    lines = [f"{count}, {state}."]
    if progress.best_mean is not None:
        seeds = f"{progress.best_seeds} seed" + "s" * (progress.best_seeds > 1)
        score = f"{progress.objective} {progress.best_mean:.1%}"
        lines.append(f"Best so far: {progress.best}, {score} over {seeds}.")
    return lines, progress.fraction


def print_search(result: SearchResult) -> None:
    runs, summary, where = result.runs, result.summary, result.address or result.out
    statuses = ", ".join(f"{n} {status}" for status, n in runs["status"].value_counts().items())
    say(
        f"{len(runs)} runs{' on synthetic data' * result.synthetic}: {statuses or 'none yet'} "
        f"({result.trained} trained now). The best on validation, in % ± deviation over seeds:"
    )
    metrics = shown_metrics(result.objective)[:3]
    top = table("configuration", "n", *(metric.replace("_", " ") for metric in metrics))
    for row in summary[summary["n"] > 0].head(_TOP_ROWS).to_dict("records"):
        name = row["configuration"] + " ×" * bool(row["collapsed"])
        top.add_row(literal(name), str(row["n"]), *(with_spread(row, metric) for metric in metrics))
    out.print(top)
    for finding in noise_findings(summary, result.objective):
        say(finding)
    if (summary["n"] > 0).sum() > 1 and (shares := list(variance_shares(summary).items())[:4]):
        say(f"Shares of the variance: {', '.join(f'{k} {share:.0%}' for k, share in shares)}.")
    if collapsed := runs["collapsed"].sum():
        say(
            f"× {collapsed} of the runs collapsed to one class, which can swell the seed's share "
            "of the variance. The report marks them."
        )
    for problem, count in (runs["status"] + ": " + runs["error"]).value_counts().head(6).items():
        say(f"{count} {problem}.")
    say(f"Report:  {where}/report.html")
    say(f"Tables:  {where}/summary.csv, {where}/runs.parquet")
    if (result.out / "model").is_dir():
        uri = f", in MLflow {result.model_uri}" if result.model_uri else ""
        say(f"Model:   {where}/model{uri}")
    if result.experiment:
        server = (
            plain_cause(tracking_uri()) if tracking_uri().startswith("http") else "`privtune ui`"
        )
        say(f"MLflow:  {server}, experiment “{result.experiment}”")
    elif result.tracking_error:
        complain(
            f"MLflow is not up to date: {result.tracking_error}\n"
            f"Nothing is lost: `privtune report {where}` fills it in later."
        )
