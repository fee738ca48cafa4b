"""Opening the store, and finding or making a search's experiment."""

from dataclasses import dataclass

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from privtune.search.store.folder import Manifest
from privtune.search.tracking.settings import sqlite_file, tracking_uri
from privtune.search.tracking.views import SEARCH_TAG, view_tags


@dataclass(frozen=True)
class Experiment:
    id: str
    name: str


def open_client() -> MlflowClient:
    uri = tracking_uri()
    if (file := sqlite_file(uri)) is None:
        return MlflowClient(uri)
    file.parent.mkdir(parents=True, exist_ok=True)
    # Two processes that create one database race on its schema.
    with FileLock(file.with_name(f".{file.name}.lock")):
        client = MlflowClient(uri)
        client.search_experiments(max_results=1)
    return client


def experiment_of(client: MlflowClient, manifest: Manifest) -> Experiment:
    """Return the search's experiment. Where another one has its name, it gets a number."""
    for found in client.search_experiments(
        ViewType.ACTIVE_ONLY, filter_string=f"tags.`{SEARCH_TAG}` = '{manifest.id}'"
    ):
        return Experiment(found.experiment_id, found.name)

    dataset, file = manifest.dataset, sqlite_file(tracking_uri())
    base = f"{manifest.name} on {dataset['name']}" + " (synthetic data)" * dataset["synthetic"]
    artifacts = (file.parent / "mlflow-artifacts" / manifest.id).as_uri() if file else None
    tags = {
        SEARCH_TAG: manifest.id,
        # Otherwise the UI opens the experiment in its views for language models.
        "mlflow.experimentKind": "custom_model_development",
        **view_tags(manifest),
    }
    number = 1
    while True:
        name = base if number == 1 else f"{base} #{number}"
        try:
            return Experiment(client.create_experiment(name, artifacts, tags), name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            number += 1
