"""What the user says of each image: its label, and any split, group and fold."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.dataset.assignments import SPLITS
from privtune.dataset.spelling import SPLIT_SPELLINGS, class_key
from privtune.features.importing.fold_columns import FoldColumns
from privtune.features.importing.group_column import GroupColumn
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import Frame, TableSource, column_option
from privtune.features.importing.tabular.tables import Table


@dataclass(frozen=True)
class Labelling:
    """Each mapping is by the names of the images, and is empty if the user gave no such values."""

    source: TableSource
    """The table, folder or dataset that a message names."""
    labels: Mapping[str, str] = field(default_factory=dict)
    splits: Mapping[str, int] = field(default_factory=dict)
    """Positions in `SPLITS`."""
    groups: Mapping[str, str] = field(default_factory=dict)
    folds: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True)
class EncodedLabels:
    """The fields that a `Dataset` has under the same names. The images are sorted by name."""

    images: list[str]
    classes: tuple[str, str] | None
    labels: NDArray[np.int8]
    splits: NDArray[np.int8]


def read_labels(source: TableSource, columns: Columns) -> Labelling:
    """Read a table of images and labels, which may also have splits, groups and folds."""
    table = Table(source, ("image", "label"), columns)
    image_column = table.required_column("image")
    label_column = table.required_column("label")
    split_column = table.column("split")
    group_column = GroupColumn(table)
    fold_columns = FoldColumns(table, columns)

    # A split under an unknown header must not be replaced by a new one in silence. So any other
    # column counts as a possible split for as long as all its cells name one.
    possible_split_columns: set[int] = set()
    if split_column is None and "split" not in columns.named:
        possible_split_columns = set(range(len(table.header))) - {label_column}
        if len(of_folds := Columns().numbered_folds(table.header)) > 1:
            possible_split_columns -= set(of_folds.values())

    labels: dict[str, str] = {}
    spellings: dict[str, set[str]] = {}
    splits: dict[str, int] = {}
    first_line_of_image: dict[str, int] = {}
    first_line_of_label: dict[str, int] = {}
    for cells in table:
        possible_split_columns = {
            column
            for column in possible_split_columns
            if cells[column].casefold() in SPLIT_SPELLINGS
        }
        image = table.image_name(cells[image_column])
        first_line = first_line_of_image.setdefault(image, table.line)
        group_column.read(image, cells)
        fold_columns.read(image, cells)

        label = class_key(cells[label_column])
        spellings.setdefault(label, set()).add(cells[label_column].casefold())
        if not label:
            raise table.error(f"image {image!r} has no label.")
        first_line_of_label.setdefault(label, table.line)
        earlier_label = labels.setdefault(image, label)
        if earlier_label != label:
            raise table.error(
                f"image {image!r} is labelled {label!r} here and {earlier_label!r} on "
                f"{table.unit} {first_line}."
            )

        if split_column is not None:
            split = SPLIT_SPELLINGS.get(cells[split_column].casefold())
            if split is None:
                raise table.error(f"the split is {cells[split_column]!r}, not train, val or test.")
            earlier_split = splits.setdefault(image, split)
            if earlier_split != split:
                raise table.error(
                    f"image {image!r} is in two splits: {SPLITS[split]} here and "
                    f"{SPLITS[earlier_split]} on {table.unit} {first_line}."
                )

    if len(first_line_of_label) > 2:
        first, second, third = (label for label, _ in Counter(labels.values()).most_common(3))
        raise table.error(
            f"a third label, {third!r}, besides {first!r} and {second!r}. "
            "A dataset has two classes.",
            first_line_of_label[third],
        )
    if labels and possible_split_columns:
        header = table.header[min(possible_split_columns)]
        raise InputError(
            f"{source}: the column {header!r} looks like a split. Say "
            f"{column_option(source, 'split', header)}, or "
            f"{column_option(source, 'split', 'none')} for a new one."
        )

    if all(len(written) == 1 for written in spellings.values()):
        labels = {image: min(spellings[label]) for image, label in labels.items()}
    splits, folds = fold_columns.splits_and_folds(splits)
    return Labelling(source, labels, splits, group_column.groups(), folds)


def encode_labels(
    source: TableSource, labels: Mapping[str, str], splits: Mapping[str, int], positive: str | None
) -> EncodedLabels:
    """Encode each image's label and split. If `splits` is empty, each split is -1.

    Raises:
        InputError: there are not two classes. The message names `source`.
    """
    # The classes' names are part of the fingerprint, so they stay as written where that fits.
    wanted = "private" if positive is None else positive.strip().casefold()
    if wanted not in labels.values():
        wanted = class_key(wanted)
        labels = {image: class_key(label) for image, label in labels.items()}
    negative = _negative_class(source, sorted(set(labels.values())), wanted, positive)
    positive = wanted

    images = sorted(labels)
    label_codes = np.array([labels[image] == positive for image in images], np.int8)
    split_codes = np.array([splits.get(image, -1) for image in images], np.int8)
    return EncodedLabels(images, (negative, positive), label_codes, split_codes)


def _negative_class(
    source: TableSource, names: list[str], wanted: str, positive: str | None
) -> str:
    """Return the one of `names` that is not `wanted`. `positive` is that as the user gave it."""
    if not names:
        raise InputError(f"{source}: no labelled image.")
    if len(names) == 1:
        raise InputError(f"{source}: only one class, {names[0]!r}. A dataset needs two.")

    if wanted not in names:
        option = "`positive`" if isinstance(source, Frame) else "--positive"
        if positive is None:
            advice = f"Name the one whose recall matters with {option}."
        else:
            advice = f"{option} {positive!r} is neither."
        raise InputError(f"{source}: the labels are {names[0]!r} and {names[1]!r}. {advice}")
    return names[1] if names[0] == wanted else names[0]
