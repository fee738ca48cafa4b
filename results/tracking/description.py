"""The line above an experiment's runs: how far its search is, links, and the best so far."""

import re
from collections.abc import Sequence
from contextlib import suppress

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from privtune.results.tracking.experiments import Experiment
from privtune.results.tracking.limits import MAX_EXPERIMENT_TAG_VALUE, fit
from privtune.results.tracking.saved_views import report_path, view_path
from privtune.results.tracking.tags import summary_tag

_OUR_LINE = re.compile(r"^.*\[Ranking\]\(#/experiments/.*$", re.MULTILINE)
_MARKUP = re.compile(r"[\\`*~\[\]<>&|#\r\n]|(?<![^\W_])_|_(?![^\W_])|:(?=\S)")
_MAX_SENTENCE = 400


def description(
    experiment: Experiment,
    progress: str,
    best: str | None,
    views: Sequence[str],
    summary_id: str | None,
    model_id: str | None = None,
) -> str:
    """Return one line of Markdown. MLflow cuts off its end, so the best one's name comes last.

    Args:
        summary_id: the run that holds the report, once there is one.
    """
    paths = {"Report": report_path(experiment.id, summary_id)} if summary_id else {}
    for view in views:
        paths[view.title()] = view_path(
            experiment.id, view, experiment.search_id, experiment.is_own
        )
    if model_id:
        paths["Model"] = f"/#/experiments/{experiment.id}/models/{model_id}"

    # Without the slash, a link also works on a server that is served below a prefix.
    links = [f"[{title}]({path.removeprefix('/')})" for title, path in paths.items()]
    parts = [_as_text(progress.removesuffix(".")), *links]
    if best:
        parts.append(_as_text(best))
    return " · ".join(parts)


def describe(
    client: MlflowClient, experiment: Experiment, line: str, summary_id: str | None
) -> None:
    """Put the line into the experiment's description, and keep what users have written there."""
    # A managed server may refuse the tags. The summary run has the line too.
    with suppress(MlflowException):
        tags = client.get_experiment(experiment.id).tags
        earlier = tags.get(MLFLOW_RUN_NOTE, "")
        text, replaced = _OUR_LINE.subn(lambda _: line, earlier, count=1)
        if not replaced:
            text = f"{earlier}\n\n{line}".lstrip()
        if text != earlier and len(text) <= MAX_EXPERIMENT_TAG_VALUE:
            client.set_experiment_tag(experiment.id, MLFLOW_RUN_NOTE, text)

        key = summary_tag(experiment.search_id)
        if summary_id and tags.get(key) != summary_id:
            client.set_experiment_tag(experiment.id, key, summary_id)


def _as_text(sentence: str) -> str:
    return _MARKUP.sub(lambda match: f"&#{ord(match[0])};", fit(sentence, _MAX_SENTENCE))
