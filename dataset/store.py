"""The dataset folder: Parquet tables and a manifest. docs/formats.md describes it."""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from privtune.core.errors import DamagedFileError, InputError
from privtune.core.files import is_vacant, read_manifest, validated
from privtune.core.storage import shown, writable
from privtune.dataset.assignments import SPLITS, TEST, Assignments, draw_folds
from privtune.dataset.dataset import (
    TAGS,
    Dataset,
    Detections,
    Floats,
    Photos,
    Relations,
    Tagging,
    Vectors,
    labels_from_names,
)
from privtune.dataset.partition import most_parts
from privtune.dataset.target import Target

FORMAT_VERSION = 3
MANIFEST = "manifest.json"
ASSIGNMENTS_FILE = "splits.parquet"
_RELATIONS_FILE = "relations.parquet"
_ROWS_PER_GROUP = 512
_BOX_COLUMNS = ("left", "top", "width", "height")
_FOLDS_PREFIX = "fold_of_"
_MOST_STORED_FOLDS = 20
"""Folds are stored for each number of folds up to this. More are drawn when a search starts."""


@dataclass(frozen=True)
class _Manifest:
    """The stored fields. Each of `names` is stored as a field of its own, such as `scenes`."""

    name: str
    fingerprint: str
    synthetic: bool
    classes: tuple[str, ...] | None
    provenance: dict[str, Any]
    photos: str | None
    vectors: dict[str, int]
    words: list[str]
    entities: list[str]
    names: dict[str, list[str]]
    has_assignments: bool
    has_relations: bool = False
    multi_label: bool = False


def save_dataset(dataset: Dataset, out: str | Path) -> Path:
    """Write `dataset` to the new or empty folder `out`, all or nothing.

    A folder that already holds the same dataset is left as it is. Any other content is refused.

    Args:
        dataset: one from `import_tables`, for example.
        out: a folder or an s3:// address.
    """
    with writable(out, "import", MANIFEST) as (folder, _):
        write_once(dataset, folder, out)
    return Path(out)


def write_once(dataset: Dataset, folder: Path, out: str | Path) -> None:
    """Do what `save_dataset` does, in the local `folder` that `writable` gave for `out`."""
    check_output_folder(folder)
    if is_vacant(folder):
        replace_dataset(dataset, folder)
    elif load_dataset(folder).fingerprint != dataset.fingerprint:
        raise occupied_error(Path(out))


def check_output_folder(out: Path) -> None:
    """Refuse, before any long work, a folder that `save_dataset` could never take."""
    if not is_vacant(out) and not (out / MANIFEST).is_file():
        raise occupied_error(out)


def occupied_error(out: Path) -> InputError:
    """Return the error for an output folder whose content must not be overwritten."""
    return InputError(f"{shown(out)}: already holds something else. Choose another --out.")


def replace_dataset(dataset: Dataset, out: Path) -> None:
    """Write `dataset` to `out`, in place of any dataset there. Other files stay."""
    scratch = out / f".{uuid.uuid4().hex}.part"
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be created: {error.strerror}.") from None
    try:
        _write(dataset, scratch)
        # The assignments only grow, so they fit the old dataset too, and no kill can lose them.
        if (scratch / ASSIGNMENTS_FILE).exists():
            (scratch / ASSIGNMENTS_FILE).replace(out / ASSIGNMENTS_FILE)
        # A folder without a manifest is not a dataset. So the old manifest is removed first and
        # the new one arrives last, and nobody can open a mix of old and new tables.
        if (out / MANIFEST).exists():
            old = _read_manifest(out)
            (out / MANIFEST).unlink()
            for file in out.glob("*.parquet"):
                if file.stem in (*old.vectors, *old.words):
                    file.unlink()
        for table in list(scratch.glob("*.parquet")):
            table.replace(out / table.name)
        (scratch / MANIFEST).replace(out / MANIFEST)
    finally:
        shutil.rmtree(scratch)


def load_dataset(folder: Path) -> Dataset:
    """Open a dataset folder and check its content against its fingerprint."""
    manifest = _read_manifest(folder)
    with _refusing_damage(folder):
        dataset = _read(folder, manifest)
        intact = dataset.fingerprint == manifest.fingerprint
    if not intact:
        raise InputError(
            f"{folder}: the dataset was changed after it was written: its content does not "
            f"match the fingerprint in {MANIFEST}. Make it again."
        )
    return dataset


