"""Archives in the formats of the paper's authors, and Zenodo's record of them."""

import hashlib
import json
import zipfile
from pathlib import Path

from privtune.features.importing.zenodo import RECORD_FILE


def write_archives(content, folder="archives"):
    """Write `{archive: {path: text}}` as zip archives, with the record of their sums."""
    Path(folder).mkdir()
    entries = []
    for name, files in content.items():
        file = Path(folder, name)
        with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        entries.append(
            {"key": name, "checksum": f"md5:{hashlib.md5(file.read_bytes()).hexdigest()}"}
        )
    Path(folder, RECORD_FILE).write_text(json.dumps({"id": 15348506, "files": entries}))
    return Path(folder).absolute()
