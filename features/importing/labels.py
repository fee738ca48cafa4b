"""What the user says of each image: its label, and any split, group and fold."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.dataset.assignments import SPLITS
from privtune.dataset.dataset import labels_from_names
from privtune.dataset.spelling import SPLIT_SPELLINGS, class_key
from privtune.features.importing.class_choice import ClassChoice
from privtune.features.importing.fold_columns import FoldColumns
from privtune.features.importing.group_column import GroupColumn
from privtune.features.importing.label_columns import ClassColumn, multi_label_columns
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import Frame, TableSource, column_option
from privtune.features.importing.tabular.tables import MissingColumnError, Table


@dataclass(frozen=True)
class Labelling:
    """Each mapping is by the names of the images, and is empty if the user gave no such values."""

    source: TableSource
    """The table, folder or dataset that a message names."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """An image's several labels are joined, as `Target.names_of` joins them."""
    splits: Mapping[str, int] = field(default_factory=dict)
    """Positions in `SPLITS`."""
    groups: Mapping[str, str] = field(default_factory=dict)
    folds: Mapping[str, int] = field(default_factory=dict)
    choice: ClassChoice = field(default_factory=ClassChoice)


@dataclass(frozen=True)
class EncodedLabels:
    """The fields that a `Dataset` has under the same names. The images are sorted by name."""

    images: list[str]
    classes: tuple[str, ...] | None
    labels: NDArray[np.int8]
    splits: NDArray[np.int8]


def read_labels(source: TableSource, columns: Columns, choice: ClassChoice) -> Labelling:
    """Read a table of images and labels, which may also have splits, groups and folds."""
    table = _open_table(source, columns, choice)
    image_column = table.required_column("image")
    label_columns = (
        multi_label_columns(table, columns) if choice.multi_label else ClassColumn(table, choice)
    )
    columns.label_positions = set(label_columns.positions)
    split_column = table.column("split")
    group_column = GroupColumn(table)
    fold_columns = FoldColumns(table, columns)

    # A split under an unknown header must not be replaced by a new one in silence. So any other
    # column counts as a possible split for as long as all its cells name one.
    possible_split_columns: set[int] = set()
    if split_column is None and "split" not in columns.named:
        possible_split_columns = set(range(len(table.header))) - columns.label_positions
        if len(of_folds := Columns().numbered_folds(table.header)) > 1:
            possible_split_columns -= set(of_folds.values())

    splits: dict[str, int] = {}
    first_line_of_image: dict[str, int] = {}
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
        label_columns.read(image, cells, first_line)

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

    labels, choice = label_columns.labels()
    if labels and possible_split_columns:
        header = table.header[min(possible_split_columns)]
        raise InputError(
            f"{source}: the column {header!r} looks like a split. Say "
            f"{column_option(source, 'split', header)}, or "
            f"{column_option(source, 'split', 'none')} for a new one."
        )

    splits, folds = fold_columns.splits_and_folds(splits)
    return Labelling(source, labels, splits, group_column.groups(), folds, choice)


def _open_table(source: TableSource, columns: Columns, choice: ClassChoice) -> Table:
    if choice.multi_label:
        return Table(source, ("image",), columns, holds_labels=True)
    try:
        return Table(source, ("image", "label"), columns, holds_labels=True)
    except MissingColumnError as error:
        raise InputError(
            f"{error} If an image can have several labels, say --multi-label."
        ) from None


def encode_labels(labelling: Labelling) -> EncodedLabels:
    """Encode each image's label and split. If there are no splits, each is -1.

    Raises:
        InputError: the classes are not those that the user chose.
    """
    choice = labelling.choice
    labels, classes = labelling.labels, choice.classes
    if not choice.multi_label:
        _check_listed_classes(labelling)
        if len(classes) > 2:
            labels = {image: class_key(label) for image, label in labels.items()}
            classes = tuple(map(class_key, classes))
        else:
            labels, classes = _two_classes(labelling.source, labels, choice.positive)

    images = sorted(labels)
    codes = labels_from_names([labels[image] for image in images], classes, choice.multi_label)
    split_codes = np.array([labelling.splits.get(image, -1) for image in images], np.int8)
    return EncodedLabels(images, classes, codes, split_codes)


def _check_listed_classes(labelling: Labelling) -> None:
    listed = set(map(class_key, labelling.choice.classes))
    found = set(map(class_key, set(labelling.labels.values())))
    if listed and found - listed:
        raise InputError(
            f"{labelling.source}: the label {min(found - listed)!r} is not among those of --classes."
        )
    if listed - found:
        raise InputError(
            f"{labelling.source}: no image has the class {min(listed - found)!r}. Take it out of "
            "--classes."
        )


def _two_classes(
    source: TableSource, labels: Mapping[str, str], positive: str | None
) -> tuple[Mapping[str, str], tuple[str, str]]:
    """Return the labels as the dataset spells them, and its negative and its positive class."""
    # The classes' names are part of the fingerprint, so they stay as written where that fits.
    wanted = "private" if positive is None else positive.strip().casefold()
    if wanted not in labels.values():
        wanted = class_key(wanted)
        labels = {image: class_key(label) for image, label in labels.items()}
    return labels, (_negative_class(source, sorted(set(labels.values())), wanted, positive), wanted)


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
