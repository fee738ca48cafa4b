"""Putting an exported model into MLflow's registry.

As in a search, MLflow runs in a process of its own, under the settings that keep it from contacting
anything else. That process prints its outcome as one line of JSON.

    python -m privtune.results.tracking.registration FOLDER NAME
"""

import hashlib
import json
import subprocess
import sys
import time
from pathlib import Path

from privtune.core.errors import PrivtuneError
from privtune.inference.card import CARD_FILE, ModelCard
from privtune.results.tracking import limits
from privtune.results.tracking.settings import mlflow_environment, plain_cause
from privtune.results.tracking.tags import KIND_TAG

_DIGEST_TAG = "privtune.export"


def register_folder(folder: Path, name: str) -> str:
    """Make a model folder a version of the registered model `name`, once. Return its URI."""
    # -P keeps the user's own modules off the path.
    command = [sys.executable, "-P", "-m", __name__, str(folder.absolute()), name]
    done = subprocess.run(command, capture_output=True, env=mlflow_environment())
    if done.returncode != 0:
        raise PrivtuneError(f"MLflow's process ended with status {done.returncode}.")

    # MLflow may print lines of its own before the outcome.
    outcome = json.loads(done.stdout.splitlines()[-1])
    if "error" in outcome:
        raise PrivtuneError(outcome["error"])
    return str(outcome["model_uri"])


def _log_and_register(folder: Path, name: str) -> str:
    """Log the model under a run that holds its measures, and register it."""
    from privtune.results.tracking.experiments import experiment_for_exports, open_client
    from privtune.results.tracking.logged_model import find_model, link_model, log_model, register
    from privtune.results.tracking.run_writer import as_metrics

    card = ModelCard.read(folder)
    client = open_client()
    experiment = experiment_for_exports(client)

    digest = hashlib.sha256((folder / CARD_FILE).read_bytes()).hexdigest()[:12]
    earlier = client.search_runs([experiment.id], f"tags.`{_DIGEST_TAG}` = '{digest}'")
    if earlier:
        run_id = earlier[0].info.run_id
    else:
        tags = {KIND_TAG: "export", _DIGEST_TAG: digest, "synthetic": str(card.synthetic).lower()}
        run_name = limits.fit(f"{card.configuration} on {card.dataset}", limits.MAX_RUN_NAME)
        run_id = client.create_run(experiment.id, tags=tags, run_name=run_name).info.run_id
        wanted = {"wanted_recall": card.wanted_recall, "wanted_accuracy": card.wanted_accuracy}
        client.log_batch(run_id, as_metrics(wanted, time.time()))
    client.set_terminated(run_id)

    model_id = find_model(client, experiment, folder)
    model_id = model_id or log_model(client, experiment, run_id, folder)
    link_model(client, run_id, model_id, folder)
    return register(client, model_id, run_id, name)


def main() -> None:
    folder, name = sys.argv[1:]
    try:
        outcome = {"model_uri": _log_and_register(Path(folder), name)}
    except Exception as error:  # The failures of MLflow's stores have no common base.
        outcome = {"error": plain_cause(error)}
    print(json.dumps(outcome))


if __name__ == "__main__":
    main()
