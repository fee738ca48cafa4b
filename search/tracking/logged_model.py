"""The search's model in MLflow, and in its registry."""

import hashlib
from contextlib import suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from privtune.search.tracking.experiments import Experiment
from privtune.search.tracking.limits import MAX_PARAM_VALUE, fit_values
from privtune.search.tracking.tags import SEARCH_TAG
from privtune.search.winner.card import CARD_FILE, ModelCard
from privtune.search.winner.serving import flavor

_DIGEST_TAG = "privtune.state"


def log_model(client: MlflowClient, experiment: Experiment, run_id: str, folder: Path) -> str:
    """Log a model folder under a run, unless the search has that model. Return its URI."""
    card = ModelCard.read(folder)
    state = (folder / CARD_FILE).read_bytes() + f"flavor {flavor.VERSION}".encode()
    digest = hashlib.sha256(state).hexdigest()[:12]
    for model in client.search_logged_models([experiment.id], f"tags.`{_DIGEST_TAG}` = '{digest}'"):
        if not experiment.belongs_to_search(model.tags):
            continue
        if model.status == "READY":
            return str(model.model_uri)
        # An earlier attempt broke off. A user who may not delete its remains still gets the model.
        with suppress(MlflowException):
            client.delete_logged_model(model.model_id)

    # The run is named and not made active, so that a kill here leaves no run RUNNING.
    mlflow.set_experiment(experiment_id=experiment.id)
    info = mlflow.models.Model.log(
        artifact_path=None,
        flavor=flavor,
        name="model",
        run_id=run_id,
        folder=folder,
        # Trying the input example would load the model, and with it torch, which takes seconds.
        validate_serving_input=False,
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
