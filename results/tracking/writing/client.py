"""Writing runs through MLflow's client, which works with every store."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput, Param, RunTag

from privtune.results.tracking.writing.changes import RunChange


class ClientWriter:
    """A run takes up to four requests, so several runs are written at a time.

    Args:
        threads: how many runs. SQLite takes one writer at a time, so more gain nothing there.
    """

    def __init__(
        self, client: MlflowClient, experiment_id: str, dataset: Dataset, threads: int
    ) -> None:
        self._client = client
        self._experiment_id = experiment_id
        self._dataset = dataset
        self._threads = threads
        self._has_dataset = False

    def write(self, changes: Sequence[RunChange]) -> None:
        waiting = iter(changes)
        # The first run to end creates the experiment's dataset, which two at once would race on.
        while not self._has_dataset and (change := next(waiting, None)):
            self._write_one(change)
            self._has_dataset = change.end is not None

        with ThreadPoolExecutor(self._threads) as pool:
            # After a failure, `map` cancels the runs that have not begun.
            list(pool.map(self._write_one, waiting))

    def _write_one(self, change: RunChange) -> None:
        client = self._client
        if change.mlflow_id is None:
            run = client.create_run(
                self._experiment_id, change.started_at, change.first_tags, change.name
            )
            change.mlflow_id = run.info.run_id
        elif change.name is not None:
            client.update_run(change.mlflow_id, name=change.name)

        # To check a permission, a server loads the whole run. So the content is sent last.
        if change.end:
            client.log_inputs(change.mlflow_id, [DatasetInput(self._dataset)])
            client.set_terminated(change.mlflow_id, *change.end)

        # MLflow writes a batch's tags last, and only they mark a run as complete.
        params = [Param(key, value) for key, value in change.params.items()]
        tags = [RunTag(key, value) for key, value in change.last_tags.items()]
        client.log_batch(change.mlflow_id, change.metrics, params, tags)
