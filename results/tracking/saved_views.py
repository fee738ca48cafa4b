"""Saved views of the MLflow UI, so that an experiment opens sorted and charted.

By default the UI loads a hundred runs at a time, newest first, which mixes configurations with
some of their seeds. It keeps a saved view as JSON in a tag of the experiment.
"""

import json
import time
from collections.abc import Collection, Mapping
from typing import Any

from privtune.results.store.folder import Manifest
from privtune.results.store.objectives import direction
from privtune.results.tracking.tags import IN_SPACE_TAG, KIND_TAG, SEARCH_TAG

_TEST_MEASURE = "test_balanced_accuracy"
_MAX_KEY_COLUMNS = 8
_MAX_FAMILY_PLOTS = 5
_MAX_SCATTER_PLOTS = 4
_VIEW_TAG = "mlflow.sharedViewState."
_NAME_COLUMN = "attributes.`Run Name`"
_USUAL_NAME_LENGTH = 40
_MAX_NAME_PIXELS = 900

Configurations = Mapping[str, Collection[str]]
"""The keys that each configuration has, by its name."""


def view_path(experiment_id: str, view: str, search_id: str, is_own: bool) -> str:
    """Return the part of a view's address that follows the server's."""
    query = f"workflowType=machine_learning&viewStateShareKey={_view_key(view, search_id, is_own)}"
    if view == "chart":
        query += "&compareRunsMode=CHART"
    return f"/#/experiments/{experiment_id}/runs?{query}"


def view_tags(manifest: Manifest, is_own: bool, configurations: Configurations) -> dict[str, str]:
    """Return the experiment's tags that hold a search's views `ranking`, `chart` and `seeds`.

    Args:
        is_own: whether the experiment was made for this search. If not, the views are named after
            the search, because other searches have theirs beside them.
        configurations: it is empty while they are not known.
    """
    objective = manifest.objective
    keys = manifest.varying[:_MAX_KEY_COLUMNS]
    objective_mean = f"{objective}_mean"
    test_mean = f"{_TEST_MEASURE}_mean"

    name_length = max(map(len, configurations), default=_USUAL_NAME_LENGTH)

    ranking = _table_view(
        kind="configuration",
        metrics=[
            objective_mean,
            f"{objective}_std",
            test_mean,
            f"{_TEST_MEASURE}_std",
            "n",
            "within_noise",
        ],
        params=keys,
        name_length=name_length,
    )
    seeds = _table_view(
        kind="seed",
        metrics=[objective, _TEST_MEASURE, "epochs", "best_epoch"],
        params=[*keys, "seed"],
        name_length=name_length + len(" seed=789 fold=1"),
    )
    chart = ranking | _charts(
        keys, _axes(manifest.varying, configurations), objective_mean, test_mean
    )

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


def _table_view(
    kind: str, metrics: list[str], params: list[str], name_length: int
) -> dict[str, Any]:
    """Return a table of the runs of one kind, with the best value of the first metric on top."""
    columns = [f"metrics.`{name}`" for name in metrics] + [f"params.`{name}`" for name in params]
    # The widths are in pixels, and leave room for the whole heading or name.
    widths = {column: 20 + 7 * len(column) for column in columns}
    widths[_NAME_COLUMN] = min(90 + 7 * name_length, _MAX_NAME_PIXELS)
    return {
        "searchFilter": f"tags.`{KIND_TAG}` = '{kind}' and tags.`{IN_SPACE_TAG}` = 'true'",
        "orderByKey": columns[0],
        "orderByAsc": direction(metrics[0].removesuffix("_mean")) < 0,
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
    key_sets = {frozenset(varying).intersection(keys) for keys in configurations.values()}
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
    layout: list[tuple[str, int, list[dict[str, Any]]]] = [
        ("All configurations", 1, parallel[:1]),
        ("The families that have more keys", 1, parallel[1:]),
        ("One key at a time", 2, scatter),
    ]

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
