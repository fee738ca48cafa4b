"""Search folders with real models, made without Ray and without the report."""

from privtune.models.training.checkpoint import to_bytes
from privtune.models.training.trainer import train
from privtune.results.analysis.configurations import group_by_configuration
from privtune.results.models.best_model import update_best_model
from privtune.results.models.references import locate
from privtune.results.report.tables import runs_table, summary_table, write_tables
from privtune.results.store.weights import best_run

from support import begun_search


def trained_search(spec, data, out="out", is_trained=lambda run: True):
    """Train a grid's runs in this process, and store its tables and model. Return its summary."""
    spec, examples, folder, store = begun_search(spec, data, out)
    for config in spec.space.configs.values():
        for run in filter(is_trained, spec.runs(config)):
            (result,) = train([run], examples.in_fold(run.fold))
            store.add_result(result, None if result.error else to_bytes(result.weights), 0, {})

    manifest, records = folder.manifest(), list(folder.records())
    runs = runs_table(manifest, records)
    summary = summary_table(manifest, runs, group_by_configuration(records))
    write_tables(folder, runs, summary)

    best = best_run(folder, records, summary["configuration"])
    update_best_model(folder, best, None, may_train=False)
    return summary


def open_model(reference, data=None):
    return locate(reference).open(data)


def flip_a_bit(file, position=-1):
    content = bytearray(file.read_bytes())
    content[position] ^= 0x40
    file.write_bytes(content)
