"""The dataset folder: Parquet tables and a manifest. docs/formats.md describes it."""

import json
import shutil
import uuid
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.core.files import is_vacant, read_manifest
from privtune.core.storage import shown, writable
from privtune.features.dataset import SPLITS, Dataset, Detections, Floats, Photos, Vectors

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_BLOCK_ROWS = 512
_BOX = ("left", "top", "width", "height")


def save_dataset(dataset: Dataset, out: str | Path) -> Path:
    """Write `dataset` to the new or empty folder `out`, all or nothing.

    A folder that already holds this very dataset is left as it is. Any other content is refused.
    """
    with writable(out, "import", MANIFEST) as (folder, _):
        check_usable(folder)
        if is_vacant(folder):
            replace_dataset(dataset, folder)
        elif load_dataset(folder).fingerprint != dataset.fingerprint:
            raise occupied(Path(out))
    return Path(out)


def check_usable(out: Path) -> None:
    """Refuse, before any long work, a folder that `save_dataset` could never take."""
    if not is_vacant(out) and not (out / MANIFEST).is_file():
        raise occupied(out)


def occupied(out: Path) -> InputError:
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
        # A folder without a manifest is not a dataset, so it goes first and comes last.
        if (out / MANIFEST).exists():
            old = read_manifest(out / MANIFEST, "dataset", FORMAT_VERSION)["vectors"]
            (out / MANIFEST).unlink()
            for file in out.glob("*.parquet"):
                if file.stem in old:
                    file.unlink()
        for file in sorted(scratch.iterdir(), key=lambda file: file.name == MANIFEST):
            file.replace(out / file.name)
    finally:
        shutil.rmtree(scratch)


def load_dataset(folder: Path) -> Dataset:
    """Open a dataset folder and check its content against its fingerprint."""
    manifest = read_manifest(folder / MANIFEST, "dataset", FORMAT_VERSION)
    try:
        dataset = _read(folder, manifest)
        intact = dataset.fingerprint == manifest["fingerprint"]
    except (OSError, KeyError, TypeError, ValueError, pa.ArrowException) as error:
        raise InputError(f"{folder}: the dataset is damaged: {error}") from None
    if not intact:
        raise InputError(
            f"{folder}: the dataset was changed after it was written: its content does not "
            f"match the fingerprint in {MANIFEST}. Make it again."
        )
    return dataset


def _write(dataset: Dataset, folder: Path) -> None:
    images = {
        "image": pa.array(dataset.images, pa.string()),
        "label": _names(dataset.labels, dataset.classes or ()),
        "split": _names(dataset.splits, SPLITS),
    }
    if dataset.photos:
        images["file"] = pa.array(dataset.photos.files, pa.string())
        images["sha256"] = pa.array(dataset.photos.digests, pa.string())
    pq.write_table(pa.table(images), folder / "images.parquet")

    found = dataset.detections
    entities = {
        "image": _names(found.image, dataset.images),
        "entity": _names(found.entity, dataset.entities),
    }
    if found.confidence is not None:
        entities["confidence"] = pa.array(found.confidence)
    if found.box is not None:
        entities |= dict(zip(_BOX, map(pa.array, found.box.T), strict=True))
    pq.write_table(pa.table(entities), folder / "entities.parquet")

    for name, vectors in dataset.vectors.items():
        _write_vectors(vectors, folder / f"{name}.parquet")

    manifest = {
        "format": "privtune-dataset",
        "format_version": FORMAT_VERSION,
        "name": dataset.name,
        "fingerprint": dataset.fingerprint,
        "synthetic": dataset.synthetic,
        "classes": dataset.classes,
        "provenance": dataset.provenance,
        "photos": dataset.photos.root if dataset.photos else None,
        "vectors": {name: vectors.width for name, vectors in dataset.vectors.items()},
        "entities": dataset.entities,
        "scenes": dataset.scenes,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _read(folder: Path, manifest: dict[str, Any]) -> Dataset:
    images = pq.ParquetFile(folder / "images.parquet").read()
    found = pq.ParquetFile(folder / "entities.parquet").read()
    names = images["image"].to_pylist()
    classes, root = manifest["classes"], manifest["photos"]
    has_boxes = _BOX[0] in found.column_names
    return Dataset(
        name=manifest["name"],
        images=names,
        classes=(classes[0], classes[1]) if classes else None,
        labels=_positions(images["label"], classes or (), np.int8),
        splits=_positions(images["split"], SPLITS, np.int8),
        entities=manifest["entities"],
        detections=Detections(
            _positions(found["image"], names, np.int32),
            _positions(found["entity"], manifest["entities"], np.int32),
            found["confidence"].to_numpy() if "confidence" in found.column_names else None,
            np.stack([found[side].to_numpy() for side in _BOX], axis=1) if has_boxes else None,
        ),
        scenes=manifest["scenes"],
        vectors={
            name: Vectors(width, partial(_read_vectors, folder.resolve() / f"{name}.parquet"))
            for name, width in manifest["vectors"].items()
        },
        photos=root and Photos(root, images["file"].to_pylist(), images["sha256"].to_pylist()),
        synthetic=manifest["synthetic"],
        provenance=manifest["provenance"],
    )


def _names(positions: NDArray[Any], vocabulary: Sequence[str]) -> Any:
    return pa.array(vocabulary, pa.string()).take(pa.array(positions, mask=positions < 0))


def _positions(column: Any, vocabulary: Sequence[str], dtype: type[Any]) -> NDArray[Any]:
    positions = pc.index_in(column, value_set=pa.array(vocabulary, pa.string()))
    return np.asarray(positions.fill_null(-1).to_numpy(), dtype)


def _write_vectors(vectors: Vectors, path: Path) -> None:
    schema = pa.schema([("values", pa.list_(pa.float32(), vectors.width))])
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for block in vectors.blocks():
            values = pa.FixedSizeListArray.from_arrays(block.ravel(), vectors.width)
            writer.write_table(pa.table([values], schema=schema), row_group_size=_BLOCK_ROWS)


def _read_vectors(path: Path) -> Iterator[Floats]:
    with pq.ParquetFile(path) as file:
        for group in range(file.num_row_groups):
            values = file.read_row_group(group)["values"].combine_chunks()
            yield values.flatten().to_numpy().reshape(len(values), values.type.list_size)
