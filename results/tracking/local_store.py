"""The SQLite file of a local MLflow store: creating it whole, and following it when it moves."""

import sqlite3
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from privtune.results.tracking.tags import SEARCH_TAG, member_tag

_BUSY_SECONDS = 60
_ARTIFACTS = "mlflow-artifacts"
_COLUMNS_WITH_PATHS = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
    ("model_versions", "source"),
)


def artifact_folder(database: Path, search_id: str) -> Path:
    return database.parent / _ARTIFACTS / search_id


def local_path(uri: str) -> Path | None:
    """Return the folder that an address of artifacts names, if it is one on this machine."""
    return Path(unquote(urlsplit(uri).path)) if uri.startswith("file:///") else None


@contextmanager
def connected(database: Path) -> Iterator[sqlite3.Connection]:
    """Open a database for one transaction. This never makes a new one where one was removed."""
    address = f"{database.as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, _BUSY_SECONDS, uri=True)) as connection, connection:
        yield connection


def ensure_created(database: Path, create: Callable[[Path], object]) -> None:
    """Have `create` make the database under another name, which it loses only once it is whole.

    MLflow builds its schema in many steps, and cannot go on after one of them has failed, as on a
    full disk. The caller must hold the database's lock.
    """
    database = database.resolve()
    if database.exists():
        return

    prefix = f".{database.name}.new-"
    scratch = database.with_name(prefix + uuid.uuid4().hex)
    try:
        create(scratch)
        scratch.replace(database)
    finally:
        for remains in database.parent.iterdir():
            if remains.name.startswith(prefix):
                remains.unlink()


def follow_move(database: Path) -> None:
    """Point the store at the artifacts beside it, if their folder was moved or copied.

    MLflow keeps absolute paths, and has no way to change them.
    """
    with connected(database) as connection:
        locations = connection.execute("SELECT DISTINCT artifact_location FROM experiments")
        for (old,) in locations.fetchall():
            folder = local_path(old or "")
            if folder is None or folder.parent.name != _ARTIFACTS:
                continue
            new = artifact_folder(database, folder.name)
            is_left_behind = folder.exists() and not new.exists()
            if folder.resolve() == new.resolve() or is_left_behind:
                continue

            for table, column in _COLUMNS_WITH_PATHS:
                connection.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column} || '/', 1, length(:old) + 1) = :old || '/'",
                    {"old": old, "new": new.as_uri()},
                )


def has_search(database: Path, search_id: str) -> bool:
    query = "SELECT 1 FROM experiment_tags WHERE (key = ? AND value = ?) OR key = ?"
    with suppress(sqlite3.Error), connected(database) as connection:
        found = connection.execute(query, (SEARCH_TAG, search_id, member_tag(search_id)))
        return found.fetchone() is not None
    return False
