"""YOLO's label files: a text file for each image, with a box or a polygon on each line."""

import re
from collections.abc import Collection, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from privtune.core.errors import InputError
from privtune.core.files import read_text
from privtune.features.importing.entities.class_names import (
    CLASS_FILES,
    Classes,
    classes_in,
    read_classes,
)
from privtune.features.importing.entities.found import (
    MAX_TEXT_BYTES,
    Detection,
    Found,
    ListedImage,
    Place,
    Spellings,
    is_layout_folder,
    with_bare_name,
)
from privtune.features.importing.entities.options import EntityOptions
from privtune.features.importing.entities.other_formats import refuse_other_format
from privtune.features.photos.discovery import PHOTO_SUFFIXES

_BOX = 4
_SMALLEST_POLYGON = 6
_LARGEST_COORDINATE = 1.5
"""A polygon's points are fractions of the image, though a corner can lie a little outside it."""
_OVERHANG = 0.02
"""By this fraction of the image, a box may stick out through rounding."""
_KEYPOINT = 3
_NOTES = re.compile(r"(readme|licen[cs]e|notes|labels|labelmap|requirements)\b.*", re.IGNORECASE)
_LIST_OF_PHOTOS = re.compile(r"\s*[^\n]{1,1000}\.[A-Za-z]{3,4}[ \t\r]*(\n|\Z)")


class _Line(NamedTuple):
    where: str
    image: Spellings
    entity: str
    numbers: list[float]
    """Those after the class."""
    pose_size: int
    """How many numbers a box has together with its keypoints, if it has any."""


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


def read_yolo(folder: Path, labels: list[str], options: EntityOptions) -> Found:
    """Yield what the files `labels` below `folder` hold."""
    classes_for = cache(lambda place: _classes_for(place, folder, options.names))

    lines = []
    label_folders = set()
    for file in labels:
        path = folder / file
        text = read_text(path, MAX_TEXT_BYTES)
        if _LIST_OF_PHOTOS.match(text):
            continue
        image = _spellings(file.removesuffix(path.suffix))
        yield ListedImage(image)
        label_folders.add(PurePosixPath(file).parent)

        for where, (kind, *numbers) in _lines(path, text):
            classes = classes_for(path.absolute().parent)
            entity = classes.name_of(f"{kind:g}", where)
            lines.append(_Line(where, image, entity, numbers, _BOX + classes.keypoint_numbers))

    if not options.confidences:
        _refuse_doubtful_confidences(lines)
    yield from (_detection(line, options) for line in lines)

    # By YOLO's convention, a photo that has no label file shows no object. That says nothing of a
    # split that has no label files at all.
    for label_folder in sorted(label_folders):
        for stem in _photo_stems(folder.absolute() / label_folder):
            yield ListedImage(_spellings(str(label_folder / stem)))


def _photo_stems(label_folder: Path) -> list[str]:
    """Return the photos of a folder of label files: in it, or in `images` or above `labels`."""
    places = [label_folder]
    for labels in (label_folder, *label_folder.parents):
        if labels.name.casefold() == "labels":
            below = label_folder.relative_to(labels)
            places += [labels.parent / "images" / below, labels.parent / below]
            break
    files = (path for place in places for path in place.glob("[!.]*"))
    return sorted({path.stem for path in files if path.suffix.lower() in PHOTO_SUFFIXES})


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


def _detection(line: _Line, options: EntityOptions) -> Detection:
    numbers = line.numbers
    if len(numbers) in (line.pose_size, line.pose_size + 1):
        size = line.pose_size
    else:
        # The points come in pairs, so a number that is left over is the confidence.
        size = len(numbers) - len(numbers) % 2
        is_polygon = size < _SMALLEST_POLYGON or max(numbers[:size]) <= _LARGEST_COORDINATE
        if options.keeps_confidences and not is_polygon:
            raise InputError(
                f"{line.where}: more numbers than a box has, but a polygon's lie between 0 and 1. "
                "For keypoints, pass a data.yaml that has `kpt_shape` with --names. To read only "
                "the classes, say --confidences none."
            )

    confidence: float | None
    if len(numbers) == size or not options.keeps_confidences:
        confidence, shape = None, numbers
    elif options.confidences == "before-box":
        confidence, *shape = numbers
    else:
        *shape, confidence = numbers
    place = _place(shape[:size], is_box=size == line.pose_size)
    if confidence is None and len(numbers) > size:  # The odd number may be at either end.
        place = place if _fits(numbers[-1], numbers[:_BOX]) or size > _BOX else None
    return Detection(line.where, line.image, line.entity, confidence, tuple(shape), place)


def _place(shape: Sequence[float], is_box: bool) -> Place | None:
    """Take a box's centre and size, which any keypoints follow, or else a polygon's points."""
    if is_box:
        x, y, width, height = shape[:_BOX]
        xs, ys = [x - width / 2, x + width / 2], [y - height / 2, y + height / 2]
    else:
        xs, ys = list(shape[::2]), list(shape[1::2])
    return Place.between(min(xs), min(ys), max(xs), max(ys), (None, None))


def _refuse_doubtful_confidences(lines: Sequence[_Line]) -> None:
    """YOLO ends a line with the confidence. Refuse files that seem to end it otherwise."""
    boxes = [line for line in lines if len(line.numbers) == _BOX + 1]
    misfits = [line for line in boxes if not _fits(line.numbers[_BOX], line.numbers[:_BOX])]
    if len(misfits) > sum(not _fits(line.numbers[0], line.numbers[1:]) for line in boxes):
        raise InputError(
            f"{misfits[0].where}: the confidence seems to come before the box, and not after it as "
            "in YOLO's order. Say --confidences before-box or --confidences after-box. If the "
            "lines have no confidence, say --confidences none."
        )

    # Polygons differ in their number of points, and poses do not.
    lengths = {len(line.numbers) for line in lines if line.pose_size == _BOX}
    extra = lengths.pop() - _BOX if len(lengths) == 1 else 0
    if extra % 2 == 1 and extra % _KEYPOINT == 0:
        raise InputError(
            f"{lines[0].where}: the last number is the confidence of a polygon, or belongs to a "
            "keypoint. Say --confidences after-box for a polygon. For keypoints, pass a data.yaml "
            "that has `kpt_shape` with --names."
        )


def _fits(confidence: float, box: Sequence[float]) -> bool:
    """Return whether numbers can be a confidence and a box's centre, width and height."""
    x, y, width, height = box
    is_in_pixels = sum(number > _LARGEST_COORDINATE for number in box) > 1
    reach = max(abs(x - 0.5) + width / 2, abs(y - 0.5) + height / 2)
    return 0 <= confidence <= 1 and (is_in_pixels or reach <= 0.5 + _OVERHANG)


def _classes_for(start: Path, folder: Path, names: str | Path | None) -> Classes:
    """Look from a label file's folder up to the given `folder`, and then above that."""
    if names:
        return read_classes(names)

    root = folder.absolute()
    # From `train/labels`, the root of the export is two steps further up.
    for _ in range(2):
        root = root.parent if is_layout_folder(root.name) else root
    top = root.parent if root == folder.absolute() else root

    for place in (start, *start.parents):
        # Outside the export, a YAML file of any name could be that of other data.
        if classes := classes_in(place, under_any_name=place.is_relative_to(root)):
            return classes
        if place == top:
            break
    raise InputError(
        f"{folder}: no class names. Pass the data.yaml or classes.txt with --names, or say "
        "--names coco."
    )
