"""An extraction to a real S3 store, killed and run again."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from privtune.core.s3 import S3Folder
from privtune.core.storage import readable, writable
from privtune.features import open_dataset

from lab import empty_lab
from support import write_photos

pytestmark = pytest.mark.system

OUT = "s3://bucket/made"
NAMES = [f"{kind}/{number}.jpg" for kind in ("private", "public") for number in range(15)]

# The driver is the first process of its namespace, so Ray ends with it. It cannot signal itself.
SCRIPT = """
import os, sys
from pathlib import Path
from privtune.core import s3
from privtune.features import extract

def die_midway(progress):
    if progress.photos_done == int(sys.argv[3]):
        os._exit(9)

s3.LEASE_SECONDS = 3
options = {"detector": "none", "scene_model": sys.argv[2], "scene_size": 64, "workers": 1}
made = extract(sys.argv[1], out=sys.argv[4], on_progress=die_midway, **options)
Path("computed").write_text(str(made.computed["scenes"]))
"""


def test_a_killed_extraction_goes_on_here_and_on_another_machine(seeded_models, monkeypatch):
    photos = write_photos("photos", NAMES).absolute()
    with empty_lab() as lab:
        for name, value in lab.variables.items():
            monkeypatch.setenv(name, value)
        lab.start_storage()
        lab.make_bucket("bucket")

        def run(machine, dies_at=-1):
            """Return how many photos were computed, or None if the process has died."""
            variables = lab.variables | {"PRIVTUNE_CACHE": str(lab.folder / machine)}
            arguments = [photos, seeded_models["scene_model"], dies_at, OUT]
            lab.start(machine, [sys.executable, "-c", SCRIPT, *arguments], variables)
            status = lab.processes[machine].wait(150)
            assert status in (0, 9), (lab.folder / f"{machine}.log").read_text()
            return None if status else int(Path(lab.folder, "computed").read_text())

        # Another machine has only what was uploaded on the way, and must wait for the lease.
        assert run("first", dies_at=20) is None
        assert list(S3Folder(OUT).list()) == ["extraction-cache.sqlite"]
        uploaded = cached_photos(OUT)
        assert 10 <= uploaded <= 20
        assert run("second", dies_at=29) is None
        assert cached_photos(OUT) >= uploaded

        # The same machine still has all that it had done.
        assert cached_photos(OUT) < 29
        assert run("second") == 1
        assert sorted(open_dataset(OUT).images) == sorted(NAMES)

        # The first machine's copy is out of date by now, and gives way.
        assert run("first") == 0

        # A table that a dataset no longer has, such as its users' tags, does not stay on S3.
        with writable(OUT, "extraction", "manifest.json") as (folder, _):
            (folder / "scenes.parquet").unlink()
        assert "scenes.parquet" not in S3Folder(OUT).list()


def cached_photos(address):
    with closing(sqlite3.connect(readable(address) / "extraction-cache.sqlite")) as cache:
        return cache.execute("SELECT count(*) FROM features").fetchone()[0]
