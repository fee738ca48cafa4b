"""Saved views of the MLflow UI, so that an experiment opens sorted and charted.

By default the UI loads a hundred runs at a time, newest first, which mixes configurations with
some of their seeds. It keeps a saved view as JSON in a tag of the experiment.
"""

import json
import time
from typing import Any

from privtune.search.spec.objectives import direction
from privtune.search.store.folder import Manifest
from privtune.search.tracking.tags import IN_SPACE_TAG, KIND_TAG, SEARCH_TAG

_TEST_METRIC = "test_balanced_accuracy"
_MAX_KEY_COLUMNS = 8
_MAX_SCATTER_PLOTS = 4


def view_path(experiment_id: str, view: str, search_id: str, is_own: bool) -> str:
    """Return the part of a view's address that follows the server's."""
    query = f"workflowType=machine_learning&viewStateShareKey={_view_key(view, search_id, is_own)}"
    if view == "chart":
        query += "&compareRunsMode=CHART"
    return f"/#/experiments/{experiment_id}/runs?{query}"


def view_tags(manifest: Manifest, is_own: bool) -> dict[str, str]:
    """Return the experiment's tags that hold a search's views `ranking`, `chart` and `seeds`.

    Args:
        is_own: whether the experiment was made for this search. If not, the views are named after
            the search, because other searches have theirs beside them.
    """
    objective = manifest.objective
    keys = manifest.varying[:_MAX_KEY_COLUMNS]
    objective_mean = f"{objective}_mean"
    test_mean = f"{_TEST_METRIC}_mean"

    ranking = _table_view(
        kind="configuration",
        metrics=[
            objective_mean,
            f"{objective}_std",
            test_mean,
            f"{_TEST_METRIC}_std",
            "n",
            "within_noise",
        ],
        params=keys,
    )
    seeds = _table_view(
        kind="seed",
        metrics=[objective, _TEST_METRIC, "epochs", "best_epoch"],
        params=[*keys, "seed"],
    )
    chart = ranking | _charts(keys, objective_mean, test_mean)

    suffix = "" if is_own else f" of {manifest.name} ({manifest.id[:6]})"
    now = int(time.time() * 1000)
    tags = {}
    for name, view in {"ranking": ranking, "chart": chart, "seeds": seeds}.items():
        only_this_search = f"{view['searchFilter']} and tags.`{SEARCH_TAG}` = '{manifest.id}'"
        saved = {
            "name": name.title() + suffix,
            "createdAt": now,
            "updatedAt": now,
            "state": json.dumps(view | {"searchFilter": only_this_search}),
        }
        tags[f"mlflow.sharedViewState.{_view_key(name, manifest.id, is_own)}"] = json.dumps(saved)
    return tags


def is_outdated(stored_view: str, manifest: Manifest) -> bool:
    """Say whether a view was saved before the spec last changed, and so has other columns."""
    try:
        return bool(json.loads(stored_view)["updatedAt"] < 1000 * manifest.history.changed_at)
    except (ValueError, KeyError, TypeError):  # The UI has saved it in a form of its own.
        return False


def _view_key(view: str, search_id: str, is_own: bool) -> str:
    return view if is_own else f"{view}-{search_id}"


def _table_view(kind: str, metrics: list[str], params: list[str]) -> dict[str, Any]:
    """Return a table of the runs of one kind, with the best value of the first metric on top."""
    columns = [f"metrics.`{name}`" for name in metrics] + [f"params.`{name}`" for name in params]
    return {
        "searchFilter": f"tags.`{KIND_TAG}` = '{kind}' and tags.`{IN_SPACE_TAG}` = 'true'",
        "orderByKey": columns[0],
        "orderByAsc": direction(metrics[0].removesuffix("_mean")) < 0,
        "selectedColumns": columns,
        "columnOrder": columns,
        # The widths are in pixels, and leave room for the whole heading.
        "columnWidths": {column: 20 + 7 * len(column) for column in columns},
        "runsHiddenMode": "SHOW_ALL",
    }


def _charts(keys: list[str], objective: str, test_metric: str) -> dict[str, Any]:
    """Return a plot of parallel coordinates, and scatter plots of the objective against keys."""
    charts: list[dict[str, Any]] = [
        {"type": "PARALLEL", "selectedParams": keys, "selectedMetrics": [test_metric, objective]}
    ]
    for key in keys[:_MAX_SCATTER_PLOTS]:
        charts.append(
            {
                "type": "SCATTER",
                "runsCountToCompare": 100,
                "xaxis": {"key": key, "type": "PARAM"},
                "yaxis": {"key": objective, "type": "METRIC"},
            }
        )

    section = {
        "uuid": "search",
        "name": "Search",
        "display": True,
        "isReordered": True,
        "columns": 2,
    }
    return {
        "compareRunCharts": [
            chart | {"uuid": f"search-{number}", "metricSectionId": "search", "deleted": False}
            for number, chart in enumerate(charts)
        ],
        "compareRunSections": [section],
        "isAccordionReordered": True,
    }
