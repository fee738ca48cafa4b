"""Changing the spec of one search folder again and again, without Ray."""

from privtune.results.store.folder import SearchFolder

from report_support import trained_folder
from support import small_dataset

DATA = small_dataset()


def stored_runs(out="out"):
    return {(record.id, record.finished_at) for record in SearchFolder(out).stored_records()}


def steer(spec, dataset=DATA, out="out", **options):
    """Give a folder a spec, and train what it lacks. Return how many runs that trained."""
    before = stored_runs(out)
    trained_folder(spec, dataset, out, **options)
    return len(stored_runs(out) - before)


def names(out="out"):
    """Return the configurations that count for the folder's current spec."""
    return {record.name for record in SearchFolder(out).records()}


def people(choices, **keys):
    """Return a spec over a rule, which takes no time to train."""
    return {"seeds": 2, "space": {"model": "person-rule", "max_people": choices}, **keys}
