"""The search's model in MLflow, and in its registry."""

import hashlib
import importlib.metadata
from contextlib import suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.models import ModelSignature
from mlflow.types.schema import Array, ColSpec, DataType, Schema

from privtune.search.winner.card import CARD, Card

_STATE = "privtune.state"
_COLUMNS = {"entities": DataType.string, "confidences": DataType.double, "scenes": DataType.double}


def log_model(client: MlflowClient, experiment: str, run: str, folder: Path) -> str:
    """Log `folder` under a run, unless that is done, and return the model's URI."""
    card = Card.read(folder)
    state = hashlib.sha256((folder / CARD).read_bytes()).hexdigest()[:12]
    for found in client.search_logged_models([experiment], f"tags.`{_STATE}` = '{state}'"):
        if found.status == "READY":
            return str(found.model_uri)
    mlflow.set_experiment(experiment_id=experiment)
    # With no run active, a kill here leaves none RUNNING.
    info = mlflow.models.Model.log(
        artifact_path=None,
        flavor=mlflow.pyfunc,
        name="model",
        run_id=run,
        loader_module="privtune.search.winner.pyfunc",
        data_path=str(folder),
        signature=_signature(card),
        # privtune itself is not named: a package of that name on an index would be someone else's.
        pip_requirements=[f"torch=={importlib.metadata.version('torch').partition('+')[0]}"],
        params={name: str(value) for name, value in card.config.items()},
        tags={_STATE: state, "run": card.run, "synthetic": str(card.synthetic).lower()},
    )
    return str(info.model_uri)


def register(client: MlflowClient, uri: str, run: str, name: str) -> str:
    """Make a logged model a version of the registered model `name`, once. Return that URI."""
    with suppress(MlflowException):  # it exists; any other cause comes up again below
        client.create_registered_model(name)
    for found in client.search_model_versions(f"run_id = '{run}'"):
        if (found.name, found.source) == (name, uri):
            return f"models:/{name}/{found.version}"
    version = client.create_model_version(name, uri, run, model_id=uri.removeprefix("models:/"))
    return f"models:/{name}/{version.version}"


def _signature(card: Card) -> ModelSignature:
    if card.takes_photos:
        inputs = [ColSpec("string", "photo")]
    else:
        inputs = [ColSpec(Array(_COLUMNS[name]), name) for name in card.inputs or ["entities"]]
    outputs = [ColSpec("string", "label"), ColSpec("double", "probability")]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)))
