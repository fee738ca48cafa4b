"""A dataset from a user's label, entity, tag and scene tables."""

import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from privtune.core.errors import InputError
from privtune.core.storage import writable
from privtune.features.dataset import SCENES, Dataset, Detections, Vectors
from privtune.features.importing.grouping import with_groups
from privtune.features.importing.labels import encode_labels, read_labels
from privtune.features.importing.scene_table import read_scene_table
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import Frame, TableSource, table_source, value_text
from privtune.features.importing.tabular.tables import Table
from privtune.features.importing.tags import read_tags, separator_option
from privtune.features.photos.names import LabelledImageMatcher
from privtune.features.store import MANIFEST, load_dataset, write_once

if TYPE_CHECKING:
    import pandas as pd

log = logging.getLogger("privtune")

_CASE_CLASHES_SHOWN = 3
_NAME_WITHOUT_FOLDER = "imported"


class _Instance(NamedTuple):
    image: int
    """The position among the labelled images."""
    entity: str
    confidence: float | None


def import_tables(
    labels: "str | Path | pd.DataFrame",
    *,
    out: str | Path | None = None,
    entities: "str | Path | pd.DataFrame | None" = None,
    scenes: "str | Path | pd.DataFrame | None" = None,
    tags: "str | Path | pd.DataFrame | None" = None,
    tag_separator: str | None = None,
    positive: str | float | None = None,
    names: str | Path | None = None,
    columns: Mapping[str, str | None] | None = None,
) -> Dataset:
    """Make a dataset from tables, each of which is a file or a pandas data frame.

    Args:
        labels: a table of `image`, `label` and, optionally, `split` and `group`.
        out: the folder to write the dataset to. Without one, it is only returned.
        entities: a table of `image`, `entity` and, optionally, `confidence`, with a row per
            detected instance. An image with no row has no entities. Also COCO JSON, or a folder
            of Ultralytics label files.
        scenes: a table of `image` and a numeric column per scene, with a row per image.
        tags: a table of `image` and the tags that people gave it, with a row per tag, a list in a
            cell or a column per tag. An image with no row has no tags.
        tag_separator: what stands between the tags in a cell: `space`, `comma`, `semicolon`,
            `bar`, `tab`, `newline`, `hashtag`, `brackets`, one character, or `none` if a cell is
            one tag. By default it is decided from the table, and the logger `privtune` says how.
        positive: the class whose recall matters. The default is `private`.
        names: the file with the class names for `entities`, or `coco`.
        columns: the headers that stand for `image`, `label`, `split`, `group`, `entity`,
            `confidence` or `tag`.
    """
    label_source = table_source(labels, "labels")
    entity_source = _optional_source(entities, "entities")
    scene_source = _optional_source(scenes, "scenes")
    tag_source = _optional_source(tags, "tags")
    if tag_separator and not tag_source:
        raise InputError(f"{separator_option(label_source)}: there is no table of tags to split.")
    positive = None if positive is None else value_text(positive)

    headers = Columns(columns)
    label_by_image, split_by_image, groups = read_labels(label_source, headers)
    encoded = encode_labels(label_source, label_by_image, split_by_image, positive)
    positions = {image: position for position, image in enumerate(encoded.images)}

    instances = _read_instances(entity_source, names, positions, headers)
    vocabulary, detections = _encode_instances(instances)
    if entity_source and not vocabulary:
        raise InputError(f"{entity_source}: holds no entity.")

    scene_names: list[str] = []
    vectors = {}
    if scene_source:
        scene_names, scores = read_scene_table(scene_source, positions, headers)
        vectors[SCENES] = Vectors.of(scores)

    tag_names: list[str] = []
    tagging = None
    if tag_source:
        tag_names, tagging = read_tags(tag_source, encoded.images, headers, tag_separator)
        if not tag_names:
            raise InputError(f"{tag_source}: holds no tag of a labelled image.")

    given = {
        "labels": label_source,
        "entities": entity_source,
        "scenes": scene_source,
        "tags": tag_source,
    }
    sources = {role: source for role, source in given.items() if source}
    headers.check_all_found(list(sources.values()))
    origins = {
        role: "data frame" if isinstance(source, Frame) else source.name
        for role, source in sources.items()
    }

    plain = Dataset(
        name=_NAME_WITHOUT_FOLDER if out is None else Path(out).resolve().name,
        **vars(encoded),
        entities=vocabulary,
        detections=detections,
        scenes=scene_names,
        vectors=vectors,
        tags=tag_names,
        tagging=tagging,
        provenance={"source": "import"} | origins,
    )
    if out is None:
        dataset = with_groups(plain, groups, bool(split_by_image), previous=None)
    else:
        with writable(out, "import", MANIFEST) as (folder, _):
            previous = _earlier_import(plain, folder)
            dataset = with_groups(plain, groups, bool(split_by_image), previous)
            write_once(dataset, folder, out)
    _warn_of_case_clashes(entity_source, vocabulary)
    return dataset


