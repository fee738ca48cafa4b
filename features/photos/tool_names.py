"""The names that labelling tools give to photos, and the names that the photos had before.

| tool | writes | for |
|---|---|---|
| Label Studio | `/data/local-files/?d=trip/IMG%201.jpg` | `trip/IMG 1.jpg` |
| Label Studio | `/data/upload/1/0a1b2c3d-IMG_1.jpg` | `IMG 1.jpg` |
| Roboflow | `IMG-1_jpg.rf.0123456789abcdef0123456789abcdef.jpg` | `IMG 1.jpg` |
"""

import re
import unicodedata
from urllib.parse import unquote

_LOCAL_FILE = re.compile(r"data/local-files/?\?d=(.+)")
_UPLOAD = re.compile(r"(?:data|media)/upload/(?:\d+/)?([^/]+)$")
_ADDRESS = re.compile(r"(https?)://[^/]*/([^?#]*).*|(?:s3|gs|azure-blob)://[^/]*/(.*)")
_UPLOAD_MARK = re.compile(r"[0-9a-f]{8}(?:-|__)(.+)")
_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
_ROBOFLOW_MARK = re.compile(r"(.+?)(?:_[A-Za-z]{3,4})?\.rf\.[0-9A-Za-z]{20,32}")


def path_in_address(name: str) -> str | None:
    """Return the photo's path, if `name` is an address at which a tool serves the photo."""
    name = name.replace("\\", "/")
    if served := _LOCAL_FILE.search(name) or _UPLOAD.search(name):
        path = unquote(served[1])
    elif address := _ADDRESS.fullmatch(name):
        path = unquote(address[2]) if address[1] else address[3]
    else:
        return None
    return unicodedata.normalize("NFC", path).replace("\\", "/")


def unmarked(stem: str) -> str | None:
    """Return a file's name without the hash that a tool has added, if it has one."""
    if marked := _ROBOFLOW_MARK.fullmatch(stem):
        return marked[1]
    marked = _UPLOAD_MARK.fullmatch(stem)
    # A date has eight digits too, and the photos of two days are different photos.
    return marked[1] if marked and not _DATE.match(stem) else None


def is_from_roboflow(name: str) -> bool:
    return ".rf." in name


def without_punctuation(stem: str) -> str:
    """Return the words of a name. Tools replace or drop its spaces, dots and brackets."""
    # Many scripts write their vowels as marks, which `\w` does not match.
    kept = (each if unicodedata.category(each)[0] in "LMN" else " " for each in stem)
    return " ".join("".join(kept).split()) or stem
