"""Pascal VOC: an XML file for each image."""

from pathlib import Path, PurePosixPath
from xml.etree import ElementTree

from privtune.core.errors import InputError
from privtune.core.files import read_text
from privtune.features.importing.entities.found import (
    Detection,
    Found,
    ListedImage,
    Place,
    with_bare_name,
)
from privtune.features.importing.entities.other_formats import refuse_other_format
from privtune.features.importing.tabular.table_files import MAX_BYTES, as_number

_SIDES = ("xmin", "ymin", "xmax", "ymax")


def is_voc(path: Path) -> bool:
    """Return whether an XML file has the element that holds an image's objects."""
    return "</annotation>" in read_text(path, MAX_BYTES)


def read_voc(folder: Path, file: str) -> Found:
    """Yield what the `file` below `folder` holds."""
    path = folder / file
    annotation = _parse(path)

    # `<filename>` goes stale when a photo is renamed, so the file's own name is tried first.
    parts = PurePosixPath(file).with_suffix("").parts
    own_name = "/".join(part for part in parts[:-1] if part.casefold() != "annotations")
    image = with_bare_name(f"{own_name}/{parts[-1]}".lstrip("/"))
    if stated_name := _text(annotation, "filename"):
        image += (stated_name,)
    yield ListedImage(image)

    photo = [as_number(_text(annotation, f"size/{side}")) for side in ("width", "height")]

    # The parts of an object, such as a person's hands, lie deeper and do not count.
    for number, element in enumerate(annotation.findall("object"), 1):
        where = f"{path}, object {number}"
        if _text(element, "deleted") == "1":
            continue
        entity = _text(element, "name")
        if not entity:
            raise InputError(f"{where}: it has no <name>.")
        box = tuple(_number(element, f"bndbox/{side}", where) for side in _SIDES)
        confidence_tag = "confidence" if _text(element, "confidence") else "score"
        confidence = _number(element, confidence_tag, where)
        corners = [side for side in box if side is not None]
        place = None
        if any(corners) and len(corners) == len(_SIDES):
            place = Place.between(corners[0], corners[1], corners[2], corners[3], photo)
        yield Detection(where, image, entity, confidence, box if any(box) else None, place)


def _parse(path: Path) -> ElementTree.Element:
    text = read_text(path, MAX_BYTES)
    refuse_other_format(path, text)
    # Declared entities can make a small file unfold into a huge one.
    if "<!ENTITY" in text:
        raise InputError(f"{path}: declares XML entities, which Pascal VOC has no use for.")

    try:
        root = ElementTree.fromstring(text.lstrip())
    except ElementTree.ParseError as error:
        raise InputError(f"{path}: not Pascal VOC XML: {error}.") from None
    if root.tag != "annotation":
        raise InputError(f"{path}: not Pascal VOC XML: it has <{root.tag[:40]}>, not <annotation>.")
    return root


def _text(element: ElementTree.Element, tag: str) -> str:
    return element.findtext(tag, "").strip()


def _number(element: ElementTree.Element, tag: str, where: str) -> float | None:
    text = _text(element, tag)
    try:
        return float(text.replace(",", ".")) if text else None
    except ValueError:
        raise InputError(f"{where}: {tag} is {text[:40]!r}, which is not a number.") from None
