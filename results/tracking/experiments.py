"""Opening MLflow's store, and finding or making a search's experiment."""

import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Experiment as StoredExperiment
from mlflow.entities import LifecycleStage, ViewType
from mlflow.exceptions import MlflowException

from privtune.core.errors import PrivtuneError
from privtune.core.sqlite_uri import sqlite_file, sqlite_uri
from privtune.results.store.folder import Manifest
from privtune.results.tracking.limits import MAX_EXPERIMENT_NAME, fit
from privtune.results.tracking.local_store import artifact_folder, ensure_created, follow_move
from privtune.results.tracking.saved_views import Configurations, is_outdated, view_tags
from privtune.results.tracking.settings import experiment_name, tracking_uri
from privtune.results.tracking.tags import NAMED_TAG, SEARCH_TAG, member_tag, searches_in

_REFUSALS = ("PERMISSION_DENIED", "INVALID_PARAMETER_VALUE")
"""How a managed server answers a request for an experiment that its users may not create."""
_EXPORTS = "exported models"
_EXPORTS_ID = "exports"
"""An exported model may have no search, so this takes the place of a search's id."""


@dataclass(frozen=True)
class Experiment:
    """An MLflow experiment, as one of the searches in it sees it."""

    id: str
    name: str
    artifact_location: str
    search_id: str
    is_own: bool
    """Whether privtune made it for this search."""

    def belongs_to_search(self, tags: Mapping[str, str]) -> bool:
        """Say whether the run or the model with these tags is the search's."""
        # The first release did not tag them, and gave each search an experiment of its own.
        return tags[SEARCH_TAG] == self.search_id if SEARCH_TAG in tags else self.is_own


def open_client() -> MlflowClient:
    uri = tracking_uri()
    database = sqlite_file(uri)
    if database is None:
        return MlflowClient(uri)

    def create(file: Path) -> None:
        MlflowClient(sqlite_uri(file)).search_experiments(max_results=1)

    # Two processes that create one database would race on its schema.
    database.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(database.with_name(f".{database.name}.lock")):
        ensure_created(database, create)
        client = MlflowClient(uri)
        client.search_experiments(max_results=1)
        follow_move(database)
    return client


def search_title(manifest: Manifest) -> str:
    title = f"{manifest.name} on {manifest.dataset['name']}"
    return f"{title} (synthetic data)" if manifest.dataset["synthetic"] else title


def experiment_of(client: MlflowClient, manifest: Manifest) -> Experiment:
    """Return the experiment that the user has named, else the search's latest, else a new one."""
    if name := experiment_name():
        stored = _named_experiment(client, name, manifest.id)
        client.set_experiment_tag(stored.experiment_id, NAMED_TAG, "true")
        _note_use(client, stored, manifest)
    else:
        stored = _latest_experiment(client, manifest.id) or _create_own(client, manifest)
        # Here the tag only orders the links of `privtune ui`, so a server may refuse it.
        with suppress(MlflowException):
            _note_use(client, stored, manifest)
    _save_views(client, stored, manifest, configurations=None)

    return Experiment(
        stored.experiment_id,
        stored.name,
        stored.artifact_location or "",
        manifest.id,
        is_own=_is_made_for(stored, manifest),
    )


def experiment_for_exports(client: MlflowClient) -> Experiment:
    """Return the experiment that the user has named, or else the one for all exported models."""
    stored = _named_experiment(client, experiment_name() or _EXPORTS, _EXPORTS_ID)
    location = stored.artifact_location or ""
    return Experiment(stored.experiment_id, stored.name, location, _EXPORTS_ID, is_own=False)


def _is_made_for(stored: StoredExperiment, manifest: Manifest) -> bool:
    return bool(stored.tags.get(SEARCH_TAG) == manifest.id)