def stated_fingerprint(folder: Path) -> str | None:
    """Return the fingerprint in a folder's manifest, unchecked, or None if it holds no dataset."""
    try:
        return read_manifest(folder / MANIFEST, "dataset", FORMAT_VERSION).get("fingerprint")
    except InputError:
        return None


def previous_dataset(folder: Path) -> Dataset | None:
    """Return the dataset in an output folder, if any, unchecked and without reading its vectors."""
    if not (folder / MANIFEST).is_file():
        return None
    try:
        manifest = _read_manifest(folder)
        with _refusing_damage(folder):
            return _read(folder, manifest)
    except DamagedFileError as error:
        raise InputError(
            f"{error} To make the dataset anew, delete its {MANIFEST}. Its images keep their "
            f"splits if {ASSIGNMENTS_FILE} is there."
        ) from None


def previous_assignments(folder: Path, previous: Dataset | None) -> Assignments | None:
    """Return the splits and folds that an output folder has given out, if any.

    Args:
        previous: the dataset in the folder. In formats 1 and 2, it alone has the splits.
    """
    if (folder / ASSIGNMENTS_FILE).is_file():
        return _read_assignments(folder / ASSIGNMENTS_FILE)
    return None if previous is None else extended(None, previous)


def extended(earlier: Assignments | None, dataset: Dataset) -> Assignments | None:
    """Return the `earlier` assignments with a dataset's images, of which the new ones get folds."""
    if dataset.classes is None:
        return earlier
    earlier = earlier or Assignments([], [], np.empty(0, np.int8), {})
    digests: Sequence[str | None] = dataset.digests or [None] * len(dataset.images)
    rows = earlier.rows(dataset.images, digests)
    gone = np.setdiff1d(np.arange(len(earlier.images)), earlier.rows_by_name(dataset.images))

    in_folds = dataset.splits != TEST
    groups = np.arange(len(in_folds)) if dataset.groups is None else dataset.groups
    strata = Target.split_strata(dataset.labels[in_folds])
    most_folds = min(most_parts(strata, groups[in_folds]), _MOST_STORED_FOLDS)

    folds = {}
    for count in sorted({*range(2, most_folds + 1), *earlier.folds}):
        stored = earlier.folds.get(count, np.full(len(earlier.images), -1, np.int8))
        known = np.append(stored, np.int8(-1))[rows]  # The row -1 of a new image has no fold.
        drawn = draw_folds(dataset.labels, dataset.splits, dataset.groups, count, known)
        folds[count] = np.concatenate([drawn, stored[gone]])
    return Assignments(
        images=[*dataset.images, *(earlier.images[row] for row in gone)],
        digests=[*digests, *(earlier.digests[row] for row in gone)],
        splits=np.concatenate([dataset.splits, earlier.splits[gone]]),
        folds=folds,
    )


def stored_names(content: Mapping[str, Any], sources: object) -> dict[str, Any]:
    """Gather the lists of names that a stored file has under the names of their `sources`."""
    listed = sources if isinstance(sources, dict | list) else ()  # The file may be damaged.
    return {name: content[name] for name in map(str, listed) if name in content}


def _read_manifest(folder: Path) -> _Manifest:
    file = folder / MANIFEST
    content = _upgraded(read_manifest(file, "dataset", FORMAT_VERSION))
    names = stored_names(content, content.get("vectors")) | stored_names(content, content["words"])
    return validated(_Manifest, content | {"names": names}, file)


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    """Return the manifest of any format in today's terms."""
    # Formats 1 and 2 have only the splits of their images, and no table of assignments.
    has_assignments = bool(content.get("classes")) and int(content["format_version"]) >= 3
    words = [] if content.get(TAGS) is None else [TAGS]
    return {"words": words, **content, "has_assignments": has_assignments}


@contextmanager
def _refusing_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise DamagedFileError(f"{path}: damaged: {str(error).rstrip('.')}.") from None


