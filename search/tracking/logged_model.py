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

from privtune.search.tracking.experiments import Experiment
from privtune.search.tracking.limits import MAX_PARAM_VALUE, fit_values
from privtune.search.tracking.tags import SEARCH_TAG
from privtune.search.winner.card import CARD_FILE, ModelCard

_DIGEST_TAG = "privtune.state"
_ELEMENT_TYPES = {
    "entities": DataType.string,
    "confidences": DataType.double,
    "scenes": DataType.double,
}
"""Each cell of these input columns holds a list of this type."""


def log_model(client: MlflowClient, experiment: Experiment, run_id: str, folder: Path) -> str:
    """Log a model folder under a run, unless the search has that model. Return its URI."""
    card = ModelCard.read(folder)
    digest = hashlib.sha256((folder / CARD_FILE).read_bytes()).hexdigest()[:12]
    for model in client.search_logged_models([experiment.id], f"tags.`{_DIGEST_TAG}` = '{digest}'"):
        if not experiment.belongs_to_search(model.tags):
            continue
        if model.status == "READY":
            return str(model.model_uri)
        # An earlier attempt broke off. A user who may not delete its remains still gets the model.
        with suppress(MlflowException):
            client.delete_logged_model(model.model_id)

    # The requirements do not name privtune, because a package of that name on an index would be
    # someone else's. They name torch without its build, such as `+cpu`.
    torch_version = importlib.metadata.version("torch").partition("+")[0]

    # The run is named and not made active, so that a kill here leaves no run RUNNING.
    mlflow.set_experiment(experiment_id=experiment.id)
    info = mlflow.models.Model.log(
        artifact_path=None,
        flavor=mlflow.pyfunc,
        name="model",
        run_id=run_id,
        loader_module="privtune.search.winner.pyfunc",
        data_path=str(folder),
        signature=_signature(card),
        pip_requirements=[f"torch=={torch_version}"],
        params=fit_values(card.config, MAX_PARAM_VALUE),
        tags={
            _DIGEST_TAG: digest,
            SEARCH_TAG: experiment.search_id,
            "run": card.run,
            "synthetic": str(card.synthetic).lower(),
        },
    )
    return str(info.model_uri)


def register(client: MlflowClient, uri: str, run_id: str, name: str) -> str:
    """Make a logged model a version of the registered model `name`, once. Return that URI."""
    # This fails if the name exists, which is fine. Any other cause fails the next request too.
    with suppress(MlflowException):
        client.create_registered_model(name)

    for version in client.search_model_versions(f"run_id = '{run_id}'"):
        if version.name == name and version.source == uri:
            return f"models:/{name}/{version.version}"
    version = client.create_model_version(name, uri, run_id, model_id=uri.removeprefix("models:/"))
    return f"models:/{name}/{version.version}"


def _signature(card: ModelCard) -> ModelSignature:
    if card.takes_photos:
        inputs = [ColSpec("string", "photo")]
    else:
        # A model that reads nothing, such as the random baseline, still needs a row per image.
        columns = card.inputs or ["entities"]
        inputs = [ColSpec(Array(_ELEMENT_TYPES[name]), name) for name in columns]
    outputs = [ColSpec("string", "label"), ColSpec("double", "probability")]
    return ModelSignature(Schema(list(inputs)), Schema(list(outputs)))
