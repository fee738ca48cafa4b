"""Checking Ultralytics' files, which two packages install into the same folder.

privtune depends on the build `ultralytics-opencv-headless`. Installing or removing the usual build,
`ultralytics`, replaces or deletes its files, and pip does not notice. OpenCV's builds do the same.
"""

import importlib.util
import re
from pathlib import Path

_OLDEST = (8, 4, 190)
"""The bound in pyproject.toml. An older version may run a checkpoint as a pickle."""
_REMEDY = (
    "Another build of it was installed or removed, which shares its files. To mend that, run: pip "
    "install --force-reinstall --no-deps 'ultralytics-opencv-headless>=8.4.190,<8.5' "
    "opencv-python-headless"
)


def ultralytics_problem() -> str | None:
    """Say what is wrong with the installed files, if anything. Nothing is imported."""
    source = _first_file("ultralytics")
    if source is None:
        return f"Ultralytics' files are missing. {_REMEDY}"
    if _first_file("cv2") is None:
        return f"OpenCV's files are missing. {_REMEDY}"

    stated = re.search(r'^__version__ = "(\d+)\.(\d+)\.(\d+)', source.read_text("utf-8"), re.M)
    if stated and tuple(map(int, stated.groups())) < _OLDEST:
        return f"Ultralytics' files are of the old version {'.'.join(stated.groups())}. {_REMEDY}"
    return None


def _first_file(package: str) -> Path | None:
    spec = importlib.util.find_spec(package)
    return Path(spec.origin) if spec and spec.origin else None
