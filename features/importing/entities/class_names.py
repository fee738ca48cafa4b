"""The files that say which class a number stands for."""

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


@dataclass(frozen=True)
class Classes:
    names: dict[str, str]
    """The name of each class by its number, which is written as text."""
    keypoint_numbers: int = 0
    """How many numbers follow a box, if the file describes a dataset of poses."""

    def name_of(self, number: str, where: str) -> str:
        name = self.names.get(number, "").strip()
        if not name:
            raise InputError(f"{where}: class {number} has no name.")
        return name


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
            raise InputError(f"{names}: has an empty line, so the classes' numbers are in doubt.")

    by_number = dict(enumerate(listed)) if isinstance(listed, list) else listed
    if not isinstance(by_number, dict) or not all(
        isinstance(name, str | int) for name in by_number.values()
    ):
        raise InputError(f"{names}: no `names` with a name for each class.")
    return Classes({str(number): str(name) for number, name in by_number.items()}, keypoint_numbers)
