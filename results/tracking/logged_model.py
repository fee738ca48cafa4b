"""The search's model in MLflow, and in its registry."""

import hashlib
import time
from contextlib import suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import DatasetInput, Metric
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.exceptions import MlflowException

from privtune.core.environment import environment
from privtune.inference.card import CARD_FILE, ModelCard
from privtune.inference.serving import flavor
from privtune.results.tracking.experiments import Experiment
from privtune.results.tracking.limits import MAX_PARAM_VALUE, fit_values
from privtune.results.tracking.local_store import local_path
from privtune.results.tracking.run_writer import as_dataset, milliseconds
from privtune.results.tracking.tags import SEARCH_TAG

_DIGEST_TAG = "privtune.state"
_UPLOAD_SECONDS = 900
"""A server answers an upload only once it has passed the whole file on to its own storage."""


def find_model(
    client: MlflowClient, experiment: Experiment, run_id: str, folder: Path
) -> str | None:
    """Return the URI under which the search has logged this model folder, if it has."""
    filter_ = f"tags.`{_DIGEST_TAG}` = '{_digest_of(folder)}'"
    for model in client.search_logged_models([experiment.id], filter_):
        if not experiment.belongs_to_search(model.tags):
            continue
        stored = local_path(model.artifact_location)
        if model.status == "READY" and (stored is None or (stored / "MLmodel").exists()):
            if not any(metric.dataset_name for metric in model.metrics or ()):
                _link_scores(client, run_id, model.model_id, ModelCard.read(folder))
            return str(model.model_uri)
        # An earlier attempt broke off, or its files are lost. A user who may not delete the remains
        # still gets the model.
        with suppress(MlflowException):
            client.delete_logged_model(model.model_id)
    return None


def log_model(client: MlflowClient, experiment: Experiment, run_id: str, folder: Path) -> str:
    """Log a model folder under a run, unless the search has that model. Return its URI."""
    if uri := find_model(client, experiment, run_id, folder):
        return uri
    card = ModelCard.read(folder)

    # The run is named and not made active, so that a kill here leaves no run RUNNING.
    mlflow.set_experiment(experiment_id=experiment.id)
    timeout = max(MLFLOW_HTTP_REQUEST_TIMEOUT.get(), _UPLOAD_SECONDS)
    with environment(MLFLOW_HTTP_REQUEST_TIMEOUT=str(timeout)):
        info = mlflow.models.Model.log(
            artifact_path=None,
            flavor=flavor,
            name="model",
            run_id=run_id,
            # MLflow gives a model the run's metrics at this step. Those at 0 may be an earlier
            # model's.
            step=1,
            folder=folder,
            # Trying the input example would load the model and torch, which takes seconds.
            validate_serving_input=False,
            params=fit_values(card.config, MAX_PARAM_VALUE),
            tags={
                _DIGEST_TAG: _digest_of(folder),
                SEARCH_TAG: experiment.search_id,
                "run": card.run,
                "synthetic": str(card.synthetic).lower(),
            },
        )
    _link_scores(client, run_id, info.model_id, card)
    return str(info.model_uri)


def _digest_of(folder: Path) -> str:
    state = (folder / CARD_FILE).read_bytes() + f"flavor {flavor.VERSION}".encode()
    return hashlib.sha256(state).hexdigest()[:12]


def _link_scores(client: MlflowClient, run_id: str, model_id: str, card: ModelCard) -> None:
    """Give a model its measures, with the dataset that they were taken on. So does the run."""
    dataset = as_dataset(card.dataset, card.fingerprint)
    client.log_inputs(run_id, [DatasetInput(dataset)])

    now = milliseconds(time.time())
    links = {"model_id": model_id, "dataset_name": dataset.name, "dataset_digest": dataset.digest}
    scores = card.metrics | {"threshold": card.threshold}
    client.log_batch(run_id, [Metric(key, value, now, 0, **links) for key, value in scores.items()])


def register(client: MlflowClient, uri: str, run_id: str, name: str) -> str:
    """Make a logged model a version of the registered model `name`, once. Return that URI."""
    # This fails if the name exists, which is fine. Any other cause fails the next request too.
    with suppress(MlflowException):
        client.create_registered_model(name)

    for version in client.search_model_versions(f"name = '{name}'"):
        if version.source == uri:
            return f"models:/{name}/{version.version}"
    version = client.create_model_version(name, uri, run_id, model_id=uri.removeprefix("models:/"))
    return f"models:/{name}/{version.version}"
