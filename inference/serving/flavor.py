"""Writing a model folder as an MLflow model, with all that it needs to load elsewhere.

This module is what MLflow calls a flavor: `mlflow.models.Model.log` calls its `save_model`.
"""

import importlib.metadata
import shutil
import tempfile
import zipfile
from pathlib import Path

import mlflow.pyfunc
from mlflow.models import Model

from privtune.core.environment import environment
from privtune.inference.card import ModelCard
from privtune.inference.serving import loader
from privtune.inference.serving.networks import carry_networks
from privtune.inference.serving.requirements import requirements_of
from privtune.inference.serving.signature import (
    THRESHOLD,
    default_threshold,
    input_example,
    signature,
)
from privtune.models import user_code

VERSION = 3
"""Raise this when logged models gain something, so that `privtune report` logs old ones again."""
LOADER_MODULE = "privtune_loader"
LOADER_MODULES = (LOADER_MODULE, "privtune.search.winner.pyfunc")
"""Models of version 1 name the second, and need an installed privtune."""

_CARRIED_PACKAGES = ("cluster", "core", "dataset", "features", "inference", "models", "search")


def save_model(
    path: str | Path,
    folder: Path,
    mlflow_model: Model | None = None,
    validate_serving_input: bool = False,
) -> None:
    """Write the model in `folder` to `path`.

    Args:
        validate_serving_input: `Model.log` reads this argument and also passes it on, where
            `mlflow.pyfunc.save_model` would refuse it.
    """
    card = ModelCard.read(folder)
    requirements = requirements_of(card, folder)
    example, threshold = input_example(card), default_threshold(card)

    with (
        tempfile.TemporaryDirectory(prefix="privtune-") as scratch,
        # MLflow would take a uv project in the current folder for the model's environment.
        environment(MLFLOW_UV_AUTO_DETECT="false"),
    ):
        code = Path(scratch)
        user_code.write(requirements.local_code, code)
        shutil.copyfile(loader.__file__, code / f"{LOADER_MODULE}.py")
        _zip_privtune(code / loader.SOURCE_FILE)

        mlflow.pyfunc.save_model(
            str(path),
            mlflow_model=mlflow_model,
            loader_module=LOADER_MODULE,
            data_path=str(folder),
            code_paths=[str(entry) for entry in code.iterdir()],
            signature=signature(card),
            input_example=example if threshold is None else (example, {THRESHOLD: threshold}),
            pip_requirements=requirements.pins,
        )
    carry_networks(card, Path(path))


def _zip_privtune(file: Path) -> None:
    """Write privtune's source as one file, because MLflow uploads each file with a request."""
    root = Path(__file__).parents[2]
    version = importlib.metadata.version("privtune")
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        # `privtune` has no __init__.py, so Python finds it only by an entry for the folder.
        archive.mkdir("privtune")
        for package in _CARRIED_PACKAGES:
            for source in sorted((root / package).rglob("*.py")):
                archive.write(source, f"privtune/{source.relative_to(root).as_posix()}")

        # Downloads tell a server privtune's version.
        metadata = f"Metadata-Version: 2.1\nName: privtune\nVersion: {version}\n"
        archive.writestr(f"privtune-{version}.dist-info/METADATA", metadata)
