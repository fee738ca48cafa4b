"""Loads a privtune model. Each logged model carries a copy of this file, which MLflow imports.

privtune is on no package index, so the model also carries privtune's source, in a zip file beside
this one. An installed privtune comes first, so that a process never mixes two versions of it.
"""

import importlib.util
import sys
from pathlib import Path
from typing import Any

SOURCE_FILE = "privtune.zip"


def _load_pyfunc(folder: str) -> Any:
    """Load a logged model. MLflow calls this function by its name."""
    # Any folder called `privtune` passes for the top package, so one below it is looked for too.
    if not (importlib.util.find_spec("privtune") and importlib.util.find_spec("privtune.search")):
        sys.path.append(str(Path(__file__).with_name(SOURCE_FILE).absolute()))
    return importlib.import_module("privtune.search.winner.pyfunc")._load_pyfunc(folder)
