import json

import pytest

from report_support import first_release_folder, views_and_page, words


@pytest.fixture
def old():
    return first_release_folder()


def change_a_record(folder, change):
    file = min((folder.path / "records").iterdir())
    file.write_text(json.dumps(change(json.loads(file.read_text()))))


def test_a_pruned_run_of_format_1_says_why(old):
    pruned = {"status": "pruned", "val": None, "test": None, "cut": None}
    change_a_record(old, lambda record: record | pruned)
    views, page = views_and_page(old)
    (reason,) = views.runs["pruned_because"].dropna()
    assert "epoch 7 to 8" in reason
    assert reason in words(page, "pruned")


def test_a_record_is_written_under_its_stored_names(old):
    record = next(old.records())
    file = old.path / f"records/{record.id}.json"
    before = json.loads(file.read_text())
    old.add(record, old.curves(record), old.correct(record))
    after = json.loads(file.read_text())
    before["config"] |= {"input": "entities+scenes"}  # Formats 1 and 2 called it `both`.
    assert after.items() >= before.items()


def test_a_record_that_is_no_object_counts_as_missing(old):
    change_a_record(old, list)
    assert len(list(old.records())) == 5
