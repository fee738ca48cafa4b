"""The search's model in MLflow, and in its registry."""

import hashlib
import re
import time
from contextlib import suppress
from pathlib import Path

import mlflow
from mlflow import MlflowClient
from mlflow.entities import DatasetInput, LoggedModelOutput, Metric
from mlflow.environment_variables import MLFLOW_HTTP_REQUEST_TIMEOUT
from mlflow.exceptions import MlflowException
from mlflow.utils.mlflow_tags import MLFLOW_RUN_NOTE

from privtune.core.environment import environment
from privtune.inference.card import CARD_FILE, ModelCard
from privtune.inference.serving import flavor
from privtune.results.tracking.experiments import Experiment
from privtune.results.tracking.limits import MAX_MODEL_NAME, MAX_PARAM_VALUE, fit, fit_values
from privtune.results.tracking.local_store import local_path
from privtune.results.tracking.run_writer import as_dataset, milliseconds
from privtune.results.tracking.tags import CURRENT_TAG, SEARCH_TAG

_DIGEST_TAG = "privtune.state"
_NOTES = {
    True: "This is the search's current model.",
    False: "This is an earlier model. The experiment's description links to the current one.",
}
_UPLOAD_SECONDS = 900
"""A server answers an upload only once it has passed the whole file on to its own storage."""


def find_model(client: MlflowClient, experiment: Experiment, folder: Path) -> str | None:
    """Return the id under which the search has logged this model folder, if it has."""
    filter_ = f"tags.`{_DIGEST_TAG}` = '{_digest_of(folder)}'"
    for model in client.search_logged_models([experiment.id], filter_):
        if not experiment.belongs_to_search(model.tags):
            continue
        stored = local_path(model.artifact_location)
        if model.status == "READY" and (stored is None or (stored / "MLmodel").exists()):
            return str(model.model_id)
        # An earlier attempt broke off, or its files are lost. A user who may not delete the remains
        # still gets the model.
        with suppress(MlflowException):
            client.delete_logged_model(model.model_id)
    return None


def log_model(client: MlflowClient, experiment: Experiment, run_id: str, folder: Path) -> str:
    """Log a model folder as coming from a run, and return its id."""
    card = ModelCard.read(folder)

    # The run is named and not made active, so that a kill here leaves no run RUNNING.
    mlflow.set_experiment(experiment_id=experiment.id)
    timeout = max(MLFLOW_HTTP_REQUEST_TIMEOUT.get(), _UPLOAD_SECONDS)
    with environment(MLFLOW_HTTP_REQUEST_TIMEOUT=str(timeout)):
        info = mlflow.models.Model.log(
            artifact_path=None,
            flavor=flavor,
            # MLflow allows none of these characters in a model's name.
            name=re.sub(r"""[/:.%"']""", "_", fit(card.configuration, MAX_MODEL_NAME)),
            run_id=run_id,
            # MLflow gives a model the run's metrics at this step. It gets its own in `link_model`.
            step=-1,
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
    return str(info.model_id)


def model_uri(model_id: str) -> str:
    return f"models:/{model_id}"


def mark_current(client: MlflowClient, experiment: Experiment, model_id: str | None) -> None:
    """Say on each of the search's models whether it is this one."""
    filter_ = None if experiment.is_own else f"tags.`{SEARCH_TAG}` = '{experiment.search_id}'"
    for model in client.search_logged_models([experiment.id], filter_):
        is_current = model.model_id == model_id
        mark = str(is_current).lower()
        is_ours = _DIGEST_TAG in model.tags and experiment.belongs_to_search(model.tags)
        if is_ours and model.tags.get(CURRENT_TAG) != mark:
            tags = {CURRENT_TAG: mark}
            # A description that a user has written stays.
            if model.tags.get(MLFLOW_RUN_NOTE) in (None, *_NOTES.values()):
                tags[MLFLOW_RUN_NOTE] = _NOTES[is_current]
            client.set_logged_model_tags(model.model_id, tags)


def _digest_of(folder: Path) -> str:
    state = (folder / CARD_FILE).read_bytes() + f"flavor {flavor.VERSION}".encode()
    return hashlib.sha256(state).hexdigest()[:12]


def link_model(client: MlflowClient, run_id: str, model_id: str, folder: Path) -> None:
    """Give a run a model and its measures, and the model those measures too, unless they have."""
    run = client.get_run(run_id)
    if not run.outputs or not run.outputs.model_outputs:
        client.log_outputs(run_id, [LoggedModelOutput(model_id, step=0)])

    has_scores = any(
        score.dataset_name for score in client.get_logged_model(model_id).metrics or ()
    )
    card = ModelCard.read(folder)
    scores = dict(card.metrics)
    if isinstance(card.threshold, int | float):  # A metric cannot hold one for each label.
        scores["threshold"] = card.threshold
    if has_scores and scores.keys() <= run.data.metrics.keys():
        return

    dataset = as_dataset(card.dataset, card.fingerprint)
    client.log_inputs(run_id, [DatasetInput(dataset)])

    now = milliseconds(time.time())
    links = {"model_id": model_id, "dataset_name": dataset.name, "dataset_digest": dataset.digest}
    if has_scores:
        links = {}
    client.log_batch(run_id, [Metric(key, value, now, 0, **links) for key, value in scores.items()])


def register(client: MlflowClient, model_id: str, run_id: str, name: str) -> str:
    """Make a logged model a version of the registered model `name`, once. Return that URI."""
    # This fails if the name exists, which is fine. Any other cause fails the next request too.
    with suppress(MlflowException):
        client.create_registered_model(name)

    uri = model_uri(model_id)
    for version in client.search_model_versions(f"name = '{name}'"):
        if version.source == uri:
            return f"models:/{name}/{version.version}"
    version = client.create_model_version(name, uri, run_id, model_id=model_id)
    return f"models:/{name}/{version.version}"
