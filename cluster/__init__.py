"""Starting or joining Ray, and jobs on a cluster."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from privtune.cluster.jobs import Job, Jobs

__all__ = ["Job", "Jobs"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.jobs"), name)
