"""The folder that is the record of a search. docs/formats.md describes it."""

import dataclasses
import itertools
import json
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from filelock import FileLock, Timeout
from pydantic import Field, TypeAdapter

from privtune.core.files import read_manifest, validated, write_bytes
from privtune.dataset.measures import declare_users_measures
from privtune.dataset.target import Target
from privtune.results.store.history import History
from privtune.results.store.records import Record
from privtune.results.store.upgrade import upgraded, with_current_inputs

if TYPE_CHECKING:
    from privtune.core.s3 import S3Folder

FORMAT_VERSION = 3
MANIFEST = "search.json"

_log = logging.getLogger("privtune")


@dataclass(frozen=True)
class Manifest:
    """A search as its current spec has it. The id, name, folds and dataset never change."""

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
    history: History = field(default_factory=History)
    measures: list[str] = field(default_factory=list)
    """Those that the spec names beyond the measures of every search."""

    @property
    def objective(self) -> str:
        """The objective that ranks the configurations."""
        return self.objectives[0]

    @property
    def target(self) -> Target:
        return Target.of(self.dataset["classes"], self.dataset["multi_label"])


@dataclass(frozen=True)
class _DatasetFacts:
    """The part of `Manifest.dataset` that the views rely on."""

    name: str
    synthetic: bool
    fingerprint: str
    images: int
    entities: int
    scenes: int
    vectors: dict[str, int]
    splits: dict[str, dict[str, int]]
    classes: list[str]
    multi_label: bool
    split_sizes: dict[str, int]
    provenance: dict[str, Any]


@dataclass(frozen=True)
class _RecordDetails:
    """The long fields of a record's file, which are read only when they are needed."""

    curves: dict[str, list[float]]
    correct: Annotated[str, Field(alias="right", pattern="^([0-9a-f]{2})*$")]


@dataclass(frozen=True)
class _Proposal:
    config: dict[str, Any]
    params: dict[str, Any]


