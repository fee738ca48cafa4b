"""Search folders with real models, made without Ray and without the report."""

from privtune.features import open_dataset
from privtune.features.sources import lasting_name
from privtune.models.training.checkpoint import to_bytes
from privtune.models.training.trainer import train
from privtune.search.execution.preflight import examples_for
from privtune.search.reporting.tables import runs_table, summary_table, write_tables
from privtune.search.spec.loading import load_spec
from privtune.search.stats.configurations import group_by_configuration
from privtune.search.store.folder import SearchFolder
from privtune.search.store.images import write_images
from privtune.search.store.resume import start_or_resume
from privtune.search.store.runs import RunStore
from privtune.search.store.weights import best_run
from privtune.search.winner.sources.assembly import RunSetup
from privtune.search.winner.sources.best_model import update_best_model


def trained_search(spec, data, out="out", is_trained=lambda run: True):
    """Train a grid's runs in this process, and store its tables and model. Return its summary."""
    spec, folder, dataset = load_spec(spec), SearchFolder(out), open_dataset(data)
    examples = examples_for(spec, dataset)
    start_or_resume(folder, spec, dataset, retry_failed=False)
    write_images(folder, dataset, examples, spec.folds)

    store = RunStore(spec, folder)
    for config in spec.space.configs.values():
        for run in filter(is_trained, spec.runs(config)):
            (result,) = train([run], examples.in_fold(run.fold, spec.folds))
            store.add_result(result, None if result.error else to_bytes(result.weights), 0, {})

    manifest, records = folder.manifest(), list(folder.records())
    runs = runs_table(manifest, records)
    summary = summary_table(manifest, runs, group_by_configuration(records))
    write_tables(folder, runs, summary)

    best = best_run(folder, records, summary["configuration"])
    config = spec.space.config(best.config)
    setup = RunSetup(config, dataset, examples, spec.folds, lasting_name(data))
    update_best_model(folder, best, setup, may_train=False)
    return summary


def flip_a_bit(file, position=-1):
    content = bytearray(file.read_bytes())
    content[position] ^= 0x40
    file.write_bytes(content)
