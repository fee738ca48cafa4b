"""Search folders for the tests of the report, trained in this process by the real plan."""

import html
import re
import shutil
from pathlib import Path

from privtune.results.report.views import write_views
from privtune.results.store.folder import SearchFolder

from support import ROOT, small_dataset, trained_runs

DATA = small_dataset(held_out=400)
RULES = {"seeds": 2, "space": {"model": ["person-rule", "all-private"]}}


def trained_folder(spec, dataset=DATA, out="out", max_runs=None):
    """Train a search without Ray, or its first `max_runs` runs as if it had been stopped."""
    return trained_runs(spec, dataset, out, max_runs)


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
