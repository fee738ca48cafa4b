"""Search folders with real models, made without Ray and without the report."""

from privtune.results.analysis.configurations import group_by_configuration
from privtune.results.models.best_model import update_best_model
from privtune.results.models.references import locate
from privtune.results.report.tables import runs_table, summary_table, write_tables
from privtune.results.store.weights import best_run

from support import trained_runs


def trained_search(spec, data, out="out", is_trained=lambda run: True):
    """Train a grid's runs in this process, and store its tables and model. Return its summary."""
    folder = trained_runs(spec, data, out, is_trained=is_trained)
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
