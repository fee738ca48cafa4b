"""YOLO's label files: a text file for each image, with a box or a polygon on each line."""

import re
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path, PurePosixPath

from privtune.core.errors import InputError
from privtune.core.files import read_text
from privtune.features.importing.entities.class_names import CLASS_FILES, Classes, read_classes
from privtune.features.importing.entities.found import (
    MAX_TEXT_BYTES,
    Detection,
    Found,
    ListedImage,
    Spellings,
    is_layout_folder,
    with_bare_name,
)
from privtune.features.importing.entities.other_formats import refuse_other_format
from privtune.features.photos.discovery import PHOTO_SUFFIXES

_BOX = 4
_SMALLEST_POLYGON = 6
_LARGEST_COORDINATE = 1.5
"""A polygon's points are fractions of the image, though a corner can lie a little outside it."""
_NOTES = re.compile(r"(readme|licen[cs]e|notes|labels|labelmap|requirements)\b.*", re.IGNORECASE)
_LIST_OF_PHOTOS = re.compile(r"\s*[^\n]{1,1000}\.[A-Za-z]{3,4}[ \t\r]*(\n|\Z)")


def label_files(folder: Path, files: Collection[str], names: str | Path | None) -> list[str]:
    """Return the text files that should hold labels, which an export's notes and lists do not."""
    texts = [file for file in sorted(files) if file.lower().endswith(".txt")]
    in_label_folders = [file for file in texts if "labels" in file.casefold().split("/")[:-1]]
    names_file = Path(names).absolute() if names else None

    def is_label_file(path: Path) -> bool:
        if path.name in CLASS_FILES or path.absolute() == names_file:
            return False
        may_be_other = _NOTES.fullmatch(path.stem) or is_layout_folder(path.stem)
        return not may_be_other or holds_labels(path)

    return [file for file in in_label_folders or texts if is_label_file(folder / file)]


def holds_labels(path: Path) -> bool:
    """Return whether a text file starts with a class and at least the four numbers of a box."""
    first_line = read_text(path, MAX_TEXT_BYTES).lstrip().partition("\n")[0]
    return len(_numbers(first_line)) > _BOX


def read_yolo(
    folder: Path, labels: list[str], files: Collection[str], names: str | Path | None
) -> Found:
    """Yield what the files `labels` hold. `files` are all that lie below `folder`."""
    classes_in = cache(read_classes)
    class_file_for = cache(lambda place: _nearest_class_file(place, folder))

    for file in labels:
        path = folder / file
        text = read_text(path, MAX_TEXT_BYTES)
        if _LIST_OF_PHOTOS.match(text):
            continue
        image = _spellings(file.removesuffix(path.suffix))
        yield ListedImage(image)

        for where, numbers in _lines(path, text):
            classes = classes_in(names or class_file_for(path.absolute().parent))
            yield _detection(where, image, numbers, classes)

    # By YOLO's convention, a photo that has no label file shows no object.
    for file in files:
        if PurePosixPath(file).suffix.lower() in PHOTO_SUFFIXES:
            yield ListedImage(with_bare_name(file))


def _spellings(name: str) -> Spellings:
    """For `train/labels/1`, return `train/1`, `train/images/1` and `1`."""
    *folders, stem = name.split("/")
    without = [folder for folder in folders if folder.casefold() != "labels"]
    beside = ["images" if folder.casefold() == "labels" else folder for folder in folders]
    return with_bare_name("/".join([*without, stem]), "/".join([*beside, stem]))


def _lines(path: Path, text: str) -> Iterator[tuple[str, list[float]]]:
    for number, line in enumerate(text.splitlines(), 1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        numbers = _numbers(line)
        if len(numbers) <= _BOX:
            refuse_other_format(path, text)
            raise InputError(
                f"{where}: not a class, a box or a polygon and, optionally, a confidence."
            )
        yield where, numbers


def _numbers(line: str) -> list[float]:
    try:
        return [float(cell) for cell in line.replace(",", ".").split()]
    except ValueError:
        return []


def _detection(where: str, image: Spellings, numbers: list[float], classes: Classes) -> Detection:
    kind, *rest = numbers
    pose = _BOX + classes.keypoint_numbers
    if len(rest) in (pose, pose + 1):
        size = pose
    else:
        # The points come in pairs, so a number that is left over is the confidence.
        size = len(rest) - len(rest) % 2
        if size >= _SMALLEST_POLYGON and max(rest[:size]) > _LARGEST_COORDINATE:
            raise InputError(
                f"{where}: more numbers than a box has, but a polygon's lie between 0 and 1. For "
                "keypoints, pass a data.yaml that has `kpt_shape` with --names. Track ids are not "
                "read."
            )

    confidence = rest[size] if len(rest) > size else None
    entity = classes.name_of(f"{kind:g}", where)
    return Detection(where, image, entity, confidence, tuple(rest[:size]))


def _nearest_class_file(start: Path, folder: Path) -> Path:
    """Look from a label file's folder up to the given `folder`, and then above that."""
    top = folder.absolute().parent
    # From `train/labels`, the root of the export is one step further up.
    if is_layout_folder(folder.absolute().name) and is_layout_folder(top.name):
        top = top.parent

    for place in (start, *start.parents):
        for name in CLASS_FILES:
            if (place / name).is_file():
                return place / name
        if place == top:
            break
    raise InputError(
        f"{folder}: no class names. Pass the data.yaml or classes.txt with --names, or say "
        "--names coco."
    )
