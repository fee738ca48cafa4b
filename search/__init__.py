"""Searches: from a spec to runs, tables, a report and MLflow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privtune.search.api import SearchResult, report, reproduce, run
    from privtune.search.checkup import Check, doctor
    from privtune.search.progress import Progress
    from privtune.search.submission import submit
    from privtune.search.tracking.ui import serve_ui
    from privtune.search.winner.explanation import Explanation, explain
    from privtune.search.winner.prediction import predict

__all__ = [
    "Check",
    "Explanation",
    "Progress",
    "SearchResult",
    "doctor",
    "explain",
    "predict",
    "report",
    "reproduce",
    "run",
    "serve_ui",
    "submit",
]
_HOMES = {
    "Check": "checkup",
    "doctor": "checkup",
    "submit": "submission",
    "Explanation": "winner.explanation",
    "Progress": "progress",
    "explain": "winner.explanation",
    "predict": "winner.prediction",
    "serve_ui": "tracking.ui",
}


def __getattr__(name: str) -> Any:
    # On demand, so that the processes that only talk to MLflow do not import torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES.get(name, 'api')}"), name)
