"""The folder that is the record of a search. docs/formats.md describes it."""

import dataclasses
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import TypeAdapter, ValidationError

from privtune.core.errors import InputError
from privtune.core.files import read_manifest, write_bytes
from privtune.search.store.records import Record

if TYPE_CHECKING:
    from privtune.core.s3 import S3Folder

FORMAT_VERSION = 2
MANIFEST = "search.json"


@dataclass(frozen=True)
class Manifest:
    """What stays the same for the life of a search."""

    id: str
    name: str
    objectives: list[str]
    sampler: str
    racing: bool
    folds: int
    table: str | None
    keys: list[str]
    """The keys that the space names."""
    varying: list[str]
    """The keys that tell configurations apart."""
    dataset: dict[str, Any]
    """What `privtune data stats --json` says of the dataset."""

    @property
    def objective(self) -> str:
        """The objective that ranks the configurations."""
        return self.objectives[0]


_MANIFEST = TypeAdapter(Manifest)
_RECORD = TypeAdapter(Record)


class SearchFolder:
    """Knows where each file of a search is, and reads and writes its records.

    Args:
        remote: the search's place on S3. Each file is then uploaded before `write` returns.
    """

    def __init__(self, path: str | Path, remote: "S3Folder | None" = None) -> None:
        self.path = Path(path)
        self._remote = remote
        self.manifest_file = self.path / MANIFEST
        self.spec_file = self.path / "spec.yaml"
        self.runs_file = self.path / "runs.parquet"
        self.summary_file = self.path / "summary.csv"
        self.report_file = self.path / "report.html"
        self.images_file = self.path / "images.parquet"
        self.study_file = self.path / "study.log"
        self.seconds_file = self.path / "seconds.txt"
        self.model = self.path / "model"
        self.code = self.path / "code"
        self.weights = self.path / "weights"
        self.checkpoints = self.path / "checkpoints"
        self.errors = self.path / "errors"
        self._records = self.path / "records"
        self._rounds = self.path / "rounds"

    def write(self, file: Path, data: bytes | str) -> None:
        write_bytes(file, data.encode() if isinstance(data, str) else data)
        if self._remote:
            self._remote.put(file.relative_to(self.path).as_posix(), file)

    def delete(self, file: Path) -> None:
        if self._remote and file.exists():
            self._remote.delete(file.relative_to(self.path).as_posix())
        file.unlink(missing_ok=True)

    def manifest(self) -> Manifest:
        try:
            stored = read_manifest(self.manifest_file, "search", FORMAT_VERSION)
            return _MANIFEST.validate_python(stored)
        except ValidationError:
            raise InputError(f"{self.manifest_file}: damaged.") from None

    def write_manifest(self, manifest: Manifest) -> None:
        header = {"format": "privtune-search", "format_version": FORMAT_VERSION}
        self.write(self.manifest_file, json.dumps(header | vars(manifest), indent=1) + "\n")

    def add(self, record: Record, curves: Mapping[str, list[float]], correct: bytes) -> None:
        """Store a run. Its file is named after it, so no run is ever there twice."""
        stored = dataclasses.asdict(record) | {"curves": curves, "right": correct.hex()}
        self.write(self._records / f"{record.id}.json", json.dumps(stored))

    def remove(self, record: Record) -> None:
        """Delete a run that has no weights, so that it counts as still to do."""
        self.delete(self.traceback_file(record))
        self.delete(self._records / f"{record.id}.json")

    def records(self, ids: Iterable[str] | None = None) -> Iterator[Record]:
        """Yield the stored runs. A file that was cut short counts as a run still to do."""
        if ids is None:
            ids = sorted(file.stem for file in self._records.glob("*.json"))
        for id_ in ids:
            try:
                yield _RECORD.validate_json((self._records / f"{id_}.json").read_bytes())
            except ValidationError:
                continue

    def curves(self, record: Record) -> dict[str, list[float]]:
        """Return a run's values at each epoch. They stay on disk, so that memory stays flat."""
        return dict(self._read_record_file(record)["curves"])

    def correct(self, record: Record) -> bytes:
        """Return a bit per test image, the positive ones first: whether the run got it right."""
        return bytes.fromhex(self._read_record_file(record)["right"])

    def scores_file(self, record: Record) -> Path:
        """Return where a finished run's score for each image is. `images.py` reads it."""
        return self.path / "scores" / f"{record.id}.safetensors"

    def traceback_file(self, record: Record) -> Path:
        """Return where the traceback of a failed run is, if it has one."""
        return self.errors / f"{record.id}.txt"

    def add_round(self, number: int, proposals: list[dict[str, Any]]) -> None:
        self.write(self._rounds / f"{number:06}.json", json.dumps(proposals))

    def round(self, number: int) -> list[dict[str, Any]]:
        """Return what a sampler proposed in a round. One that was cut short is drawn again."""
        try:
            return list(json.loads((self._rounds / f"{number:06}.json").read_bytes()))
        except (FileNotFoundError, ValueError):
            return []

    def _read_record_file(self, record: Record) -> Any:
        return json.loads((self._records / f"{record.id}.json").read_bytes())
