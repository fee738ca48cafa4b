"""Saved views of the MLflow UI, so that an experiment opens sorted and charted.

By default the UI loads a hundred runs at a time, newest first, which mixes configurations with
some of their seeds. It keeps a saved view as JSON in a tag of the experiment.
"""

import json
import time
from collections.abc import Mapping, Set
from typing import Any

from privtune.results.store.folder import Manifest
from privtune.results.store.objectives import direction
from privtune.results.tracking.tags import IN_SPACE_TAG, KIND_TAG, ORDER_TAG, SEARCH_TAG

AVERAGE = "average_objective"
"""A configuration's mean objective. Its name sorts first, so MLflow's comparison plots it."""
DEVIATION = "std"
"""The objective's standard deviation, under a name that fits a narrow column."""

_TEST_MEASURE = "test_balanced_accuracy"
_MAX_KEY_COLUMNS = 8
_MAX_FAMILY_PLOTS = 5
_MAX_SCATTER_PLOTS = 4
_VIEW_TAG = "mlflow.sharedViewState."
_NAME_COLUMN = "attributes.`Run Name`"
_FREE_PIXELS = 800
"""What MLflow's own columns leave of a window that is 1280 pixels wide."""
_COLUMNS_IN_VIEW = 4
_MIN_NAME_PIXELS = 300
_PIXELS = {"metrics.`n`": 55, f"metrics.`{DEVIATION}`": 90, "tags.`verdict`": 100}

Configurations = Set[frozenset[str]]
"""Each set of keys that a configuration has."""


def ranking_metrics(objective: str) -> list[str]:
    """Return the means and deviations that the views show."""
    measures = [objective, _TEST_MEASURE]
    return [DEVIATION, *(f"{name}_{end}" for name in measures for end in ("mean", "std"))]


def report_path(experiment_id: str, summary_id: str) -> str:
    return f"/#/experiments/{experiment_id}/runs/{summary_id}/artifacts/report.html"


def view_path(experiment_id: str, view: str, search_id: str, is_own: bool) -> str:
    """Return the part of a view's address that follows the server's."""
    query = f"workflowType=machine_learning&viewStateShareKey={_view_key(view, search_id, is_own)}"
    if view in ("chart", "training"):
        query += "&compareRunsMode=CHART"
    return f"/#/experiments/{experiment_id}/runs?{query}"


def view_tags(manifest: Manifest, is_own: bool, configurations: Configurations) -> dict[str, str]:
    """Return the experiment's tags that hold a search's saved views.

    Args:
        is_own: whether the experiment was made for this search. If not, the views are named after
            the search, because other searches have theirs beside them.
        configurations: it is empty while they are not known.
    """
    objective = manifest.objective
    keys = manifest.varying[:_MAX_KEY_COLUMNS]
    objective_mean = f"{objective}_mean"
    test_mean = f"{_TEST_MEASURE}_mean"

    key_columns = [f"params.`{key}`" for key in keys]

    ranking = _table_view(
        _of_kind("configuration"),
        columns=[
            *_metrics(objective_mean, DEVIATION, "n"),
            "tags.`verdict`",
            *_metrics(test_mean, f"{_TEST_MEASURE}_std"),
            *key_columns,
        ],
        order=f"tags.`{ORDER_TAG}`",
        ascending=True,
    )
    seeds = _table_view(
        _of_kind("seed"),
        columns=[
            *_metrics(objective, _TEST_MEASURE, "epochs", "best_epoch"),
            *key_columns,
            "params.`seed`",
        ],
        order=f"metrics.`{objective}`",
        ascending=direction(objective) < 0,
    )
    chart = ranking | _charts(
        keys, _axes(manifest.varying, configurations), objective_mean, test_mean
    )
    training = _table_view(
        f"attributes.status = 'RUNNING' and tags.`{KIND_TAG}` != 'configuration'",
        columns=_metrics("progress/runs_done", "progress/runs_total", "progress/best"),
        # In the order of their start, MLflow would fold the runs away under their configurations.
        order=f"tags.`{KIND_TAG}`",
        ascending=False,
    )
    views = {
        "ranking": ranking,
        "chart": chart,
        "seeds": seeds,
        "training": training | _training_charts(),
    }

    suffix = "" if is_own else f" of {manifest.name} ({manifest.id[:6]})"
    now = int(time.time() * 1000)
    tags = {}
    for name, view in views.items():
        only_this_search = f"{view['searchFilter']} and tags.`{SEARCH_TAG}` = '{manifest.id}'"
        saved = {
            "name": name.title() + suffix,
            "createdAt": now,
            "updatedAt": now,
            "state": json.dumps(view | {"searchFilter": only_this_search}),
        }
        tags[_VIEW_TAG + _view_key(name, manifest.id, is_own)] = json.dumps(saved)
    return tags


