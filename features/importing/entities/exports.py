"""Telling the format of what `--entities` names: a file, or the folder of an export."""

import logging
from collections import Counter
from collections.abc import Collection
from itertools import chain
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from privtune.core.errors import InputError
from privtune.core.files import read_text, visible_files
from privtune.core.words import counted
from privtune.features.importing.entities.coco import is_coco, read_coco
from privtune.features.importing.entities.entity_table import read_entity_table
from privtune.features.importing.entities.found import Found, ListedImage, with_bare_name
from privtune.features.importing.entities.options import EntityOptions
from privtune.features.importing.entities.other_formats import refuse_other_format
from privtune.features.importing.entities.voc import is_voc, read_voc
from privtune.features.importing.entities.yolo import holds_labels, label_files, read_yolo
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource
from privtune.features.importing.tabular.table_files import MAX_BYTES
from privtune.features.photos.discovery import PHOTO_SUFFIXES

log = logging.getLogger("privtune")

_EXPORTED_TABLE = "_annotations.csv"
_SUFFIXES_SHOWN = 4


class Reading(NamedTuple):
    """What a source holds in one format."""

    format: str
    found: Found
    is_table: bool = False
    """A table says that an image is empty by having no row for it. An export has to list it."""


def takes_names(source: TableSource) -> bool:
    """Return whether a source can number its classes, so that `--names` has a use."""
    return isinstance(source, Path) and (source.is_dir() or source.suffix.lower() == ".json")


def read_source(
    source: TableSource, images: Collection[str], columns: Columns, options: EntityOptions
) -> list[Reading]:
    """Return what a table, a file of detections or an export's folder holds, in each format."""
    if isinstance(source, Path):
        if source.is_dir():
            return _read_export(source, images, columns, options)
        match source.suffix.lower():
            case ".json":
                return [Reading("COCO JSON", read_coco(source, options))]
            case ".xml":
                return [Reading("Pascal VOC XML", read_voc(source.parent, source.name))]
            case ".yaml" | ".yml":
                raise InputError(
                    f"{source}: holds no detections. Give the folder of the label files with "
                    "--entities, and this file with --names."
                )
        refuse_other_format(source)
    return [Reading("a table", read_entity_table(source, images, columns, options), is_table=True)]


def _read_export(
    folder: Path, images: Collection[str], columns: Columns, options: EntityOptions
) -> list[Reading]:
    files = sorted(visible_files(folder))
    texts = label_files(folder, files, options.names)
    yolo = Reading("YOLO's label files", read_yolo(folder, texts, options))
    xml_files = _ending_in(".xml", files)
    voc = Reading("Pascal VOC XML", chain.from_iterable(read_voc(folder, f) for f in xml_files))

    readings = [yolo] if any(holds_labels(folder / file) for file in texts) else []
    if coco_files := _coco_files(folder, files, options.names):
        found = chain.from_iterable(read_coco(folder / file, options) for file in coco_files)
        readings.append(Reading("COCO JSON", found))
    if any(is_voc(folder / file) for file in xml_files):
        if options.names and not readings:
            log.info("%s: Pascal VOC XML names its classes, so --names plays no part.", folder)
        readings.append(voc)
    if tables := _ending_in(_EXPORTED_TABLE, files):
        rows = (read_entity_table(folder / file, images, columns, options) for file in tables)
        photos = _photos_beside(tables, files)
        readings.append(Reading(_EXPORTED_TABLE, chain(*rows, photos), is_table=not photos))
    if readings:
        return readings

    for file in files:
        path = folder / file
        has_signs = path.suffix.lower() in (".json", ".txt")
        refuse_other_format(path, read_text(path, MAX_BYTES) if has_signs else "")
    if xml_files or texts:
        # They are empty or faulty, and the reader says which.
        return [voc if xml_files else yolo]
    raise _nothing_to_read(folder, files)


def _photos_beside(tables: list[str], files: list[str]) -> list[ListedImage]:
    """Return the photos that exported tables cover, which are those in the same folders."""
    folders = {PurePosixPath(table).parent for table in tables}
    return [
        ListedImage(with_bare_name(str(path)))
        for path in map(PurePosixPath, files)
        if path.parent in folders and path.suffix.lower() in PHOTO_SUFFIXES
    ]


def _ending_in(ending: str, files: list[str]) -> list[str]:
    return [file for file in files if file.lower().endswith(ending)]


def _coco_files(folder: Path, files: list[str], names: str | Path | None) -> list[str]:
    names_file = Path(names).absolute() if names else None
    candidates = [
        file for file in _ending_in(".json", files) if (folder / file).absolute() != names_file
    ]
    # COCO's own folder repeats the people in `person_keypoints_*.json`.
    instances = [file for file in candidates if PurePosixPath(file).name.startswith("instances_")]
    if instances:
        if others := sorted(set(candidates) - set(instances)):
            log.info(
                "%s: read instances_*.json, and left out %s, such as %s.",
                *(folder, counted(len(others), "other JSON file"), others[0]),
            )
        return instances
    return [file for file in candidates if is_coco(read_text(folder / file, MAX_BYTES))]


def _nothing_to_read(folder: Path, files: list[str]) -> InputError:
    suffixes = Counter(PurePosixPath(file).suffix.lower() or "other" for file in files)
    content = ", ".join(f"{n:,} {suffix}" for suffix, n in suffixes.most_common(_SUFFIXES_SHOWN))
    return InputError(
        f"{folder}: has no COCO JSON, Pascal VOC XML or YOLO label files "
        f"({content or 'it is empty'}). Export the annotations in one of these formats, or name a "
        "table itself with --entities. For photos without annotations, use `privtune extract`."
    )
