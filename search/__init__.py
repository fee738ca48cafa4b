"""Searches: from a spec to runs, tables, a report and MLflow."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privtune.search.api.doctor import Check, doctor
    from privtune.search.api.export import ExportResult, export
    from privtune.search.api.result import SearchResult
    from privtune.search.api.run import report, reproduce, run
    from privtune.search.api.submit import submit
    from privtune.search.execution.progress import Progress
    from privtune.search.tracking.ui.server import serve_ui
    from privtune.search.winner.evaluation.compare import Comparison, compare
    from privtune.search.winner.evaluation.evaluate import Evaluation, evaluate
    from privtune.search.winner.evaluation.intervals import Estimate
    from privtune.search.winner.explanation import Explanation, explain
    from privtune.search.winner.prediction import predict

__all__ = [
    "Check",
    "Comparison",
    "Estimate",
    "Evaluation",
    "Explanation",
    "ExportResult",
    "Progress",
    "SearchResult",
    "compare",
    "doctor",
    "evaluate",
    "explain",
    "export",
    "predict",
    "report",
    "reproduce",
    "run",
    "serve_ui",
    "submit",
]
_MODULE_OF = {
    "Check": "api.doctor",
    "Comparison": "winner.evaluation.compare",
    "Estimate": "winner.evaluation.intervals",
    "Evaluation": "winner.evaluation.evaluate",
    "Explanation": "winner.explanation",
    "ExportResult": "api.export",
    "Progress": "execution.progress",
    "SearchResult": "api.result",
    "compare": "winner.evaluation.compare",
    "doctor": "api.doctor",
    "evaluate": "winner.evaluation.evaluate",
    "explain": "winner.explanation",
    "export": "api.export",
    "predict": "winner.prediction",
    "report": "api.run",
    "reproduce": "api.run",
    "run": "api.run",
    "serve_ui": "tracking.ui.server",
    "submit": "api.submit",
}


def __getattr__(name: str) -> Any:
    # Names are imported on first use, so that a process that only talks to MLflow never imports
    # torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
