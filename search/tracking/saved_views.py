"""Saved views of the MLflow UI, so that an experiment opens sorted and charted.

The UI loads a hundred runs at a time, newest first, which mixes configurations with some of their
seeds. It keeps a saved view as JSON in a tag of the experiment.
"""

import json
import time
from typing import Any

from privtune.search.store.folder import Manifest

SEARCH_TAG = "privtune.search"
KIND_TAG = "privtune.kind"


def view_path(experiment_id: str, view: str) -> str:
    """Return the part of a view's address that follows the server's."""
    query = f"workflowType=machine_learning&viewStateShareKey={view}"
    mode = "&compareRunsMode=CHART" * (view == "chart")
    return f"/#/experiments/{experiment_id}/runs?{query}{mode}"


def view_tags(manifest: Manifest) -> dict[str, str]:
    objective, test = f"{manifest.objective}_mean", "test_balanced_accuracy_mean"
    metrics = [objective, f"{manifest.objective}_std", test, "test_balanced_accuracy_std", "n"]
    metrics += ["within_noise"]
    seed_metrics = [manifest.objective, "test_balanced_accuracy", "epochs", "best_epoch"]
    keys = manifest.varying[:8]
    ranking = _table("configuration", objective, metrics, keys)
    views = {
        "ranking": ranking,
        "chart": ranking | _charts(keys, objective, test),
        "seeds": _table("seed", manifest.objective, seed_metrics, [*keys, "seed"]),
    }
    now = int(time.time() * 1000)
    return {
        f"mlflow.sharedViewState.{name}": json.dumps(
            {"name": name.title(), "createdAt": now, "updatedAt": now, "state": json.dumps(state)}
        )
        for name, state in views.items()
    }


def _table(kind: str, order: str, metrics: list[str], params: list[str]) -> dict[str, Any]:
    columns = [f"metrics.`{name}`" for name in metrics] + [f"params.`{name}`" for name in params]
    return {
        "searchFilter": f"tags.`{KIND_TAG}` = '{kind}'",
        "orderByKey": f"metrics.`{order}`",
        "orderByAsc": False,
        "selectedColumns": columns,
        "columnOrder": columns,
        "columnWidths": {column: 20 + 7 * len(column) for column in columns},
        "runsHiddenMode": "SHOW_ALL",
    }


def _charts(keys: list[str], objective: str, test: str) -> dict[str, Any]:
    cards: list[dict[str, Any]] = [
        {"type": "PARALLEL", "selectedParams": keys, "selectedMetrics": [test, objective]}
    ]
    for key in keys[:4]:
        axes = {
            "xaxis": {"key": key, "type": "PARAM"},
            "yaxis": {"key": objective, "type": "METRIC"},
        }
        cards.append({"type": "SCATTER", "runsCountToCompare": 100, **axes})
    section = {"uuid": "search", "name": "Search", "display": True, "isReordered": True}
    return {
        "compareRunCharts": [
            card | {"uuid": f"search-{number}", "metricSectionId": "search", "deleted": False}
            for number, card in enumerate(cards)
        ],
        "compareRunSections": [section | {"columns": 2}],
        "isAccordionReordered": True,
    }