def _optional_source(given: object, argument: str) -> TableSource | None:
    is_absent = given is None or (isinstance(given, str) and not given)
    return None if is_absent else table_source(given, argument)


def _earlier_import(plain: Dataset, folder: Path) -> Dataset | None:
    """Return the dataset in `folder`, if the same tables made it and it has no groups."""
    if not (folder / MANIFEST).is_file():
        return None
    previous = load_dataset(folder)
    return previous if previous.fingerprint == plain.fingerprint else None


def _read_instances(
    entities: TableSource | None,
    names: str | Path | None,
    positions: Mapping[str, int],
    headers: Columns,
) -> list[_Instance]:
    """Read what `--entities` names: a table, COCO JSON or a folder of label files."""
    if isinstance(entities, Path) and (entities.is_dir() or entities.suffix.lower() == ".json"):
        return list(_from_detection_files(entities, names, positions))
    if names:
        raise InputError(f"--names {names}: it goes with --entities as JSON or as a folder.")
    if entities:
        return list(_from_table(entities, positions, headers))
    return []


def _from_table(
    source: TableSource, positions: Mapping[str, int], headers: Columns
) -> Iterator[_Instance]:
    table = Table(source, ("image", "entity"), headers)
    image_column = table.required_column("image")
    entity_column = table.required_column("entity")
    confidence_column = table.column("confidence")

    for cells in table:
        image = table.image_position(cells[image_column], positions)
        entity = cells[entity_column]
        confidence_cell = None if confidence_column is None else cells[confidence_column]
        if not entity:
            if confidence_cell:
                raise table.error("a confidence, but no entity.")
            # A join of two tables writes such a row for an image that has no entities.
            continue

        confidence = None
        if confidence_cell is not None:
            confidence = table.number(confidence_cell, "the confidence")
            if not 0 <= confidence <= 1:
                raise table.error(f"the confidence is {confidence_cell}, outside 0 to 1.")
        yield _Instance(image, entity, confidence)


def _from_detection_files(
    path: Path, names: str | Path | None, positions: Mapping[str, int]
) -> Iterator[_Instance]:
    # Only these formats need pydantic, which is slow to load.
    from privtune.features.importing.detection_files import read_detections

    matcher = LabelledImageMatcher(positions)
    first = None
    for detection in read_detections(path, names):
        where, name, entity, confidence = detection
        if first is None:
            first = detection
        if (confidence is None) != (first.confidence is None):
            raise InputError(f"{where}: only one of this and {first.where} has a confidence.")
        if confidence is not None and not 0 <= confidence <= 1:
            raise InputError(f"{where}: the confidence is {confidence}, outside 0 to 1.")

        image = matcher.match(name, where)
        if image is None:
            raise InputError(f"{where}: image {name!r} is not in the labels.")
        yield _Instance(positions[image], entity, confidence)


def _encode_instances(instances: list[_Instance]) -> tuple[list[str], Detections]:
    """Return the sorted names of the entities, and the detections that refer to them."""
    vocabulary = sorted({instance.entity for instance in instances})
    position_of = {entity: position for position, entity in enumerate(vocabulary)}
    images = [instance.image for instance in instances]
    entities = [position_of[instance.entity] for instance in instances]

    # The readers have checked that all instances have a confidence, or that none has.
    confidences = None
    if instances and instances[0].confidence is not None:
        confidences = [instance.confidence for instance in instances]
    return vocabulary, Detections.ordered(images, entities, confidences)


def _warn_of_case_clashes(source: TableSource | None, entities: list[str]) -> None:
    """Warn of entities whose names differ only in letter case.

    They are not merged, because ImageNet has both the dog `Cardigan` and the garment `cardigan`.
    """
    first_spellings: dict[str, str] = {}
    clashes = []
    for entity in entities:
        first = first_spellings.setdefault(entity.casefold(), entity)
        if first != entity:
            clashes.append(f"{first!r} and {entity!r}")
    if not clashes:
        return

    shown = clashes[:_CASE_CLASHES_SHOWN]
    if len(clashes) > len(shown):
        shown.append(f"and {len(clashes) - len(shown):,} more")
    log.warning(
        "%s: names that differ only in letter case count as different entities: %s.",
        source,
        "; ".join(shown),
    )
