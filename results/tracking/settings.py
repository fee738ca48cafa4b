"""Where MLflow is, and the settings that keep it from contacting anything else."""

import os
import re
from pathlib import Path

from privtune.core.errors import InputError
from privtune.core.sqlite_uri import sqlite_file, sqlite_uri
from privtune.results.tracking.limits import MAX_EXPERIMENT_NAME

DEFAULT_DATABASE = Path("runs/mlflow.db")
_CREDENTIALS = re.compile(r"(?P<user_info>://\S*@)|(?<=password=)[^&\s]+")
"""These are the two places of a password in a URI: before the host, and in the query."""


def is_tracking() -> bool:
    """Return False if the user has turned MLflow off, with `MLFLOW_TRACKING_URI=none`."""
    return os.environ.get("MLFLOW_TRACKING_URI", "").casefold() != "none"


def check_name(register: str | None) -> None:
    """Refuse a name under which the model could not be registered."""
    if register and not is_tracking():
        raise InputError("--register needs MLflow, and MLFLOW_TRACKING_URI is none.")
    if register is not None and not re.fullmatch(r"\w[\w.-]{0,99}", register):
        raise InputError(f"--register {register}: use up to 100 letters, digits and - _ . in it.")


def tracking_uri() -> str:
    """Return the address of MLflow's store. The path of an SQLite file is made absolute."""
    uri = os.environ.get("MLFLOW_TRACKING_URI") or sqlite_uri(DEFAULT_DATABASE)
    database = sqlite_file(uri)
    _, mark, options = uri.partition("?")
    return sqlite_uri(database) + mark + options if database else uri


def is_default_store() -> bool:
    """Say whether the store is the user's own runs/mlflow.db, below the current folder."""
    database = sqlite_file(tracking_uri())
    return database is not None and database.resolve() == DEFAULT_DATABASE.resolve()


def experiment_name() -> str | None:
    """Return the experiment that the user has named, if any."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME", "")
    if not name.strip():
        return None
    if len(name) > MAX_EXPERIMENT_NAME or not name.isprintable():
        raise InputError(
            f"MLFLOW_EXPERIMENT_NAME: it should be one line of up to {MAX_EXPERIMENT_NAME} "
            "characters."
        )
    if tracking_uri().startswith("databricks") and not name.startswith("/"):
        raise InputError(
            f"MLFLOW_EXPERIMENT_NAME={name}: Databricks wants an absolute path, such as "
            f"/Users/YOU/{name}."
        )
    return name


def plain_cause(error: object) -> str:
    """Return the first line of a message, without any password in a URI."""
    message = str(error).strip() or repr(error)
    first_line = message.splitlines()[0]
    return _CREDENTIALS.sub(lambda match: "://" if match["user_info"] else "", first_line)[:300]


def mlflow_environment() -> dict[str, str]:
    """Return the environment for a process that imports MLflow.

    The URI may hold a password, so it travels here and never on a command line.
    """
    return {
        # With the server down, MLflow's default retries block for minutes. These two settings
        # come first, so that the user's own replace them.
        "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",
        "MLFLOW_HTTP_REQUEST_TIMEOUT": "30",
        **os.environ,
        "MLFLOW_TRACKING_URI": tracking_uri(),
        "MLFLOW_DISABLE_TELEMETRY": "true",
        "MLFLOW_ENABLE_AI_GATEWAY": "false",
        "MLFLOW_MODEL_CATALOG_URI": "",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # To print a run's link when it ends, the client would first download the whole run.
        "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
    }
