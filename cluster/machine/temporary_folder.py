"""A temporary folder for Ray whose path is short enough for the sockets in it."""

import os
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from privtune.core.errors import PrivtuneError

_MAX_PATH_BYTES = 28
"""A socket's path holds 103 bytes on macOS and 107 on Linux, and Ray adds up to 75."""
_SHORT_FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def ray_temporary_folder() -> Iterator[Path]:
    """Yield a value for `RAY_TMPDIR` that leads to the folder which the user chose."""
    folder = _chosen_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PrivtuneError(
            f"{folder}: Ray cannot keep its files there: {error.strerror}. Set RAY_TMPDIR to "
            "another folder."
        ) from None

    with short_path(folder) as path:
        yield path


@contextmanager
def short_path(folder: Path) -> Iterator[Path]:
    """Yield `folder`, or a symbolic link to it if its path is too long for sockets.

    With a link, logs and spilled objects stay on the disk that a batch system provides for them.
    """
    if len(os.fsencode(folder)) <= _MAX_PATH_BYTES:
        yield folder
        return

    with _short_folder(folder) as short:
        link = Path(short, "t")
        link.symlink_to(folder)
        yield link


def _chosen_folder() -> Path:
    # Like Ray, this ignores the TMPDIR of macOS, which is always long.
    general = os.environ.get("TMPDIR") if sys.platform == "linux" else None
    return Path(os.environ.get("RAY_TMPDIR") or general or "/tmp").absolute()


def _short_folder(long_folder: Path) -> tempfile.TemporaryDirectory[str]:
    for parent in _SHORT_FOLDERS:
        with suppress(OSError):
            return tempfile.TemporaryDirectory(prefix="privtune-", dir=parent)
    raise PrivtuneError(
        f"{long_folder}: this path is too long for Ray's sockets, and none of "
        f"{', '.join(_SHORT_FOLDERS)} can be written. Choose a temporary folder whose path has "
        f"at most {_MAX_PATH_BYTES} characters."
    )
