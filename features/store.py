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
from privtune.core.files import read_manifest
from privtune.features.dataset import SPLITS, Dataset, Detections, Floats, Vectors

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
_BLOCK_ROWS = 512


def save_dataset(dataset: Dataset, out: str | Path) -> Path:
    """Write `dataset` to the new or empty folder `out`, all or nothing.

    A folder that already holds this very dataset is left as it is. Any other content is refused.
    """
    out = Path(out)
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        if (out / MANIFEST).is_file() and load_dataset(out).fingerprint == dataset.fingerprint:
            return out
        raise InputError(f"{out}: already holds something else. Choose another --out.")
    target = out.resolve()
    scratch = target.with_name(f".{uuid.uuid4().hex}.part")
    try:
        scratch.mkdir(parents=True)
    except OSError as error:
        raise InputError(f"{out}: cannot be created: {error.strerror}.") from None
    try:
        _write(dataset, scratch)
        target.mkdir(exist_ok=True)
        # The manifest goes last: a folder without one is not a dataset.
        for file in sorted(scratch.iterdir(), key=lambda file: file.name == MANIFEST):
            shutil.move(file, target / file.name)
    finally:
        shutil.rmtree(scratch)
    return out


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
        "label": _names(dataset.labels, dataset.classes),
        "split": _names(dataset.splits, SPLITS),
    }
    pq.write_table(pa.table(images), folder / "images.parquet")

    found = dataset.detections
    entities = {
        "image": _names(found.image, dataset.images),
        "entity": _names(found.entity, dataset.entities),
    }
    if found.confidence is not None:
        entities["confidence"] = pa.array(found.confidence)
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
        "vectors": {name: vectors.width for name, vectors in dataset.vectors.items()},
        "entities": dataset.entities,
        "scenes": dataset.scenes,
    }
    (folder / MANIFEST).write_text(json.dumps(manifest, indent=1) + "\n")


def _read(folder: Path, manifest: dict[str, Any]) -> Dataset:
    images = pq.ParquetFile(folder / "images.parquet").read()
    found = pq.ParquetFile(folder / "entities.parquet").read()
    names = images["image"].to_pylist()
    negative, positive = manifest["classes"]
    return Dataset(
        name=manifest["name"],
        images=names,
        classes=(negative, positive),
        labels=_positions(images["label"], manifest["classes"], np.int8),
        splits=_positions(images["split"], SPLITS, np.int8),
        entities=manifest["entities"],
        detections=Detections(
            _positions(found["image"], names, np.int32),
            _positions(found["entity"], manifest["entities"], np.int32),
            found["confidence"].to_numpy() if "confidence" in found.column_names else None,
        ),
        scenes=manifest["scenes"],
        vectors={
            name: Vectors(width, partial(_read_vectors, folder.resolve() / f"{name}.parquet"))
            for name, width in manifest["vectors"].items()
        },
        synthetic=manifest["synthetic"],
        provenance=manifest["provenance"],
    )


def _names(positions: NDArray[Any], vocabulary: Sequence[str]) -> Any:
    return pa.array(vocabulary, pa.string()).take(positions)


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
