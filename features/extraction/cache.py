"""The features of each photo by stage, so that no photo goes through a network twice."""

import json
import os
import sqlite3
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from privtune.core.errors import InputError
from privtune.dataset.dataset import Floats
from privtune.features.extraction.stages import OutputSchema

if TYPE_CHECKING:
    from privtune.core.s3 import S3Folder

CACHE_FILE = "extraction-cache.sqlite"
_GROWTH_PER_UPLOAD = 1.25
"""A cache goes to S3 whenever it has grown by this factor. These uploads then add up to at most
five times its size, and a lost machine costs at most a fifth of it."""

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

    Args:
        remote: the folder on S3 of which `folder` is the local copy, if it is one.
    """

    def __init__(self, folder: Path, remote: "S3Folder | None" = None) -> None:
        self._file = folder / CACHE_FILE
        self._database = sqlite3.connect(self._file)
        try:
            self._database.executescript(_TABLES)
        except sqlite3.DatabaseError as error:
            shown = f"{remote.address}/{CACHE_FILE}" if remote else self._file
            raise InputError(f"{shown}: {error}. Empty this file to start anew.") from None

        self._remote = remote
        self._uploaded_bytes = self._file.stat().st_size
        # A folder is known as an extraction's by this file, so it must be the first one there.
        if remote and CACHE_FILE not in remote.list():
            remote.put(CACHE_FILE, self._file)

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
        """Store a stage's schema unless it has one. The folder's models rely on its names."""
        row = (stage_key, json.dumps(vars(schema)))
        self._database.execute("INSERT OR IGNORE INTO stages VALUES (?, ?)", row)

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

        if self._remote:
            size = self._file.stat().st_size
            if size >= _GROWTH_PER_UPLOAD * self._uploaded_bytes:
                self._remote.put(CACHE_FILE, self._file)
                self._uploaded_bytes = size

    def _select_text(self, query: str, *values: str) -> str | None:
        row = self._database.execute(query, values).fetchone()
        return None if row is None else str(row[0])


def _change_stamp(status: os.stat_result) -> str:
    """Return text that changes whenever the file does, without reading the file."""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"
