"""Labels and splits: reading them, checking them, and splitting where the user did not."""

import hashlib
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.features.dataset import SPLITS
from privtune.features.importing.columns import Columns
from privtune.features.importing.tables import Table

SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
_HELD_OUT = 0.2
"""The share of each class that goes to val, and again to test."""


@dataclass(frozen=True)
class Labels:
    """The fields of a `Dataset` with these names, for images in the order of their names."""

    images: list[str]
    classes: tuple[str, str] | None
    labels: NDArray[np.int8]
    splits: NDArray[np.int8]


def read_labels(path: Path, columns: Columns) -> tuple[dict[str, str], dict[str, int]]:
    """Return each image's label and split from a table. Without a `split` column, no splits."""
    table = Table(path, ("image", "label"), columns)
    image_at, label_at = table.required_column("image"), table.required_column("label")
    split_at = table.column("split")
    labels: dict[str, str] = {}
    splits: dict[str, int] = {}
    image_lines: dict[str, int] = {}
    label_lines: dict[str, int] = {}
    unnamed = split_at is None and "split" not in columns.named
    like_splits = set(range(len(table.header))) - {label_at} if unnamed else set()
    for cells in table:
        like_splits = {at for at in like_splits if cells[at].casefold() in SPLIT_SPELLINGS}
        image, label = table.image_name(cells[image_at]), cells[label_at].casefold()
        if not label:
            raise table.error(f"image {image!r} has no label.")
        first = image_lines.setdefault(image, table.line)
        label_lines.setdefault(label, table.line)
        if labels.setdefault(image, label) != label:
            raise table.error(
                f"image {image!r} is labelled {label!r} here and {labels[image]!r} on "
                f"{table.unit} {first}."
            )
        if split_at is not None:
            split = SPLIT_SPELLINGS.get(cells[split_at].casefold())
            if split is None:
                raise table.error(f"the split is {cells[split_at]!r}, not train, val or test.")
            if splits.setdefault(image, split) != split:
                raise table.error(
                    f"image {image!r} is in two splits: {SPLITS[split]} here and "
                    f"{SPLITS[splits[image]]} on {table.unit} {first}."
                )
    if len(label_lines) > 2:
        (one, _), (two, _), (third, _) = Counter(labels.values()).most_common(3)
        raise table.error(
            f"a third label, {third!r}, besides {one!r} and {two!r}. A dataset has two classes.",
            label_lines[third],
        )
    if labels and like_splits:
        name = table.header[min(like_splits)]
        raise InputError(
            f"{path}: the column {name!r} looks like a split. Say --split-column {name!r}, or "
            "--split-column none for a new one."
        )
    return labels, splits


def encode_labels(
    source: Path, labels: Mapping[str, str], splits: Mapping[str, int], positive: str | None
) -> Labels:
    """Encode each image's label and split. With no `splits`, make a stratified split."""
    classes = _classes(source, sorted(set(labels.values())), positive)
    images = sorted(labels)
    codes = np.array([labels[image] == classes[1] for image in images], np.int8)
    if splits:
        positions = np.array([splits[image] for image in images], np.int8)
    else:
        positions = _stratified_split(images, codes)
    for position, split in enumerate(SPLITS):
        for code, name in enumerate(classes):
            if not np.any((positions == position) & (codes == code)):
                advice = (
                    "Each of train, val and test needs both classes. Without the split column, "
                    "the images are split for you."
                    if splits
                    else "Each class needs at least three images."
                )
                raise InputError(f"{source}: the {split} split has no {name!r} image. {advice}")
    return Labels(images, classes, codes, positions)


def _classes(source: Path, names: list[str], positive: str | None) -> tuple[str, str]:
    if not names:
        raise InputError(f"{source}: no labelled image.")
    if len(names) == 1:
        raise InputError(f"{source}: only one class, {names[0]!r}. A dataset needs two.")
    wanted = "private" if positive is None else positive.strip().casefold()
    if wanted not in names:
        advice = (
            "Name the one whose recall matters with --positive."
            if positive is None
            else f"--positive {positive!r} is neither."
        )
        raise InputError(f"{source}: the labels are {names[0]!r} and {names[1]!r}. {advice}")
    return names[1 - names.index(wanted)], wanted


def _stratified_split(images: list[str], labels: NDArray[np.int8]) -> NDArray[np.int8]:
    """Split by a hash of the names, so that added images move few others to another split."""
    order = np.argsort([hashlib.sha256(f"789:{image}".encode()).hexdigest() for image in images])
    splits = np.zeros(len(images), np.int8)
    for label in (0, 1):
        members = order[labels[order] == label]
        held_out = max(1, round(_HELD_OUT * len(members)))
        splits[members[:held_out]] = SPLITS.index("test")
        splits[members[held_out : 2 * held_out]] = SPLITS.index("val")
    return splits
