"""Reading the files that the paper's authors published, from zip archives or from folders.

Archives are read in place, so a hostile file name in one can never write to the disk.
"""

import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO, Any

from privtune.core.errors import InputError
from privtune.core.files import MIB

MAX_MEMBER_BYTES = 64 * MIB
MAX_MEMBERS = 1_000_000
_SUFFIX_BY_KIND = {"dets": ".json", "scenes": ".csv", "node_feats": ".json"}
"""The kinds of feature file, by the name of their folder in the archives."""


@dataclass(frozen=True, slots=True)
class Member:
    """A file of an archive or a folder."""

    where: str
    """How an error message names the file."""
    open: Callable[[], IO[bytes]]

    def text(self) -> str:
        try:
            with self.open() as file:
                data = file.read(MAX_MEMBER_BYTES + 1)
        except (OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{self.where}: cannot be read: {error}") from None
        if len(data) > MAX_MEMBER_BYTES:
            raise InputError(
                f"{self.where}: larger than the limit of {MAX_MEMBER_BYTES // MIB} MiB."
            )
        return data.decode("utf-8-sig", errors="replace")

    def json(self) -> Any:
        try:
            return json.loads(self.text())
        except (json.JSONDecodeError, RecursionError) as error:
            raise InputError(f"{self.where}: not valid JSON: {error}") from None


class Archives:
    """An index of the published files in some archives and folders.

    Files are recognised by the last folders of their path, because the folders above those depend
    on how the archives were unpacked.

    Attributes:
        features: each image's file, by (collection, kind of feature) and then by the image's id.
        annotations: the label files, by (curated folder, file name).
        user_tags: the files of users' tags, by curated folder and then by file name.
        files_read: the archives and the unpacked files from which something has been read so far.
    """

    def __init__(self, files: Iterable[Path], open_archives: ExitStack) -> None:
        """Index archives and unpacked files. Of two copies of a file, the later one counts.

        The files can be read until `open_archives` is closed.
        """
        self.features: dict[tuple[str, str], dict[str, Member]] = {}
        self.annotations: dict[tuple[str, str], Member] = {}
        self.user_tags: dict[str, dict[str, Member]] = {}
        self.files_read: set[Path] = set()
        for file in files:
            for name, member in _members(file, open_archives):
                self._add(name, Member(member.where, partial(self._open, member, file)))

    def _open(self, member: Member, file: Path) -> IO[bytes]:
        self.files_read.add(file)
        return member.open()

    def _add(self, name: str, member: Member) -> None:
        path = PurePosixPath(name.replace("\\", "/"))
        if path.name.startswith("."):
            return
        folders = [part.casefold() for part in path.parts[:-1]]
        match folders:
            case [*_, curated_folder, "annotations"]:
                self.annotations[curated_folder, path.name] = member
            case [*_, curated_folder, "annotations", "tags", "user_tags"] if path.suffix == ".tsv":
                self.user_tags.setdefault(curated_folder, {})[path.name] = member
            case [*_, collection, "graph_data", "node_feats", _batch]:
                self._add_features(collection, "node_feats", path, member)
            case [*_, collection, ("dets" | "scenes") as kind, _batch]:
                self._add_features(collection, kind, path, member)

    def _add_features(
        self, collection: str, kind: str, path: PurePosixPath, member: Member
    ) -> None:
        if path.suffix == _SUFFIX_BY_KIND[kind]:
            by_image = self.features.setdefault((collection, kind), {})
            by_image[path.stem] = member


def files_below(root: Path) -> Iterator[Path]:
    for folder, _, names in sorted(os.walk(root)):
        for name in sorted(names):
            yield Path(folder, name)


def _members(path: Path, open_archives: ExitStack) -> Iterator[tuple[str, Member]]:
    """Yield the files of a zip archive with their paths. Any other file is its own only member."""
    if path.suffix.lower() != ".zip":
        yield str(path.absolute()), Member(str(path), partial(io.FileIO, path))
        return

    try:
        archive = open_archives.enter_context(zipfile.ZipFile(path))
    except (OSError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: not a whole zip archive ({error}). Fetch it again.") from None
    if len(archive.infolist()) > MAX_MEMBERS:
        raise InputError(f"{path}: more than the limit of {MAX_MEMBERS:,} files.")
    for info in archive.infolist():
        yield info.filename, Member(f"{path}: {info.filename}", partial(archive.open, info))
