"""COCO JSON: a file of annotations, or a detector's list of results."""

import logging
import re
from pathlib import Path

from pydantic import BaseModel, FiniteFloat, JsonValue, TypeAdapter, ValidationError

from privtune.core.errors import InputError
from privtune.core.files import read_text
from privtune.dataset.spelling import SPLIT_SPELLINGS
from privtune.features.importing.entities.class_names import Classes, read_classes
from privtune.features.importing.entities.found import (
    Detection,
    Found,
    ListedImage,
    Place,
    Spellings,
    with_bare_name,
)
from privtune.features.importing.entities.options import EntityOptions
from privtune.features.importing.entities.other_formats import refuse_other_format
from privtune.features.importing.entities.result_ids import classes_of_results
from privtune.features.importing.tabular.table_files import MAX_BYTES, as_number

log = logging.getLogger("privtune")


class _Image(BaseModel):
    id: int | str
    file_name: str = ""
    width: JsonValue = None
    height: JsonValue = None


class _Category(BaseModel):
    id: int
    name: str


class _Annotation(BaseModel):
    image_id: int | str
    category_id: int
    score: FiniteFloat | None = None
    bbox: JsonValue = None
    file_name: str | None = None
    """Ultralytics adds this to its results. Its `image_id` lacks a number's leading zeros."""


class _Coco(BaseModel):
    images: list[_Image] = []
    categories: list[_Category] = []
    annotations: list[_Annotation] = []


def is_coco(text: str) -> bool:
    """Return whether JSON has the keys of COCO's instances, which its captions lack."""
    has_instances = '"category_id"' in text or ('"images"' in text and '"categories"' in text)
    return has_instances and '"segments_info"' not in text


def read_coco(path: Path, options: EntityOptions) -> Found:
    """Yield what a file holds."""
    coco = _parse(path)
    names = options.names
    if names and coco.categories:
        log.info("%s: names its own classes, so --names plays no part in it.", path)
        names = None

    # A detector's results hold only ids. The images and categories are then in a second file.
    index = _parse(Path(names)) if names and _is_json(names) else coco
    listed = coco.images or index.images
    file_names = _names_by_id(path, [(str(image.id), image.file_name) for image in listed])
    if names and not _is_json(names):
        ids = {annotation.category_id for annotation in coco.annotations}
        names_files = all(annotation.file_name for annotation in coco.annotations)
        classes = classes_of_results(path, ids, read_classes(names), options.class_ids, names_files)
    else:
        categories = [(str(kind.id), kind.name.strip()) for kind in index.categories]
        classes = Classes(_names_by_id(path, categories))
    if coco.annotations and not classes.names:
        raise InputError(f"{path}: no categories. Pass a file that has them with --names.")

    folder = path.absolute().parent.name
    images = {id_: _spellings(name or id_, folder) for id_, name in file_names.items()}
    yield from map(ListedImage, images.values())

    sizes = {str(image.id): (_number(image.width), _number(image.height)) for image in listed}
    for number, annotation in enumerate(coco.annotations, 1):
        where = f"{path}, annotation {number}"
        image_id = str(annotation.image_id)
        if images and image_id not in images:
            raise InputError(f"{where}: no image has the id {image_id}.")
        entity = classes.name_of(str(annotation.category_id), where)
        image = images.get(image_id, (annotation.file_name or image_id,))
        box = _box(annotation.bbox)
        place = _place(box, sizes.get(image_id, (None, None)))
        yield Detection(where, image, entity, annotation.score, box, place)


def _spellings(file_name: str, folder: str) -> Spellings:
    # With a file in each split's folder, two splits can use the same name for different images.
    if folder.casefold() in SPLIT_SPELLINGS:
        return with_bare_name(f"{folder}/{file_name}", file_name)
    return with_bare_name(file_name)


def _box(bbox: JsonValue) -> tuple[float | str, ...] | None:
    """Return None for the empty or all-zero box that some tools write for a mask or a tag."""
    if not isinstance(bbox, list):
        return None
    sides = tuple(side for side in bbox if isinstance(side, int | float | str))
    return sides if any(sides) else None


def _place(box: tuple[float | str, ...] | None, photo: tuple[float | None, ...]) -> Place | None:
    sides = [number for side in box or () if (number := _number(side)) is not None]
    if len(sides) != 4:
        return None
    left, top, width, height = sides
    return Place.between(left, top, left + width, top + height, photo)


def _number(value: JsonValue) -> float | None:
    """Some tools write numbers as text."""
    return as_number(str(value)) if isinstance(value, int | float | str) else None


def _parse(path: Path) -> _Coco:
    text = read_text(path, MAX_BYTES)
    if not is_coco(text):
        refuse_other_format(path, text)

    is_list_of_results = re.match(r"\s*\[", text)
    try:
        if is_list_of_results:
            return _Coco(annotations=TypeAdapter(list[_Annotation]).validate_json(text))
        coco = _Coco.model_validate_json(text)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        # Items are counted from 1, as in "annotations 2: score".
        steps = [f"{step + 1}: " if isinstance(step, int) else f"{step} " for step in first["loc"]]
        cause = "".join(steps) + first["msg"].lower()
        raise InputError(f"{path}: not COCO JSON: {cause}.") from None

    if not coco.model_fields_set:
        raise InputError(f"{path}: not COCO JSON: it has no images, categories or annotations.")
    return coco


def _names_by_id(path: Path, pairs: list[tuple[str, str]]) -> dict[str, str]:
    names: dict[str, str] = {}
    for id_, name in pairs:
        earlier = names.setdefault(id_, name)
        if earlier != name:
            raise InputError(f"{path}: the id {id_} is both {earlier!r} and {name!r}.")
    return names


def _is_json(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".json"
