"""Search folders for the tests of the report, trained in this process by the real plan."""

import html
import re
import shutil
from pathlib import Path

from privtune.models.training.checkpoint import to_bytes
from privtune.models.training.trainer import Training
from privtune.results.report.views import write_views
from privtune.results.store.folder import SearchFolder
from privtune.search.planning.plan import Plan
from privtune.search.planning.time_budget import TimeBudget

from support import ROOT, begun_search, small_dataset

DATA = small_dataset(held_out=400)
RULES = {"seeds": 2, "space": {"model": ["person-rule", "all-private"]}}


def trained_folder(spec, dataset=DATA, out="out", max_runs=None):
    """Train a search without Ray, or its first `max_runs` runs as if it had been stopped."""
    spec, examples, folder, store = begun_search(spec, dataset, out)
    for round_ in Plan(spec, examples, folder, store.scores, TimeBudget(folder, None)).rounds():
        for run in round_:
            if store.trained == max_runs:
                return folder
            if store.status(run):
                continue
            training = Training([run], examples.in_fold(run.fold), prune_below=round_)
            while training.schedules:
                for result in training.epoch():
                    weights = to_bytes(result.weights) if result.val else None
                    store.add_result(result, weights, 0, {"privtune": "9.9"})
    return folder


def first_release_folder():
    return SearchFolder(shutil.copytree(ROOT / "tests/stored/v1/search", Path("old")))


def views_and_page(folder):
    views = write_views(folder)
    return views, folder.report_file.read_text()


def words(page, element=None):
    """Return the words of a page, or of its element with an id, without their markup."""
    if element:
        page = re.search(rf'<(\w+) id="{element}".*?</\1>', page, re.DOTALL)[0]
    return " ".join(html.unescape(re.sub(r"<[^>]+>", " ", page)).split())
