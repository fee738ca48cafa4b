"""A dataset from a user's label, entity and scene tables."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from privtune.core.errors import InputError
from privtune.features.dataset import SCENES, Dataset, Detections, Vectors
from privtune.features.importing.columns import Columns
from privtune.features.importing.image_names import ImageNames
from privtune.features.importing.labels import encode_labels, read_labels
from privtune.features.importing.scene_table import read_scenes
from privtune.features.importing.tables import Table
from privtune.features.store import save_dataset

log = logging.getLogger("privtune")
_Instance = tuple[int, str, float | None]
"""The image's position, the entity and the confidence."""


def import_tables(
    labels: str | Path,
    *,
    out: str | Path,
    entities: str | Path | None = None,
    scenes: str | Path | None = None,
    positive: str | None = None,
    names: str | Path | None = None,
    columns: Mapping[str, str | None] | None = None,
) -> Dataset:
    """Make a dataset from tables, write it to the folder `out` and return it.

    Args:
        labels: a table of `image`, `label` and, optionally, `split`.
        entities: a table of `image`, `entity` and, optionally, `confidence`, with a row per
            detected instance. An image with no row has no entities. Also COCO JSON, or a folder
            of Ultralytics label files.
        scenes: a table of `image` and a numeric column per scene, with a row per image.
        positive: the class whose recall matters. `private` needs no naming.
        names: the file with the class names for `entities`, or `coco`.
        columns: the headers that stand for `image`, `label`, `split`, `entity` or `confidence`.
    """
    headers = Columns(columns)
    known = encode_labels(Path(labels), *read_labels(Path(labels), headers), positive)
    positions = {image: position for position, image in enumerate(known.images)}
    found: Iterable[_Instance] = ()
    if entities and (Path(entities).is_dir() or Path(entities).suffix.lower() == ".json"):
        found = _from_other_tools(Path(entities), names, positions)
    elif names:
        raise InputError(f"--names {names}: it goes with --entities as JSON or as a folder.")
    elif entities:
        found = _from_table(Path(entities), positions, headers)
    vocabulary, detections = _encode(list(found))
    if entities and not vocabulary:
        raise InputError(f"{entities}: holds no entity.")
    scene_names, logits = read_scenes(Path(scenes), positions, headers) if scenes else ([], None)
    files = {"labels": labels, "entities": entities, "scenes": scenes}
    headers.check_seen([file for file in files.values() if file])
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
    _warn_of_twins(entities, vocabulary)
    return dataset


def _from_table(path: Path, positions: Mapping[str, int], headers: Columns) -> Iterator[_Instance]:
    table = Table(path, ("image", "entity"), headers)
    image_at, entity_at = table.required_column("image"), table.required_column("entity")
    confidence_at = table.column("confidence")
    for cells in table:
        image, confidence = table.position(cells[image_at], positions), None
        if not cells[entity_at]:
            if confidence_at is not None and cells[confidence_at]:
                raise table.error("a confidence, but no entity.")
            continue  # how a join writes an image with no entities
        if confidence_at is not None:
            confidence = table.number(cells[confidence_at], "the confidence")
            if not 0 <= confidence <= 1:
                raise table.error(f"the confidence is {cells[confidence_at]}, outside 0 to 1.")
        yield image, cells[entity_at], confidence


def _from_other_tools(
    path: Path, names: str | Path | None, positions: Mapping[str, int]
) -> Iterator[_Instance]:
    from privtune.features.importing.detection_files import read_detections

    images, first = ImageNames(positions), None
    for found in read_detections(path, names):
        first = first or found
        if (found.confidence is None) != (first.confidence is None):
            raise InputError(f"{found.where}: only one of this and {first.where} has a confidence.")
        if found.confidence is not None and not 0 <= found.confidence <= 1:
            raise InputError(
                f"{found.where}: the confidence is {found.confidence}, outside 0 to 1."
            )
        yield images.position(found.image, found.where), found.entity, found.confidence


def _encode(found: list[_Instance]) -> tuple[list[str], Detections]:
    images, names, confidences = zip(*found, strict=True) if found else ((), (), (None,))
    codes = {name: code for code, name in enumerate(sorted(set(names)))}
    known = None if confidences[0] is None else confidences
    return list(codes), Detections.ordered(images, [codes[name] for name in names], known)


def _warn_of_twins(source: str | Path | None, entities: list[str]) -> None:
    """They are not merged, because ImageNet has both the dog Cardigan and the cardigan."""
    first: dict[str, str] = {}
    twins = [(first[e.casefold()], e) for e in entities if first.setdefault(e.casefold(), e) != e]
    if twins:
        shown = "; ".join(f"{one!r} and {other!r}" for one, other in twins[:3])
        log.warning(
            "%s: names that differ only in letter case count as different entities: %s%s.",
            source,
            shown,
            f"; and {len(twins) - 3:,} more" if twins[3:] else "",
        )
