"""The address of an SQLite file. It is a URL, in which `?` and `%` have meanings of their own."""

import re
from pathlib import Path, PurePath
from urllib.parse import quote, unquote

_PREFIX = "sqlite:///"


def sqlite_uri(file: PurePath) -> str:
    return _PREFIX + re.sub("[%?#]", lambda mark: quote(mark[0]), str(file))


def sqlite_file(uri: str) -> Path | None:
    """Return the database file that a URI names, or None if it is another kind of store."""
    if not uri.startswith(_PREFIX):
        return None
    path, _, _ = uri.removeprefix(_PREFIX).partition("?")
    return Path(unquote(path)).absolute()