def _latest_experiment(client: MlflowClient, search_id: str) -> StoredExperiment | None:
    filters = [f"tags.`{SEARCH_TAG}` = '{search_id}'", f"tags.`{member_tag(search_id)}` LIKE '%'"]
    found = [
        stored
        for filter_ in filters
        for stored in client.search_experiments(ViewType.ACTIVE_ONLY, filter_string=filter_)
    ]

    def last_used(stored: StoredExperiment) -> int:
        return searches_in(stored.tags, stored.creation_time or 0).get(search_id, 0)

    return max(found, key=last_used, default=None)


def _note_use(client: MlflowClient, stored: StoredExperiment, manifest: Manifest) -> None:
    now = str(int(time.time() * 1000))
    client.set_experiment_tag(stored.experiment_id, member_tag(manifest.id), now)


def fit_views(
    client: MlflowClient, experiment: Experiment, manifest: Manifest, configurations: Configurations
) -> None:
    """Fit the search's views to the keys of the configurations that it has."""
    _save_views(client, client.get_experiment(experiment.id), manifest, configurations)


def _save_views(
    client: MlflowClient,
    stored: StoredExperiment,
    manifest: Manifest,
    configurations: Configurations | None,
) -> None:
    """Replace the views that no longer fit, and add the missing, to which the description links."""
    views = view_tags(manifest, _is_made_for(stored, manifest), configurations or set())
    # A managed server may limit the number or the size of tags. The runs matter more than their
    # views, and an outage fails the next request too.
    with suppress(MlflowException):
        for key, view in views.items():
            saved = stored.tags.get(key)
            if saved is None or is_outdated(saved, manifest, view if configurations else None):
                client.set_experiment_tag(stored.experiment_id, key, view)


def _named_experiment(client: MlflowClient, name: str, search_id: str) -> StoredExperiment:
    # It is looked up first, because the user may have no right to create one.
    stored = client.get_experiment_by_name(name)
    if stored is None:
        _create(client, name, search_id, tags={})
        stored = client.get_experiment_by_name(name)
    if stored is None or stored.lifecycle_stage != LifecycleStage.ACTIVE:
        if experiment_name():
            cause = "in MLFLOW_EXPERIMENT_NAME is deleted. Restore it, or name another."
        else:
            cause = "is deleted. Restore it, or name another in MLFLOW_EXPERIMENT_NAME."
        raise PrivtuneError(f"the experiment {name!r} {cause}")
    return stored


def _create_own(client: MlflowClient, manifest: Manifest) -> StoredExperiment:
    """Create the experiment. If another one has its name, it gets a number, as in `NAME #2`."""
    title = search_title(manifest)
    tags = {SEARCH_TAG: manifest.id, **view_tags(manifest, is_own=True, configurations=set())}

    number = 1
    while True:
        name = fit(title if number == 1 else f"{title} #{number}", MAX_EXPERIMENT_NAME)
        try:
            experiment_id = _create(client, name, manifest.id, tags)
        except MlflowException as error:
            if error.error_code not in _REFUSALS:
                raise
            raise PrivtuneError(
                f"the server makes no experiment, so name one in MLFLOW_EXPERIMENT_NAME: {error}"
            ) from None

        if experiment_id:
            return client.get_experiment(experiment_id)
        # The name may be taken by this very request, which was repeated after a lost answer.
        if stored := _latest_experiment(client, manifest.id):
            return stored
        number += 1


def _create(client: MlflowClient, name: str, search_id: str, tags: Mapping[str, str]) -> str | None:
    """Create an experiment and return its id, or None if the name is taken."""
    # A local store keeps its artifacts beside the database. A server chooses their place itself.
    database = sqlite_file(tracking_uri())
    artifacts = artifact_folder(database, search_id).as_uri() if database else None

    # Without this tag, the UI opens the experiment in its views for language models.
    all_tags = {**tags, "mlflow.experimentKind": "custom_model_development"}
    try:
        return client.create_experiment(name, artifacts, all_tags)
    except MlflowException as error:
        if error.error_code != "RESOURCE_ALREADY_EXISTS":
            raise
        return None