def is_outdated(stored_view: str, manifest: Manifest, fitted_view: str | None) -> bool:
    """Say whether a view is older than the spec, or is as we saved it and not the fitted one."""
    try:
        stored = json.loads(stored_view)
        if stored["updatedAt"] < 1000 * manifest.history.changed_at:
            return True
        if fitted_view is None or stored["updatedAt"] != stored["createdAt"]:
            return False
        return bool(stored["state"] != json.loads(fitted_view)["state"])
    except (ValueError, KeyError, TypeError):  # The UI has saved it in a form of its own.
        return False


def search_in_view(tags: Mapping[str, str], search_id: str) -> str:
    """Return the name that a named experiment's views give one of its searches."""
    try:
        view = json.loads(tags[_VIEW_TAG + _view_key("ranking", search_id, is_own=False)])
        return str(view["name"]).removeprefix("Ranking of ")
    except (ValueError, KeyError, TypeError):
        return search_id


def _view_key(view: str, search_id: str, is_own: bool) -> str:
    return view if is_own else f"{view}-{search_id}"


def _of_kind(kind: str) -> str:
    return f"tags.`{KIND_TAG}` = '{kind}' and tags.`{IN_SPACE_TAG}` = 'true'"


def _metrics(*names: str) -> list[str]:
    return [f"metrics.`{name}`" for name in names]


def _table_view(filter_: str, columns: list[str], order: str, ascending: bool) -> dict[str, Any]:
    # A column has room for its whole heading, and the name gets what the first columns leave.
    widths = {
        column: _PIXELS.get(column, 30 + 7 * len(column.partition(".")[2])) for column in columns
    }
    in_view = sum(widths[column] for column in columns[:_COLUMNS_IN_VIEW])
    widths[_NAME_COLUMN] = max(_FREE_PIXELS - in_view, _MIN_NAME_PIXELS)
    return {
        "searchFilter": filter_,
        "orderByKey": order,
        "orderByAsc": ascending,
        "selectedColumns": columns,
        "columnOrder": [_NAME_COLUMN, *columns],
        "columnWidths": widths,
        "runsHiddenMode": "SHOW_ALL",
    }


def _axes(varying: list[str], configurations: Configurations) -> list[list[str]]:
    """Return the keys of each plot of parallel coordinates.

    Such a plot drops a row that lacks one of its keys. So the first has the keys that all
    configurations share, and each family with more keys gets a plot of its own.
    """
    if not configurations:
        return [["model"] if "model" in varying else varying[:_MAX_KEY_COLUMNS]]
    key_sets = {frozenset(varying).intersection(keys) for keys in configurations}
    shared = frozenset.intersection(*key_sets)
    largest_first = sorted(key_sets - {shared}, key=lambda keys: (-len(keys), sorted(keys)))
    return [
        [key for key in varying if key in keys][:_MAX_KEY_COLUMNS]
        for keys in [shared, *largest_first[:_MAX_FAMILY_PLOTS]]
    ]


def _charts(
    keys: list[str], axes: list[list[str]], objective: str, test_measure: str
) -> dict[str, Any]:
    """Return plots of parallel coordinates, and scatter plots of the objective against keys."""
    parallel = [
        {"type": "PARALLEL", "selectedParams": params, "selectedMetrics": [test_measure, objective]}
        for params in axes
    ]
    scatter = [
        {
            "type": "SCATTER",
            "runsCountToCompare": 100,
            "xaxis": {"key": key, "type": "PARAM"},
            "yaxis": {"key": objective, "type": "METRIC"},
        }
        for key in keys[:_MAX_SCATTER_PLOTS]
    ]
    return _in_sections(
        ("All configurations", 1, parallel[:1]),
        ("The families that have more keys", 1, parallel[1:]),
        ("One key at a time", 2, scatter),
    )


def _training_charts() -> dict[str, Any]:
    """Return the curves of the runs in training, and the search's progress over time."""

    def lines(*metrics: str, over: str = "step") -> dict[str, Any]:
        return {
            "type": "LINE",
            "metricKey": metrics[0],
            "selectedMetricKeys": metrics,
            "xAxisKey": over,
            "useGlobalXaxisKey": False,
            "scaleType": "linear",
            "lineSmoothness": 0,
        }

    curves = [lines("curves/val_balanced_accuracy"), lines("curves/train_loss", "curves/val_loss")]
    progress = [
        lines("progress/best", over="time"),
        lines("progress/runs_done", "progress/runs_total", over="time"),
    ]
    return _in_sections(("The runs in training", 2, curves), ("The search", 2, progress))


def _in_sections(*layout: tuple[str, int, list[dict[str, Any]]]) -> dict[str, Any]:
    """Return the charts of a view, from each section's name, number of columns and charts."""
    sections: list[dict[str, Any]] = []
    charts = []
    for name, columns, its_charts in layout:
        if not its_charts:
            continue
        id_ = f"section-{len(sections)}"
        sections.append(
            {"uuid": id_, "name": name, "display": True, "isReordered": True, "columns": columns}
        )
        for number, chart in enumerate(its_charts):
            place = {"uuid": f"{id_}-{number}", "metricSectionId": id_, "deleted": False}
            charts.append(chart | place)
    return {
        "compareRunCharts": charts,
        "compareRunSections": sections,
        "isAccordionReordered": True,
    }
