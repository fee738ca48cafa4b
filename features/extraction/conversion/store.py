"""The converted networks in `PRIVTUNE_CACHE`, which a machine's workers share."""

import hashlib
import json
import shutil
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import Any

from filelock import FileLock

from privtune.core.files import MIB, cache_folder, write_text
from privtune.features.extraction.conversion.graphs import Session, convert
from privtune.features.extraction.faults import first_line, is_out_of_memory
from privtune.features.extraction.networks.base import Forward
from privtune.features.extraction.stages import Stage

_CONVERSION_VERSION = 1
"""Raise this when a change to the conversion or to a network's `Forward` makes graphs stale."""
_OUTCOME_FILE = "outcome.json"
"""It has the `checksums` of the other files, and the `failure` if there was one. It is written
last, so a conversion that was cut short leaves none."""
_PACKAGES_BY_LIBRARY = {
    "ultralytics": ["ultralytics-opencv-headless"],
    "hf": ["transformers", "timm"],
    "checkpoint": ["torchvision"],
    "timm": ["timm"],
}


def move_to_onnx_runtime(forward: Forward, stage: Stage) -> str | None:
    """Make a stage's `forward` compute in ONNX Runtime, or return why it stays in torch."""
    folder = cache_folder() / "onnx" / _graph_key(stage)
    try:
        outcome = _intact_outcome(folder)
        if outcome is None:
            folder.parent.mkdir(parents=True, exist_ok=True)
            with FileLock(folder.with_suffix(".lock")):
                # Another worker may have converted it while this one waited.
                outcome = _intact_outcome(folder) or _convert_into(folder, forward)
    except OSError as error:
        return f"{folder.parent} cannot be written: {error.strerror}. Set PRIVTUNE_CACHE"

    if "failure" in outcome:
        return str(outcome["failure"])
    forward.compute = Session(folder)
    return None


def _graph_key(stage: Stage) -> str:
    """Return a hash of all that shapes the graph. The detector's thresholds apply after it."""
    settings = [stage.settings.get(name) for name in ("size", "max_objects")]
    packages = ["torch", "onnxruntime", *_PACKAGES_BY_LIBRARY[stage.weights.library]]
    inputs = [_CONVERSION_VERSION, stage.name, stage.weights.digest, *settings]
    inputs += map(version, packages)
    return hashlib.sha256(json.dumps(inputs).encode()).hexdigest()[:16]


def _intact_outcome(folder: Path) -> dict[str, Any] | None:
    try:
        outcome: dict[str, Any] = json.loads((folder / _OUTCOME_FILE).read_bytes())
        return outcome if outcome["checksums"] == _checksums(folder) else None
    except (OSError, ValueError, LookupError, TypeError):
        return None


def _convert_into(folder: Path, forward: Forward) -> dict[str, Any]:
    # Files are removed and never overwritten, because a running worker may have them mapped.
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        convert(forward, folder)
        outcome: dict[str, Any] = {"checksums": _checksums(folder)}
    except Exception as error:  # The libraries' errors have no common base.
        shutil.rmtree(folder)
        # A lack of space or memory says nothing about the network, so it is not remembered.
        if isinstance(error, OSError) or is_out_of_memory(error):
            raise
        folder.mkdir()
        outcome = {"checksums": {}, "failure": first_line(error).rstrip(".")}
    write_text(folder / _OUTCOME_FILE, json.dumps(outcome))
    return outcome


def _checksums(folder: Path) -> dict[str, int]:
    checksums = {}
    for path in folder.glob("[!.]*"):
        if path.name == _OUTCOME_FILE:
            continue
        checksum = 0
        with path.open("rb") as file:
            while block := file.read(MIB):
                checksum = zlib.crc32(block, checksum)
        checksums[path.name] = checksum
    return checksums
