"""Searches: from a spec to runs, tables, a report and MLflow."""

import importlib
import inspect
from typing import TYPE_CHECKING, Any

from privtune.core.public import public

if TYPE_CHECKING:
    from privtune.inference.evaluation.intervals import Estimate
    from privtune.results.tracking.ui.server import serve_ui
    from privtune.search.api.compare import Comparison, compare
    from privtune.search.api.doctor import Check, doctor
    from privtune.search.api.evaluate import Evaluation, evaluate
    from privtune.search.api.explain import Explanation, explain
    from privtune.search.api.export import ExportResult, export
    from privtune.search.api.predict import predict
    from privtune.search.api.result import SearchResult
    from privtune.search.api.run import report, reproduce, run
    from privtune.search.api.submit import submit
    from privtune.search.execution.progress import Progress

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
    "Check": "search.api.doctor",
    "Comparison": "search.api.compare",
    "Estimate": "inference.evaluation.intervals",
    "Evaluation": "search.api.evaluate",
    "Explanation": "search.api.explain",
    "ExportResult": "search.api.export",
    "Progress": "search.execution.progress",
    "SearchResult": "search.api.result",
    "compare": "search.api.compare",
    "doctor": "search.api.doctor",
    "evaluate": "search.api.evaluate",
    "explain": "search.api.explain",
    "export": "search.api.export",
    "predict": "search.api.predict",
    "report": "search.api.run",
    "reproduce": "search.api.run",
    "run": "search.api.run",
    "serve_ui": "results.tracking.ui.server",
    "submit": "search.api.submit",
}


def __getattr__(name: str) -> Any:
    # Names are imported on first use, so that a process that only talks to MLflow never imports
    # torch.
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    found = getattr(importlib.import_module(f"privtune.{_MODULE_OF[name]}"), name)
    globals()[name] = public(found, __name__) if inspect.isfunction(found) else found
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
