"""The features of each photo by stage, so that no photo goes through a network twice."""

import json
import os
import sqlite3
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from privtune.core.errors import InputError
from privtune.features.dataset import Floats
from privtune.features.extraction.stages import Output

CACHE_FILE = "extraction-cache.sqlite"

_SCHEMA = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS files (file TEXT PRIMARY KEY, stamp TEXT, photo TEXT);
CREATE TABLE IF NOT EXISTS unreadable (photo TEXT PRIMARY KEY, reason TEXT);
CREATE TABLE IF NOT EXISTS stages (stage TEXT PRIMARY KEY, output TEXT);
CREATE TABLE IF NOT EXISTS features (stage TEXT, photo TEXT, data BLOB, PRIMARY KEY (stage, photo));
"""


class Cache:
    """A photo is known by the SHA-256 of its file, so it can be moved and renamed for free."""

    def __init__(self, folder: Path) -> None:
        self._database = sqlite3.connect(folder / CACHE_FILE)
        try:
            self._database.executescript(_SCHEMA)
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{folder / CACHE_FILE}: {error}. Empty this file to start anew."
            ) from None

    def close(self) -> None:
        self._database.commit()
        self._database.close()

    def photo_in(self, file: str, stat: os.stat_result) -> str | None:
        """Return the hash that a file had, unless it was touched since."""
        query = "SELECT photo FROM files WHERE file = ? AND stamp = ?"
        return self._text(query, file, _stamp(stat))

    def note_file(self, file: str, stat: os.stat_result, photo: str) -> None:
        self._database.execute("REPLACE INTO files VALUES (?, ?, ?)", (file, _stamp(stat), photo))

    def why_unreadable(self, photo: str) -> str | None:
        return self._text("SELECT reason FROM unreadable WHERE photo = ?", photo)

    def note_unreadable(self, photo: str, reason: str) -> None:
        self._database.execute("REPLACE INTO unreadable VALUES (?, ?)", (photo, reason))

    def output(self, stage: str) -> Output:
        return Output(
            **json.loads(self._text("SELECT output FROM stages WHERE stage = ?", stage) or "")
        )

    def note_output(self, stage: str, output: Output) -> None:
        self._database.execute(
            "REPLACE INTO stages VALUES (?, ?)", (stage, json.dumps(vars(output)))
        )

    def has(self, stage: str, photo: str) -> bool:
        query = "SELECT photo FROM features WHERE stage = ? AND photo = ?"
        return self._text(query, stage, photo) is not None

    def features(self, stage: str, photo: str, width: int) -> Floats:
        query = "SELECT data FROM features WHERE stage = ? AND photo = ?"
        (data,) = self._database.execute(query, (stage, photo)).fetchone()
        return np.frombuffer(data, np.float32).reshape(-1, width)

    def add(self, photo: str, features: Mapping[str, Floats]) -> None:
        """Store a photo's features by stage. From here on they survive a kill."""
        rows = [(stage, photo, array.tobytes()) for stage, array in features.items()]
        with self._database:
            self._database.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)

    def _text(self, query: str, *values: str) -> str | None:
        row = self._database.execute(query, values).fetchone()
        return None if row is None else str(row[0])


def _stamp(stat: os.stat_result) -> str:
    return f"{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
