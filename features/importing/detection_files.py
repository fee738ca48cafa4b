"""Detections as other tools write them: COCO JSON, and Ultralytics' label files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from privtune.core import yaml_text
from privtune.core.errors import InputError
from privtune.core.files import MIB, read_text, visible_files
from privtune.features.importing.table_files import MAX_BYTES
from privtune.features.published import COCO_CLASSES

_NAME_FILES = ("classes.txt", "data.yaml", "dataset.yaml")


class Found(NamedTuple):
    where: str
    image: str
    entity: str
    confidence: float | None


class _Image(BaseModel):
    id: int | str
    file_name: str = ""


class _Category(BaseModel):
    id: int
    name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    score: FiniteFloat | None = None


class _Coco(BaseModel):
    images: list[_Image] = []
    categories: list[_Category] = []
    annotations: list[_Annotation] = []


def read_detections(path: Path, names: str | Path | None) -> Iterator[Found]:
    """Yield the instances in a JSON file or in a folder. `names` is as `--names` takes it."""
    return _label_files(path, names) if path.is_dir() else _annotations(path, names)


def _annotations(path: Path, names: str | Path | None) -> Iterator[Found]:
    coco = lists = _coco(path)
    if names is not None and _is_json(names):
        lists = _coco(Path(names))
    files = _by_id(path, [(str(image.id), image.file_name) for image in lists.images])
    if names is None or _is_json(names):
        classes = _by_id(path, [(str(kind.id), kind.name) for kind in lists.categories])
    else:
        classes = _class_names(names)
    if coco.annotations and not classes:
        raise InputError(f"{path}: no categories. Pass a file that has them with --names.")
    for number, found in enumerate(coco.annotations, 1):
        where, image = f"{path}, annotation {number}", str(found.image_id)
        if files and image not in files:
            raise InputError(f"{where}: no image has the id {image}.")
        entity = _named(classes, str(found.category_id), where)
        yield Found(where, files.get(image) or image, entity, found.score)


def _coco(path: Path) -> _Coco:
    text = read_text(path, MAX_BYTES)
    try:
        if re.match(r"\s*\[", text):  # a detector's results
            return _Coco(annotations=TypeAdapter(list[_Annotation]).validate_json(text))
        return _Coco.model_validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = "".join(f"{at + 1}: " if isinstance(at, int) else f"{at} " for at in first["loc"])
        raise InputError(f"{path}: not COCO JSON: {place}{first['msg'].lower()}.") from None


def _by_id(path: Path, pairs: list[tuple[str, str]]) -> dict[str, str]:
    named: dict[str, str] = {}
    for id_, name in pairs:
        if named.setdefault(id_, name) != name:
            raise InputError(f"{path}: the id {id_} is both {named[id_]!r} and {name!r}.")
    return named


def _label_files(folder: Path, names: str | Path | None) -> Iterator[Found]:
    folder = folder / "labels" if (folder / "labels").is_dir() else folder
    near = (place / name for place in (folder, folder.absolute().parent) for name in _NAME_FILES)
    if not (names := names or next(filter(Path.is_file, near), None)):
        raise InputError(
            f"{folder}: no class names. Pass the data.yaml or classes.txt with --names, or say "
            "--names coco."
        )
    classes, names_file = _class_names(names), Path(names).absolute()
    for name in sorted(visible_files(folder)):
        path = folder / name
        lists_classes = path.name == _NAME_FILES[0] or path.absolute() == names_file
        if path.suffix.lower() != ".txt" or lists_classes:
            continue
        for line, text in enumerate(read_text(path, 16 * MIB).splitlines(), 1):
            if not (cells := text.replace(",", ".").split()):
                continue
            where = f"{path}, line {line}"
            try:
                kind, *numbers = map(float, cells)
            except ValueError:
                numbers = []
            if len(numbers) not in (4, 5):
                raise InputError(f"{where}: not a class, a box and, optionally, a confidence.")
            entity = _named(classes, f"{kind:g}", where)
            yield Found(where, name[:-4], entity, numbers[4] if numbers[4:] else None)


def _class_names(names: str | Path) -> dict[str, str]:
    listed: object
    if str(names).casefold() == "coco":
        listed = list(COCO_CLASSES)
    elif Path(names).suffix.lower() in (".yaml", ".yml"):
        content = yaml_text.parse(read_text(Path(names), 16 * MIB), str(names))
        listed = content.get("names") if isinstance(content, dict) else None
    else:
        listed = read_text(Path(names), 16 * MIB).rstrip().splitlines()
        if not all(map(str.strip, listed)):
            raise InputError(f"{names}: has an empty line, so the classes' numbers are in doubt.")
    by_number = dict(enumerate(listed)) if isinstance(listed, list) else listed
    if not isinstance(by_number, dict) or not all(isinstance(n, str) for n in by_number.values()):
        raise InputError(f"{names}: no `names` with a name for each class.")
    return {str(number): name for number, name in by_number.items()}


def _named(classes: dict[str, str], number: str, where: str) -> str:
    if not (name := classes.get(number, "").strip()):
        raise InputError(f"{where}: class {number} has no name.")
    return name


def _is_json(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".json"
