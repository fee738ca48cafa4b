"""The files that say which class a number stands for."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from privtune.core import yaml_text
from privtune.core.errors import InputError
from privtune.core.files import read_text
from privtune.features.importing.entities.found import MAX_TEXT_BYTES
from privtune.features.published import COCO_CLASSES

CLASS_FILES = (
    "classes.txt", "data.yaml", "dataset.yaml", "data.yml", "dataset.yml", "obj.names",
    "classes.names", "_darknet.labels",
)  # fmt: skip
_SUFFIXES_OF_CLASS_FILES = (".yaml", ".yml", ".names")


@dataclass(frozen=True)
class Classes:
    names: dict[str, str]
    """The name of each class by its number, which is written as text."""
    keypoint_numbers: int = 0
    """How many numbers follow a box, if the file describes a dataset of poses."""

    def name_of(self, number: str, where: str) -> str:
        name = self.names.get(number)
        if not name:
            raise InputError(f"{where}: class {number} has no name.")
        return name


def classes_in(folder: Path, under_any_name: bool) -> Classes | None:
    """Return the classes that the files in `folder` itself name, if any does.

    Args:
        under_any_name: whether a file counts that has none of the usual names.
    """
    found = {name: read_classes(folder / name) for name in CLASS_FILES if (folder / name).is_file()}
    for path in sorted(folder.glob("[!.]*")) if under_any_name else ():
        if path.suffix.lower() in _SUFFIXES_OF_CLASS_FILES:
            # Other YAML files hold a run's settings and the like.
            with suppress(InputError):
                found[path.name] = read_classes(path)
    if not found:
        return None

    first = max(found, key=lambda name: found[name].keypoint_numbers)
    for name, classes in found.items():
        if classes.names != found[first].names:
            raise InputError(
                f"{folder}: {first} and {name} name different classes. Pass the right one with "
                "--names."
            )
    return found[first]


def read_classes(names: str | Path) -> Classes:
    """Read a list of names, or Ultralytics' YAML. `names` can also be the word `coco`."""
    listed: object
    keypoint_numbers = 0
    if str(names).casefold() == "coco":
        listed = list(COCO_CLASSES)
    elif Path(names).suffix.lower() in (".yaml", ".yml"):
        content = yaml_text.parse(read_text(Path(names), MAX_TEXT_BYTES), str(names))
        settings = content if isinstance(content, dict) else {}
        listed = settings.get("names")
        match settings.get("kpt_shape"):
            case [points, numbers] if f"{points}{numbers}".isdecimal():
                keypoint_numbers = int(points) * int(numbers)
    else:
        listed = read_text(Path(names), MAX_TEXT_BYTES).rstrip().splitlines()
        if not all(line.strip() for line in listed):
            raise InputError(
                f"{names}: has an empty line, so the classes' numbers are in doubt. Remove it, or "
                "give that class a name."
            )

    by_number = dict(enumerate(listed)) if isinstance(listed, list) else listed
    if not isinstance(by_number, dict) or not all(
        isinstance(name, str | int) for name in by_number.values()
    ):
        raise InputError(f"{names}: no `names` with a name for each class.")
    stripped = {str(number): str(name).strip() for number, name in by_number.items()}
    return Classes(stripped, keypoint_numbers)
