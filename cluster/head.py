"""The commands that a client runs on a cluster's head, each as a short job of its own.

The client sends this file along, because the head may have another version of privtune or none.
The file therefore imports the standard library alone, and must run on an older Python too.
"""

import importlib.metadata
import json
import os
import re
import sys
import zipfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypedDict

ANSWER_PREFIX = "privtune-answer:"
"""Marks the line of a command's output that holds its result as JSON."""


class Description(TypedDict):
    """What a client must know about the head before it submits a job."""

    versions: dict[str, str]
    python: str
    """The path of the interpreter that runs Ray."""
    home: str
    """The folder that a relative `--out` starts from."""
    log_folder: str
    mlflow: str
    """The head's `MLFLOW_TRACKING_URI` without credentials, or an empty string."""
    existing_paths: list[str]
    """Those of the paths in question that the head has."""


def describe(*paths: str) -> Description:
    """Describe this machine, and say which of `paths` it has."""
    home = Path(os.environ.get("PRIVTUNE_HOME") or "~/privtune").expanduser()
    # A database's address can also hold a password in its query.
    mlflow, _, _ = without_credentials(os.environ.get("MLFLOW_TRACKING_URI", "")).partition("?")
    return {
        "versions": versions(),
        "python": sys.executable,
        "home": os.path.normpath(home.absolute()),
        "log_folder": str(_log_folder()),
        "mlflow": mlflow,
        # `Path.exists` would raise for a path in a folder that the head may not read.
        "existing_paths": [path for path in paths if os.path.exists(path)],  # noqa: PTH110
    }


def archive(folder: str, name: str) -> str:
    """Zip a job's folder, without checkpoints and hidden files, and return the archive's path.

    The archive goes into Ray's log folder, because the dashboard serves no other files.
    """
    target = _log_folder() / name
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as zipped:
        for file in Path(folder).rglob("*"):
            relative = file.relative_to(folder)
            is_hidden = any(part.startswith(".") for part in relative.parts)
            if is_hidden or relative.parts[0] == "checkpoints":
                continue
            # A running job may delete a file after it was listed.
            with suppress(FileNotFoundError):
                zipped.write(file, relative)
    return str(target)


def survey() -> object:
    """Check each node for `privtune doctor`. The client knows by now that privtune is here."""
    return importlib.import_module("privtune.cluster.survey").survey()


def versions() -> dict[str, str]:
    """Return this machine's versions of what must be the same on a client and on the head."""
    found = {}
    for package in ("privtune", "Ray"):
        try:
            found[package] = importlib.metadata.version(package)
        except importlib.metadata.PackageNotFoundError:
            found[package] = "not installed"
    found["Python"] = f"{sys.version_info.major}.{sys.version_info.minor}"
    return found


def without_credentials(uri: str) -> str:
    return re.sub("://.*@", "://", uri)


def _log_folder() -> Path:
    # Ray has unpacked this file below SESSION/runtime_resources, and its logs are in SESSION/logs.
    resources = next(path for path in Path(__file__).parents if path.name == "runtime_resources")
    return resources.with_name("logs")


def main(command: str, *arguments: str) -> None:
    commands: dict[str, Callable[..., object]] = {
        "describe": describe,
        "archive": archive,
        "survey": survey,
    }
    answer = commands[command](*arguments)
    print(f"\n{ANSWER_PREFIX}{json.dumps(answer)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