def _write(dataset: Dataset, folder: Path) -> None:
    pq.write_table(_images_table(dataset), folder / "images.parquet")
    pq.write_table(_entities_table(dataset), folder / "entities.parquet")
    if dataset.relations:
        pq.write_table(_relations_table(dataset.relations), folder / _RELATIONS_FILE)
    for name, tagging in dataset.words.items():
        pq.write_table(_tags_table(dataset, tagging), folder / f"{name}.parquet")
    for name, vectors in dataset.vectors.items():
        _write_vectors(vectors, folder / f"{name}.parquet")
    if assignments := dataset.assignments or extended(None, dataset):
        _write_assignments(assignments, folder / ASSIGNMENTS_FILE)

    manifest = {
        "format": "privtune-dataset",
        "format_version": FORMAT_VERSION,
        "name": dataset.name,
        "fingerprint": dataset.fingerprint,
        "synthetic": dataset.synthetic,
        "classes": dataset.classes,
        "multi_label": dataset.multi_label,
        "provenance": dataset.provenance,
        "photos": dataset.photos.root if dataset.photos else None,
        "vectors": {name: vectors.width for name, vectors in dataset.vectors.items()},
        "words": list(dataset.words),
        "has_relations": dataset.relations is not None,
        "entities": dataset.entities,
        **dataset.names,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _images_table(dataset: Dataset) -> Any:
    target = dataset.target
    labels = target.names_of(dataset.labels).tolist() if target else [None] * len(dataset.images)
    columns = {
        "image": pa.array(dataset.images, pa.string()),
        "label": pa.array(labels, pa.string()),
        "split": _to_names(dataset.splits, SPLITS),
    }
    if dataset.photos:
        columns["file"] = pa.array(dataset.photos.files, pa.string())
    digests = dataset.photos.digests if dataset.photos else dataset.digests
    if digests is not None:
        columns["sha256"] = pa.array(digests, pa.string())
    if dataset.group_names is not None:
        columns["group"] = pa.array(dataset.group_names, pa.string())
    if dataset.groups is not None:
        columns["group_number"] = pa.array(dataset.groups)
    if dataset.given_folds is not None:
        columns["fold"] = pa.array(dataset.given_folds)
    if dataset.sizes is not None:
        columns["width"], columns["height"] = map(pa.array, dataset.sizes.T)
    return pa.table(columns)


def _entities_table(dataset: Dataset) -> Any:
    detections = dataset.detections
    columns = {
        "image": _to_names(detections.image, dataset.images),
        "entity": _to_names(detections.entity, dataset.entities),
    }
    if detections.confidence is not None:
        columns["confidence"] = pa.array(detections.confidence)
    if detections.box is not None:
        for name, values in zip(_BOX_COLUMNS, detections.box.T, strict=True):
            columns[name] = pa.array(values)
    return pa.table(columns)


def _relations_table(relations: Relations) -> Any:
    columns = {"subject": pa.array(relations.subject), "object": pa.array(relations.object)}
    if relations.kind is not None:
        columns["relation"] = _to_names(relations.kind, relations.names)
    if relations.weight is not None:
        columns["weight"] = pa.array(relations.weight)
    return pa.table(columns)


def _read_relations(path: Path) -> Relations:
    columns = _read_table(path).to_pydict()
    return Relations.ordered(*map(columns.get, ("subject", "object", "relation", "weight")))


def _tags_table(dataset: Dataset, tagging: Tagging) -> Any:
    images = _to_names(tagging.image, dataset.images)
    return pa.table({"image": images, "tag": _to_names(tagging.tag, tagging.names)})


def _read(folder: Path, manifest: _Manifest) -> Dataset:
    table = _read_table(folder / "images.parquet")
    images = table["image"].to_pylist()
    classes = manifest.classes

    photos = None
    if manifest.photos:
        photos = Photos(manifest.photos, table["file"].to_pylist(), table["sha256"].to_pylist())
    present = table.column_names

    assignments = None
    if manifest.has_assignments:
        assignments = _read_assignments(folder / ASSIGNMENTS_FILE)
        if (assignments.rows_by_name(images) < 0).any():
            raise DamagedFileError(f"{folder / ASSIGNMENTS_FILE}: damaged: it lacks some images.")

    # Vectors are read later, perhaps from another current folder, so their path is absolute.
    vectors = {}
    for name, width in manifest.vectors.items():
        blocks = partial(_read_vectors, folder.resolve() / f"{name}.parquet")
        vectors[name] = Vectors(width, blocks, manifest.names.get(name, ()))
    words = {
        name: _read_tagging(folder / f"{name}.parquet", images, manifest.names[name])
        for name in manifest.words
    }
    return Dataset(
        name=manifest.name,
        images=images,
        classes=classes,
        labels=labels_from_names(table["label"].to_pylist(), classes or (), manifest.multi_label),
        splits=_to_positions(table["split"], SPLITS, np.int8),
        entities=manifest.entities,
        detections=_read_detections(folder / "entities.parquet", images, manifest.entities),
        vectors=vectors,
        words=words,
        photos=photos,
        synthetic=manifest.synthetic,
        provenance=manifest.provenance,
        groups=table["group_number"].to_numpy() if "group_number" in present else None,
        group_names=table["group"].to_pylist() if "group" in present else None,
        digests=table["sha256"].to_pylist() if "sha256" in present else None,
        given_folds=table["fold"].to_numpy() if "fold" in present else None,
        assignments=assignments,
        sizes=np.column_stack([table["width"], table["height"]]) if "width" in present else None,
        relations=_read_relations(folder / _RELATIONS_FILE) if manifest.has_relations else None,
    )


def _read_table(path: Path) -> Any:
    with _refusing_damage(path):
        return pq.ParquetFile(path, page_checksum_verification=True).read()


def _write_assignments(assignments: Assignments, path: Path) -> None:
    columns = {
        "image": pa.array(assignments.images, pa.string()),
        "sha256": pa.array(assignments.digests, pa.string()),
        "split": _to_names(assignments.splits, SPLITS),
    }
    columns |= {f"{_FOLDS_PREFIX}{folds}": fold for folds, fold in assignments.folds.items()}
    # The fingerprint does not cover this table, so it has checksums of its own.
    pq.write_table(pa.table(columns), path, write_page_checksum=True)


def _read_assignments(path: Path) -> Assignments:
    table = _read_table(path)
    with _refusing_damage(path):
        folds = {
            int(name.removeprefix(_FOLDS_PREFIX)): table[name].to_numpy()
            for name in table.column_names
            if name.startswith(_FOLDS_PREFIX)
        }
        splits = _to_positions(table["split"], SPLITS, np.int8)
        return Assignments(table["image"].to_pylist(), table["sha256"].to_pylist(), splits, folds)


def _read_tagging(path: Path, images: Sequence[str], tags: Sequence[str]) -> Tagging:
    table = _read_table(path)
    image = _to_positions(table["image"], images, np.int32)
    return Tagging(tags, image, _to_positions(table["tag"], tags, np.int32))


def _read_detections(path: Path, images: Sequence[str], entities: Sequence[str]) -> Detections:
    table = _read_table(path)
    confidence = None
    if "confidence" in table.column_names:
        confidence = table["confidence"].to_numpy()
    box = None
    if "left" in table.column_names:
        box = np.stack([table[name].to_numpy() for name in _BOX_COLUMNS], axis=1)
    return Detections(
        image=_to_positions(table["image"], images, np.int32),
        entity=_to_positions(table["entity"], entities, np.int32),
        confidence=confidence,
        box=box,
    )


def _to_names(positions: NDArray[Any], vocabulary: Sequence[str]) -> Any:
    """Return a column with the name at each position. The position -1 becomes null."""
    return pa.array(vocabulary, pa.string()).take(pa.array(positions, mask=positions < 0))


def _to_positions(column: Any, vocabulary: Sequence[str], dtype: type[Any]) -> NDArray[Any]:
    """Return the position of each name in a column. Null becomes -1."""
    positions = pc.index_in(column, value_set=pa.array(vocabulary, pa.string()))
    return np.asarray(positions.fill_null(-1).to_numpy(), dtype)


def _write_vectors(vectors: Vectors, path: Path) -> None:
    schema = pa.schema([("values", pa.list_(pa.float32(), vectors.width))])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for block in vectors.blocks():
            values = pa.FixedSizeListArray.from_arrays(block.ravel(), vectors.width)
            writer.write_table(pa.table([values], schema=schema), row_group_size=_ROWS_PER_GROUP)


def _read_vectors(path: Path) -> Iterator[Floats]:
    with _refusing_damage(path), pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            values = file.read_row_group(group)["values"].combine_chunks()
            yield values.flatten().to_numpy().reshape(len(values), values.type.list_size)
