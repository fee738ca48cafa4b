"""Where MLflow is, and the settings that keep it from contacting anything else."""

import os
import re
from pathlib import Path

_SQLITE = "sqlite:///"


def is_tracking() -> bool:
    return os.environ.get("MLFLOW_TRACKING_URI", "").casefold() != "none"


def tracking_uri() -> str:
    uri = os.environ.get("MLFLOW_TRACKING_URI") or f"{_SQLITE}runs/mlflow.db"
    file = sqlite_file(uri)
    return f"{_SQLITE}{file}" if file else uri


def plain_cause(error: object) -> str:
    """Return the first line of a message, without any password in a URI."""
    line = (str(error).strip() or repr(error)).splitlines()[0]
    return re.sub(r"://\S*@|(?<=password=)[^&\s]+", lambda m: "://" * ("@" in m[0]), line)[:300]


def sqlite_file(uri: str) -> Path | None:
    return Path(uri.removeprefix(_SQLITE)).absolute() if uri.startswith(_SQLITE) else None


def mlflow_environment() -> dict[str, str]:
    """Return the environment for a process that imports MLflow. The URI may hold a password, so
    it travels here and never on a command line."""
    return {
        # With the server down, the default retries block for minutes.
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
        **os.environ,
        "MLFLOW_TRACKING_URI": tracking_uri(),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
