"""Search folders with made-up results, and their copies in MLflow, without any training."""

import uuid

from privtune.dataset.measures import Confusion
from privtune.features import dataset_stats
from privtune.results.store.folder import Manifest, SearchFolder
from privtune.results.store.records import Record
from privtune.results.tracking.mirror import Mirror

from support import small_dataset

SEEDS = (789, 790)


def store_search(out, names=("mlp",), dataset_name="small"):
    """Store two seeds of a configuration for each name. All searches have the same ids of runs."""
    folder = SearchFolder(out)
    dataset = dataset_stats(small_dataset()) | {"provenance": {}}
    dataset |= {"name": dataset_name, "fingerprint": "0123"}
    objectives = ["val_balanced_accuracy"]
    folder.write_manifest(
        Manifest(uuid.uuid4().hex, "made-up", objectives, "grid", False, 1, None, [], [], dataset)
    )

    result = Confusion(3, 1, 2, 4)
    for number, name in enumerate(names):
        for seed in SEEDS:
            # The name also stands in for a user's text in a key, a value and a tag.
            config = {"model": "mlp", "note": f"{name}\0", name: 1}
            outcome = {"val": result, "test": result, "logit_threshold": 0, "chosen": {name: name}}
            record = Record(f"c{number}", name, config, seed, 0, 0, "finished", 1, 2, **outcome)
            folder.add(record, curves={}, correct=b"")
    return folder


def mirror(out):
    """Do in this process what the logging process does, and return the experiment."""
    folder = SearchFolder(out)
    copy = Mirror(folder, runs_per_config=0)
    for record in folder.records():
        copy.add(record)
    copy.finish(registered_name="")
    return copy.experiment
