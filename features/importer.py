"""A dataset from a user's label, entity and scene tables."""

from collections import Counter
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from privtune.core.errors import InputError
from privtune.features.dataset import SCENES, Dataset, Detections, Floats, Vectors
from privtune.features.labels import encode_labels, read_labels
from privtune.features.store import save_dataset
from privtune.features.tables import Table


def import_tables(
    labels: str | Path,
    *,
    out: str | Path,
    entities: str | Path | None = None,
    scenes: str | Path | None = None,
    positive: str | None = None,
) -> Dataset:
    """Make a dataset from tables, write it to the folder `out` and return it.

    Args:
        labels: a table of `image`, `label` and, optionally, `split`.
        entities: a table of `image`, `entity` and, optionally, `confidence`, with a row per
            detected instance. An image with no row has no entities.
        scenes: a table of `image` and a numeric column per scene, with a row per image.
        positive: the class whose recall matters. `private` needs no naming.
    """
    known = encode_labels(Path(labels), *read_labels(Path(labels)), positive)
    positions = {image: position for position, image in enumerate(known.images)}
    vocabulary, detections = (
        _read_entities(Path(entities), positions) if entities else ([], Detections.ordered([], []))
    )
    scene_names, logits = _read_scenes(Path(scenes), positions) if scenes else ([], None)
    files = {"labels": labels, "entities": entities, "scenes": scenes}
    dataset = Dataset(
        name=Path(out).resolve().name,
        **vars(known),
        entities=vocabulary,
        detections=detections,
        scenes=scene_names,
        vectors={} if logits is None else {SCENES: Vectors.of(logits)},
        provenance={"source": "import"} | {k: Path(file).name for k, file in files.items() if file},
    )
    save_dataset(dataset, out)
    return dataset


def _read_entities(path: Path, positions: Mapping[str, int]) -> tuple[list[str], Detections]:
    table = Table(path, ("image", "entity"))
    image_at, entity_at = table.required_column("image"), table.required_column("entity")
    confidence_at = table.column("confidence")
    images, names, confidences = [], [], []
    for cells in table:
        image = _position(table, cells[image_at], positions)
        if not cells[entity_at]:
            if confidence_at is not None and cells[confidence_at]:
                raise table.error("a confidence, but no entity.")
            continue  # how a join writes an image with no entities
        images.append(image)
        names.append(cells[entity_at])
        if confidence_at is not None:
            confidences.append(table.number(cells[confidence_at], "the confidence"))
            if not 0 <= confidences[-1] <= 1:
                raise table.error(f"the confidence is {cells[confidence_at]}, outside 0 to 1.")
    if not names:
        raise InputError(f"{path}: no entity below the header.")
    codes = {name: code for code, name in enumerate(sorted(set(names)))}
    entities = [codes[name] for name in names]
    return list(codes), Detections.ordered(images, entities, confidences or None)


def _read_scenes(path: Path, positions: Mapping[str, int]) -> tuple[list[str], Floats]:
    table = Table(path, ("image",))
    image_at = table.required_column("image")
    # A column with no name is a row index or a trailing separator.
    columns = sorted((name, at) for at, name in enumerate(table.header) if name and at != image_at)
    name, times = Counter(name for name, _ in columns).most_common(1)[0]
    if times > 1:
        raise InputError(f"{path}: two columns are called {name!r}.")
    rows: dict[int, Floats] = {}
    for cells in table:
        image = _position(table, cells[image_at], positions)
        row = np.array([table.number(cells[at], name) for name, at in columns], np.float32)
        if not np.array_equal(rows.setdefault(image, row), row):
            raise table.error(f"image {cells[image_at]!r} has other scores on an earlier line.")
    if missing := [image for image, position in positions.items() if position not in rows]:
        raise InputError(
            f"{path}: no row for {len(missing):,} of the labelled images, such as {missing[0]!r}."
        )
    return [name for name, _ in columns], np.stack([rows[at] for at in range(len(positions))])


def _position(table: Table, image: str, positions: Mapping[str, int]) -> int:
    if image not in positions:
        raise table.error(f"image {table.image_name(image)!r} is not in the labels.")
    return positions[image]
