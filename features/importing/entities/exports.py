"""Telling the format of what `--entities` names: a file, or the folder of an export."""

import logging
from collections import Counter
from itertools import chain
from pathlib import Path, PurePosixPath

from privtune.core.errors import InputError
from privtune.core.files import read_text, visible_files
from privtune.core.words import counted
from privtune.features.importing.entities.coco import is_coco, read_coco
from privtune.features.importing.entities.entity_table import read_entity_table
from privtune.features.importing.entities.found import Found
from privtune.features.importing.entities.other_formats import refuse_other_format
from privtune.features.importing.entities.voc import read_voc
from privtune.features.importing.entities.yolo import holds_labels, label_files, read_yolo
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import Frame, TableSource
from privtune.features.importing.tabular.table_files import MAX_BYTES

log = logging.getLogger("privtune")

_EXPORTED_TABLE = "_annotations.csv"
_SUFFIXES_SHOWN = 4


def takes_names(source: TableSource) -> bool:
    """Return whether a source can number its classes, so that `--names` has a use."""
    return isinstance(source, Path) and (source.is_dir() or source.suffix.lower() == ".json")


def read_source(
    source: TableSource, names: str | Path | None, columns: Columns, separator: str | None
) -> Found:
    """Yield what a table, a file of detections or an export's folder holds."""
    if isinstance(source, Frame):
        return read_entity_table(source, columns, separator)
    if source.is_dir():
        return _read_export(source, names, columns, separator)

    match source.suffix.lower():
        case ".json":
            return read_coco(source, names)
        case ".xml":
            return read_voc(source.parent, source.name)
        case ".yaml" | ".yml":
            raise InputError(f"{source}: holds no detections. Give the folder that it lies in.")
    refuse_other_format(source)
    return read_entity_table(source, columns, separator)


def _read_export(
    folder: Path, names: str | Path | None, columns: Columns, separator: str | None
) -> Found:
    files = sorted(visible_files(folder))
    texts = label_files(folder, files, names)
    xml_files = _ending_in(".xml", files)

    if any(holds_labels(folder / file) for file in texts):
        _say_what_is_left_out(folder, "YOLO's label files", xml_files)
        return read_yolo(folder, texts, files, names)

    coco_files = _coco_files(folder, files, names)
    if coco_files:
        _say_what_is_left_out(folder, "COCO JSON", xml_files)
        return chain.from_iterable(read_coco(folder / file, names) for file in coco_files)
    if xml_files:
        if names:
            log.warning("%s: Pascal VOC XML names its classes, so --names plays no part.", folder)
        return chain.from_iterable(read_voc(folder, file) for file in xml_files)
    if tables := _ending_in(_EXPORTED_TABLE, files):
        return chain.from_iterable(
            read_entity_table(folder / file, columns, separator) for file in tables
        )

    for file in files:
        path = folder / file
        has_signs = path.suffix.lower() in (".json", ".txt")
        refuse_other_format(path, read_text(path, MAX_BYTES) if has_signs else "")
    if texts:
        # They are empty or faulty, and the reader says which.
        return read_yolo(folder, texts, files, names)
    raise _nothing_to_read(folder, files)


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
        _say_what_is_left_out(folder, "instances_*.json", sorted(set(candidates) - set(instances)))
        return instances
    return [file for file in candidates if is_coco(read_text(folder / file, MAX_BYTES))]


def _say_what_is_left_out(folder: Path, what_is_read: str, others: list[str]) -> None:
    if others:
        log.warning(
            "%s: read %s, and left out %s, such as %s. Name a file with --entities to add it.",
            *(folder, what_is_read, counted(len(others), "other file"), others[0]),
        )


def _nothing_to_read(folder: Path, files: list[str]) -> InputError:
    suffixes = Counter(PurePosixPath(file).suffix.lower() or "other" for file in files)
    content = ", ".join(f"{n:,} {suffix}" for suffix, n in suffixes.most_common(_SUFFIXES_SHOWN))
    return InputError(
        f"{folder}: has no COCO JSON, Pascal VOC XML or YOLO label files "
        f"({content or 'it is empty'}). Export the annotations in one of these formats, or name a "
        "table itself with --entities. For photos without annotations, use `privtune extract`."
    )
