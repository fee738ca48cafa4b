"""The features of each photo by stage, so that no photo goes through a network twice."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np

from privtune.core.errors import InputError
from privtune.features.dataset import Floats
from privtune.features.extraction.stages import OutputSchema

CACHE_FILE = "extraction-cache.sqlite"

# The column `photo` holds the digest of a photo, and the column `stage` the key of a stage.
_TABLES = """
PRAGMA synchronous = NORMAL;
CREATE TABLE IF NOT EXISTS files (file TEXT PRIMARY KEY, stamp TEXT, photo TEXT);
CREATE TABLE IF NOT EXISTS unreadable (photo TEXT PRIMARY KEY, reason TEXT);
CREATE TABLE IF NOT EXISTS stages (stage TEXT PRIMARY KEY, output TEXT);
CREATE TABLE IF NOT EXISTS features (stage TEXT, photo TEXT, data BLOB, PRIMARY KEY (stage, photo));
"""


class FeatureCache:
    """The SQLite file that an extraction keeps in its output folder.

    A photo is identified by its digest, the SHA-256 of its file. So a photo that is moved or
    renamed is not computed again. A stage is identified by `Stage.key`. The embeddings of
    concepts are stored in the same way, by the digest of their phrase.
    """

    def __init__(self, folder: Path) -> None:
        self._database = sqlite3.connect(folder / CACHE_FILE)
        try:
            self._database.executescript(_TABLES)
        except sqlite3.DatabaseError as error:
            raise InputError(
                f"{folder / CACHE_FILE}: {error}. Empty this file to start anew."
            ) from None

    def close(self) -> None:
        self._database.commit()
        self._database.close()

    def digest_of(self, file: str, status: os.stat_result) -> str | None:
        """Return the stored digest of a file, or None if the file is new or was touched since."""
        query = "SELECT photo FROM files WHERE file = ? AND stamp = ?"
        return self._select_text(query, file, _change_stamp(status))

    def store_digest(self, file: str, status: os.stat_result, digest: str) -> None:
        row = (file, _change_stamp(status), digest)
        self._database.execute("REPLACE INTO files VALUES (?, ?, ?)", row)

    def unreadable_reason(self, digest: str) -> str | None:
        """Return why a photo could not be decoded, if an earlier attempt failed."""
        return self._select_text("SELECT reason FROM unreadable WHERE photo = ?", digest)

    def store_unreadable(self, digest: str, reason: str) -> None:
        self._database.execute("REPLACE INTO unreadable VALUES (?, ?)", (digest, reason))

    def schema(self, stage_key: str) -> OutputSchema:
        """Return the schema of a stage. It is stored before any of the stage's features."""
        query = "SELECT output FROM stages WHERE stage = ?"
        (text,) = self._database.execute(query, (stage_key,)).fetchone()
        return OutputSchema(**json.loads(text))

    def store_schema(self, stage_key: str, schema: OutputSchema) -> None:
        row = (stage_key, json.dumps(vars(schema)))
        self._database.execute("REPLACE INTO stages VALUES (?, ?)", row)

    def has_features(self, stage_key: str, digest: str) -> bool:
        query = "SELECT photo FROM features WHERE stage = ? AND photo = ?"
        return self._select_text(query, stage_key, digest) is not None

    def features(self, stage_key: str, digests: Iterable[str]) -> list[Floats]:
        """Return a stage's `[rows, width]` for each photo."""
        width = self.schema(stage_key).width
        query = "SELECT data FROM features WHERE stage = ? AND photo = ?"
        rows_by_photo = []
        for digest in digests:
            (data,) = self._database.execute(query, (stage_key, digest)).fetchone()
            rows_by_photo.append(np.frombuffer(data, np.float32).reshape(-1, width))
        return rows_by_photo

    def store_features(self, digest: str, by_stage_key: Mapping[str, Floats]) -> None:
        """Store a photo's features and commit, so that they survive if the process is killed."""
        rows = [(key, digest, array.tobytes()) for key, array in by_stage_key.items()]
        with self._database:
            self._database.executemany("REPLACE INTO features VALUES (?, ?, ?)", rows)

    def _select_text(self, query: str, *values: str) -> str | None:
        row = self._database.execute(query, values).fetchone()
        return None if row is None else str(row[0])


def _change_stamp(status: os.stat_result) -> str:
    """Return text that changes whenever the file does, without reading the file."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
