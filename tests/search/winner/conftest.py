import shutil

import pytest

from privtune.features import save_dataset

from support import small_dataset
from winner_support import trained_search

SPACE = [
    {"model": "s2p", "lr": 0.1, "max_epochs": 25},
    {"model": "person-rule"},
    {"model": "all-private"},
]


@pytest.fixture(scope="session")
def _three_rows(tmp_path_factory):
    folder = tmp_path_factory.mktemp("three-rows")
    save_dataset(small_dataset(held_out=200), folder / "data")
    trained_search({"seeds": 2, "space": SPACE}, folder / "data", folder / "out")
    return folder


@pytest.fixture
def three_rows(_three_rows, _own_folder, no_tracking):
    """A copy in `out` of a search whose rows are s2p, person-rule and all-private. Its dataset."""
    shutil.copytree(_three_rows / "out", "out")
    return _three_rows / "data"
