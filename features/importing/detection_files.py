"""Detections as other tools write them: COCO JSON, and Ultralytics' label files."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from pydantic import BaseModel, FiniteFloat, TypeAdapter, ValidationError

from privtune.core import yaml_text
from privtune.core.errors import InputError
from privtune.core.files import MIB, read_text, visible_files
from privtune.features.importing.tabular.table_files import MAX_BYTES
from privtune.features.published import COCO_CLASSES

_CLASS_LIST = "classes.txt"
_CLASS_NAME_FILES = (_CLASS_LIST, "data.yaml", "dataset.yaml")
_MAX_TEXT_BYTES = 16 * MIB


class Detection(NamedTuple):
    where: str
    """How an error message names the place in the file."""
    image: str
    """The image's name as the other tool wrote it."""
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


def read_detections(path: Path, names: str | Path | None) -> Iterator[Detection]:
    """Yield the detections in a JSON file or in a folder. `names` is the value of `--names`."""
    if path.is_dir():
        return _read_ultralytics_folder(path, names)
    return _read_coco_annotations(path, names)


def _read_coco_annotations(path: Path, names: str | Path | None) -> Iterator[Detection]:
    coco = _parse_coco(path)
    # A detector's results hold only ids. The images and categories are then in a second file.
    index = _parse_coco(Path(names)) if names is not None and _is_json(names) else coco
    file_names = _names_by_id(path, [(str(image.id), image.file_name) for image in index.images])
    if names is None or _is_json(names):
        classes = _names_by_id(path, [(str(kind.id), kind.name) for kind in index.categories])
    else:
        classes = _read_class_names(names)
    if coco.annotations and not classes:
        raise InputError(f"{path}: no categories. Pass a file that has them with --names.")

    for number, annotation in enumerate(coco.annotations, 1):
        where = f"{path}, annotation {number}"
        image_id = str(annotation.image_id)
        if file_names and image_id not in file_names:
            raise InputError(f"{where}: no image has the id {image_id}.")
        entity = _class_name(classes, str(annotation.category_id), where)
        yield Detection(where, file_names.get(image_id) or image_id, entity, annotation.score)


def _parse_coco(path: Path) -> _Coco:
    text = read_text(path, MAX_BYTES)
    is_list_of_results = re.match(r"\s*\[", text)
    try:
        if is_list_of_results:
            return _Coco(annotations=TypeAdapter(list[_Annotation]).validate_json(text))
        return _Coco.model_validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        # Items are counted from 1, as in "annotations 2: score".
        steps = [f"{step + 1}: " if isinstance(step, int) else f"{step} " for step in first["loc"]]
        cause = "".join(steps) + first["msg"].lower()
        raise InputError(f"{path}: not COCO JSON: {cause}.") from None


def _names_by_id(path: Path, pairs: list[tuple[str, str]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for id_, name in pairs:
        earlier = names.setdefault(id_, name)
        if earlier != name:
            raise InputError(f"{path}: the id {id_} is both {earlier!r} and {name!r}.")
    return names


def _read_ultralytics_folder(folder: Path, names: str | Path | None) -> Iterator[Detection]:
    if (folder / "labels").is_dir():
        folder = folder / "labels"
    names = names or _find_class_names(folder)
    classes = _read_class_names(names)
    names_file = Path(names).absolute()

    for file in sorted(visible_files(folder)):
        path = folder / file
        lists_classes = path.name == _CLASS_LIST or path.absolute() == names_file
        if path.suffix.lower() == ".txt" and not lists_classes:
            yield from _read_label_file(path, file.removesuffix(path.suffix), classes)


def _read_label_file(path: Path, image: str, classes: dict[str, str]) -> Iterator[Detection]:
    """Read lines of a class number, the four numbers of a box and, optionally, a confidence."""
    for line, text in enumerate(read_text(path, _MAX_TEXT_BYTES).splitlines(), 1):
        cells = text.replace(",", ".").split()
        if not cells:
            continue
        where = f"{path}, line {line}"
        try:
            numbers = [float(cell) for cell in cells]
        except ValueError:
            numbers = []
        if len(numbers) not in (5, 6):
            raise InputError(f"{where}: not a class, a box and, optionally, a confidence.")

        entity = _class_name(classes, f"{numbers[0]:g}", where)
        confidence = numbers[5] if len(numbers) == 6 else None
        yield Detection(where, image, entity, confidence)


def _find_class_names(folder: Path) -> Path:
    """Return the file of class names in or beside a folder of label files."""
    for place in (folder, folder.absolute().parent):
        for name in _CLASS_NAME_FILES:
            if (place / name).is_file():
                return place / name
    raise InputError(
        f"{folder}: no class names. Pass the data.yaml or classes.txt with --names, or say "
        "--names coco."
    )


def _read_class_names(names: str | Path) -> dict[str, str]:
    """Return the name of each class by its number, which is written as text."""
    listed: object
    if str(names).casefold() == "coco":
        listed = list(COCO_CLASSES)
    elif Path(names).suffix.lower() in (".yaml", ".yml"):
        content = yaml_text.parse(read_text(Path(names), _MAX_TEXT_BYTES), str(names))
        listed = content.get("names") if isinstance(content, dict) else None
    else:
        listed = read_text(Path(names), _MAX_TEXT_BYTES).rstrip().splitlines()
        if not all(line.strip() for line in listed):
            raise InputError(f"{names}: has an empty line, so the classes' numbers are in doubt.")

    by_number = dict(enumerate(listed)) if isinstance(listed, list) else listed
    if not isinstance(by_number, dict) or not all(
        isinstance(name, str) for name in by_number.values()
    ):
        raise InputError(f"{names}: no `names` with a name for each class.")
    return {str(number): name for number, name in by_number.items()}


def _class_name(classes: dict[str, str], number: str, where: str) -> str:
    name = classes.get(number, "").strip()
    if not name:
        raise InputError(f"{where}: class {number} has no name.")
    return name


def _is_json(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".json"
