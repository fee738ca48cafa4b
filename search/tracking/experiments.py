"""Opening MLflow's store, and finding or making a search's experiment."""

from dataclasses import dataclass

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import ViewType
from mlflow.exceptions import MlflowException

from privtune.search.store.folder import Manifest
from privtune.search.tracking.saved_views import SEARCH_TAG, view_tags
from privtune.search.tracking.settings import sqlite_file, tracking_uri


@dataclass(frozen=True)
class Experiment:
    id: str
    name: str


def open_client() -> MlflowClient:
    uri = tracking_uri()
    database = sqlite_file(uri)
    if database is None:
        return MlflowClient(uri)

    # Two processes that create one database race on its schema. So the first request, which
    # creates the schema, is made under a lock.
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f".{database.name}.lock")):
        client = MlflowClient(uri)
        client.search_experiments(max_results=1)
    return client


def experiment_of(client: MlflowClient, manifest: Manifest) -> Experiment:
    """Return the search's experiment, which is created if it does not exist."""
    existing = client.search_experiments(
        ViewType.ACTIVE_ONLY, filter_string=f"tags.`{SEARCH_TAG}` = '{manifest.id}'"
    )
    if existing:
        return Experiment(existing[0].experiment_id, existing[0].name)
    return _create_experiment(client, manifest)


def _create_experiment(client: MlflowClient, manifest: Manifest) -> Experiment:
    """Create the experiment. If another one has its name, it gets a number, as in `NAME #2`."""
    base_name = f"{manifest.name} on {manifest.dataset['name']}"
    if manifest.dataset["synthetic"]:
        base_name += " (synthetic data)"

    # A local store keeps its artifacts beside the database. A server chooses their place itself.
    database = sqlite_file(tracking_uri())
    artifacts = (database.parent / "mlflow-artifacts" / manifest.id).as_uri() if database else None

    tags = {
        SEARCH_TAG: manifest.id,
        # Without this tag, the UI opens the experiment in its views for language models.
        "mlflow.experimentKind": "custom_model_development",
        **view_tags(manifest),
    }

    number = 1
    while True:
        name = base_name if number == 1 else f"{base_name} #{number}"
        try:
            return Experiment(client.create_experiment(name, artifacts, tags), name)
        except MlflowException as error:
            if error.error_code != "RESOURCE_ALREADY_EXISTS":
                raise
            number += 1