_RECORD = TypeAdapter(Record)
_JSON_OBJECT = TypeAdapter(dict[str, Any])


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
        self.dataset_file = self.path / "dataset.json"
        self.seen_file = self.path / "seen.safetensors"
        self.study_file = self.path / "study.log"
        self.ablation_file = self.path / "ablation.csv"
        self.views = [self.report_file, self.summary_file, self.runs_file, self.ablation_file]
        self.model = self.path / "model"
        self.code = self.path / "code"
        self.measures = self.path / "measures"
        self.weights = self.path / "weights"
        self.preprocessing = self.path / "preprocessing"
        self.checkpoints = self.path / "checkpoints"
        self.errors = self.path / "errors"
        self._records = self.path / "records"
        self._training_lock = self.path / ".training.lock"

    @property
    def seconds_file(self) -> Path:
        """The file with the time that the current stage has spent."""
        return self._stage_folder(self.history().current) / "seconds.txt"

    def write(self, file: Path, data: bytes | str) -> None:
        write_bytes(file, data.encode() if isinstance(data, str) else data)
        self.upload(file)

    def upload(self, file: Path) -> None:
        """Copy a file of the folder to S3, if the search is there."""
        if self._remote:
            self._remote.put(file.relative_to(self.path).as_posix(), file)

    def delete(self, file: Path) -> None:
        if self._remote and file.exists():
            self._remote.delete(file.relative_to(self.path).as_posix())
        file.unlink(missing_ok=True)

    def manifest(self) -> Manifest:
        stored = read_manifest(self.manifest_file, "search", FORMAT_VERSION)
        manifest = validated(Manifest, upgraded("manifest", stored), self.manifest_file)
        validated(_DatasetFacts, manifest.dataset, self.manifest_file)
        declare_users_measures(manifest.measures)
        return manifest

    def write_manifest(self, manifest: Manifest) -> None:
        header = {"format": "privtune-search", "format_version": FORMAT_VERSION}
        content = header | dataclasses.asdict(manifest)
        self.write(self.manifest_file, json.dumps(content, indent=1) + "\n")

    def history(self) -> History:
        """Return what the folder remembers of its specs, which is nothing without a manifest."""
        return self.manifest().history if self.manifest_file.exists() else History()

    @contextmanager
    def training(self) -> Iterator[None]:
        """Make `is_training` true in every process, until the block or this process ends."""
        with FileLock(self._training_lock):
            yield

    def is_training(self) -> bool:
        if not self._training_lock.exists():
            return False
        try:
            with FileLock(self._training_lock, blocking=False):
                return False
        except Timeout:
            return True

    def add(self, record: Record, curves: Mapping[str, list[float]], correct: bytes) -> None:
        """Store a run. Its file is named after it, so no run is ever there twice."""
        stored = _RECORD.dump_python(record, by_alias=True)
        stored |= {"curves": curves, "right": correct.hex()}
        self.write(self._records / f"{record.id}.json", json.dumps(stored))

    def remove(self, record: Record) -> None:
        """Delete a run that has no weights, so that it counts as still to do."""
        self.delete(self.traceback_file(record))
        self.delete(self._records / f"{record.id}.json")

    def records(self) -> Iterator[Record]:
        """Yield the runs that count for the current spec, under the names that it gives them."""
        return filter(self.history().scope.holds, self.all_records())

    def all_records(self) -> Iterator[Record]:
        """Yield those runs, and the ones of earlier specs too."""
        return map(self.history().scope.restate, self.stored_records())

    def stored_records(self, ids: Iterable[str] | None = None) -> Iterator[Record]:
        """Yield the runs as they were stored. A damaged file is a run still to do."""
        if ids is None:
            ids = sorted(file.stem for file in self._records.glob("*.json"))
        for id_ in ids:
            file = self._records / f"{id_}.json"
            try:
                record = _RECORD.validate_python(upgraded("record", _read_object(file)))
            except FileNotFoundError:
                continue
            except ValueError:
                record = None
            if record and record.is_whole:
                yield record
            else:
                _report_damaged_record(file.absolute())

    def curves(self, record: Record) -> dict[str, list[float]]:
        """Return a run's values at each epoch. They stay on disk, so that memory stays flat."""
        return self._details(record).curves

    def correct(self, record: Record) -> bytes:
        """Return a bit per test image, the positive ones first: whether its decision is right."""
        return bytes.fromhex(self._details(record).correct)

    def scores_file(self, record: Record) -> Path:
        """Return where a finished run's score for each image is. `images.py` reads it."""
        return self.path / "scores" / f"{record.id}.safetensors"

    def traceback_file(self, record: Record) -> Path:
        """Return where the traceback of a failed run is, if it has one."""
        return self.errors / f"{record.id}.txt"

    def add_round(self, stage: int, number: int, proposals: list[dict[str, Any]]) -> None:
        self.write(self._round_file(stage, number), json.dumps(proposals))

    def round(self, stage: int, number: int) -> list[dict[str, Any]]:
        """Return what a sampler proposed in a round. One that is damaged is drawn again."""
        file = self._round_file(stage, number)
        try:
            proposals: list[dict[str, Any]] = with_current_inputs(json.loads(file.read_bytes()))
            validated(list[_Proposal], proposals, file)
        except (FileNotFoundError, ValueError):
            return []
        return proposals

    def proposals(self, stage: int) -> list[dict[str, Any]]:
        """Return what a stage's sampler has proposed in all its rounds."""
        rounds = (self.round(stage, number) for number in itertools.count())
        return list(itertools.chain.from_iterable(itertools.takewhile(bool, rounds)))

    def _round_file(self, stage: int, number: int) -> Path:
        return self._stage_folder(stage) / "rounds" / f"{number:06}.json"

    def _stage_folder(self, stage: int) -> Path:
        return self.path / "stages" / str(stage) if stage else self.path

    def _details(self, record: Record) -> _RecordDetails:
        file = self._records / f"{record.id}.json"
        return validated(_RecordDetails, _read_object(file), file)


def _read_object(file: Path) -> dict[str, Any]:
    return _JSON_OBJECT.validate_json(file.read_bytes())


@cache
def _report_damaged_record(file: Path) -> None:
    """Say it once, however many views read the records."""
    _log.warning("%s: damaged, so its run counts as missing. Running the search trains it.", file)
