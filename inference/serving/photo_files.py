"""The bytes of a request's photo: from the request itself, or from the folder that the owner named.

A client must not learn anything about other files, not even whether they exist.
"""

import base64
import os
from contextlib import suppress
from pathlib import Path

from privtune.core.errors import InputError
from privtune.core.files import MIB
from privtune.dataset.decoding import UnreadableError
from privtune.features.extraction.driver import MAX_FILE_BYTES

FOLDER_VARIABLE = "PRIVTUNE_PHOTO_FOLDER"


def owners_photo_folder() -> Path | None:
    """Return the folder whose photos a client may name, if the model's owner has given one."""
    name = os.environ.get(FOLDER_VARIABLE)
    if not name:
        return None
    if not Path(name).is_dir():
        raise InputError(f"{FOLDER_VARIABLE}={name}: not a folder.")
    return Path(name).absolute()


def read_photo(photo: str, folder: Path | None) -> bytes:
    """Return the content of a `data:` URI, or of a file below `folder`.

    Raises:
        UnreadableError: with a reason that the client may see.
    """
    if photo.startswith("data:"):
        return _content_of_uri(photo)
    if folder is None:
        raise UnreadableError(
            "not a data: URI. Send the photo as data:image/jpeg;base64,BYTES. The model reads "
            f"paths only if its owner has named a folder in {FOLDER_VARIABLE}"
        )

    # A null character in a path raises ValueError.
    with suppress(OSError, ValueError):
        if file := _file_below(folder, photo):
            if file.stat().st_size > MAX_FILE_BYTES:
                raise UnreadableError(f"larger than the limit of {MAX_FILE_BYTES // MIB} MiB")
            return file.read_bytes()
    raise UnreadableError(f"not a readable file below the folder in {FOLDER_VARIABLE}")


def _content_of_uri(uri: str) -> bytes:
    header, _, content = uri.partition(",")
    if header.endswith(";base64"):
        with suppress(ValueError):
            # Many encoders break their output into lines.
            return base64.b64decode("".join(content.split()), validate=True)
    raise UnreadableError("not a data: URI in base64")


def _file_below(folder: Path, name: str) -> Path | None:
    """Return the file that `name` leads to, if both the name and the file are below `folder`."""
    real_folder = Path(os.path.realpath(folder))
    path = folder / name
    # The name is judged before the disk is asked. A way that leaves the folder and comes back would
    # tell the client that what it passed exists.
    starts_inside = path.is_relative_to(folder) or path.is_relative_to(real_folder)
    if ".." in Path(name).parts or not starts_inside:
        return None

    file = Path(os.path.realpath(path, strict=True))
    return file if file.is_relative_to(real_folder) and file.is_file() else None
