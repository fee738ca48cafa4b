"""The labels in a table: one class for each image, a list in a cell, or a column for each label."""

import logging
import shlex
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

from privtune.core.errors import InputError, suggest
from privtune.dataset.spelling import class_key
from privtune.dataset.target import LABEL_SEPARATOR, MAX_CLASSES, MAX_LABELS
from privtune.features.importing.class_choice import ClassChoice, classes_as_text
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import column_option
from privtune.features.importing.tabular.list_columns import ListColumn
from privtune.features.importing.tabular.tables import Table
from privtune.features.importing.tag_table import NO, YES, holds_flags

log = logging.getLogger("privtune")

_FLAGS = (YES | NO) - {""}
_FEW_STRAY_VALUES = 2
"""A column of labels may have so many other values by mistake, such as -1 and NA."""

LabelsAndChoice = tuple[dict[str, str], ClassChoice]
"""Each image's label, or its labels joined as `Target.names_of` joins them, and what they mean."""


class ClassColumn:
    """Collects each image's one class while the table's rows are read."""

    def __init__(self, table: Table, choice: ClassChoice) -> None:
        self._table = table
        self._choice = choice
        self._listed = [class_key(name) for name in choice.classes]
        self.positions = [table.required_column("label")]
        self._labels: dict[str, str] = {}
        self._spellings: dict[str, set[str]] = defaultdict(set)
        self._first_line_of_label: dict[str, int] = {}

    def read(self, image: str, cells: Sequence[str], first_line: int) -> None:
        """Take the row that the table has just given. The image first came on `first_line`."""
        table = self._table
        cell = cells[self.positions[0]]
        label = class_key(cell)
        if not label:
            raise table.error(f"image {image!r} has no label.")
        if self._listed and label not in self._listed:
            raise table.error(
                f"the label {label!r} is not among those of --classes. "
                f"{suggest(label, self._listed)}"
            )
        self._spellings[label].add(cell.casefold())
        self._first_line_of_label.setdefault(label, table.line)
        earlier_label = self._labels.setdefault(image, label)
        if earlier_label != label:
            raise table.error(
                f"image {image!r} is labelled {label!r} here and {earlier_label!r} on "
                f"{table.unit} {first_line}. If an image can have several, say --multi-label."
            )

    def labels(self) -> LabelsAndChoice:
        if len(self._spellings) > 2 and not self._listed:
            raise self._third_label_error()
        labels = self._labels
        if all(len(written) == 1 for written in self._spellings.values()):
            labels = {image: min(self._spellings[label]) for image, label in labels.items()}
        return labels, self._choice

    def _third_label_error(self) -> InputError:
        names = [label for label, _ in Counter(self._labels.values()).most_common()]
        if any(mark in name for name in names for mark in ";|["):
            advice = "If a cell lists several labels, say --multi-label"
        elif len(names) > MAX_CLASSES:
            advice = f"There are {len(names):,}, and a dataset can have {MAX_CLASSES} classes"
        else:
            listed = shlex.quote(classes_as_text(sorted(names)))
            advice = f"If each is a class, say --classes {listed}"
        if self._choice.positive is not None:
            advice += ", without --positive"
        return self._table.error(
            f"a third label, {names[2]!r}, besides {names[0]!r} and {names[1]!r}. {advice}.",
            self._first_line_of_label[names[2]],
        )


class LabelLists:
    """Collects a column whose cells list labels. An image has those of all its rows."""

    def __init__(self, table: Table, position: int) -> None:
        self._table = table
        self.positions = [position]
        self._column = ListColumn(table, "label", header_says_list=True)
        self._cells: dict[str, list[str]] = {}

    def read(self, image: str, cells: Sequence[str], first_line: int) -> None:
        cells_of_image = self._cells.setdefault(image, [])
        if cell := cells[self.positions[0]]:
            self._column.add(image, cell)
            cells_of_image.append(cell)

    def labels(self) -> LabelsAndChoice:
        # No label has this mark in its name, so it settles any doubt.
        has_mark = any(LABEL_SEPARATOR in cell for cells in self._cells.values() for cell in cells)
        items = self._column.split(LABEL_SEPARATOR if has_mark else None)
        if self._column.has_scores:
            raise InputError(
                f"{self._table.source}: the labels come with numbers. List only the names of the "
                "labels that an image has."
            )
        labels = {
            image: {class_key(name) for cell in cells for name, _ in items[cell]} - {""}
            for image, cells in self._cells.items()
        }
        return _joined(self._table, labels, set().union(*labels.values()))


class LabelFlags:
    """Collects the columns that are each named after a label, and say whether an image has it."""

    def __init__(self, table: Table, candidates: Sequence[int]) -> None:
        self._table = table
        values: dict[int, Counter[str]] = {position: Counter() for position in candidates}
        for cells in table:
            for position, counts in values.items():
                counts[cells[position].casefold()] += 1

        self.positions = [at for at in candidates if _may_be_flags(values[at])]
        self._names = {position: class_key(table.header[position]) for position in self.positions}
        self._has_zeros = {at for at in self.positions if values[at].keys() & (NO - {""})}
        self._labels: dict[str, set[str]] = {}

        if not self.positions:
            raise InputError(
                f"{table.source}: has no column of 0 and 1 for each label, and no column 'labels'. "
                f"If a column lists the labels, name it with {column_option(table.source, 'label')}."
            )
        name, uses = Counter(self._names.values()).most_common(1)[0]
        if uses > 1:
            raise InputError(f"{table.source}: two columns are called {name!r}. Rename one.")
        if others := [repr(table.header[at]) for at in candidates if at not in self._names]:
            log.info(
                "%s: only columns of 0 and 1 are labels, and not %s.",
                *(table.source, ", ".join(others)),
            )

    def read(self, image: str, cells: Sequence[str], first_line: int) -> None:
        table = self._table
        labels = set()
        for position, name in self._names.items():
            flag = cells[position].casefold()
            if flag in YES:
                labels.add(name)
            elif flag not in NO:
                raise table.error(
                    f"{table.header[position]!r} is {cells[position][:30]!r}, not 0 or 1. Mend the "
                    "cell, or delete the column if it is no label."
                )
            elif not flag and position in self._has_zeros:
                raise table.error(
                    f"{table.header[position]!r} is empty, which can mean absent or unknown in a "
                    "column that also has 0. Write 0 or 1, or delete the row."
                )
        if self._labels.setdefault(image, labels) != labels:
            raise table.error(f"image {image!r} has other labels on {table.unit} {first_line}.")

    def labels(self) -> LabelsAndChoice:
        return _joined(self._table, self._labels, self._names.values())


def multi_label_columns(table: Table, columns: Columns) -> LabelLists | LabelFlags:
    """Return the reader for a multi-label table's layout."""
    position = table.column("label", may_hold_lists=True)
    if "label" in columns.named:
        if position is None:
            raise InputError(f"{table.source}: no column {columns.named['label']!r}.")
        return LabelLists(table, position)

    headers = [header.casefold() for header in table.header]
    if position is None and "labels" in headers:
        position = headers.index("labels")
    # Among columns of 0 and 1, one may happen to be called `privacy`.
    if position is not None and not holds_flags(table, [position]):
        return LabelLists(table, position)

    taken = columns.never_features(table.header) - {position}
    return LabelFlags(table, [at for at, name in enumerate(headers) if name and at not in taken])


def _may_be_flags(values: Counter[str]) -> bool:
    """Tell a label's column, even a faulty one, from one of notes, row numbers or scores."""
    flags = sum(values[flag] for flag in _FLAGS)
    others = values.keys() - _FLAGS - {""}
    is_mostly_flags = flags > sum(values[other] for other in others)
    return flags > 0 and (is_mostly_flags or len(others) <= _FEW_STRAY_VALUES)


def _joined(
    table: Table, labels: Mapping[str, set[str]], names: Collection[str]
) -> LabelsAndChoice:
    if not 2 <= len(names) <= MAX_LABELS:
        raise InputError(
            f"{table.source}: a multi-label dataset has from 2 to {MAX_LABELS} labels, and this "
            f"has {len(names):,}."
        )
    if faulty := [name for name in names if LABEL_SEPARATOR in name]:
        raise InputError(
            f"{table.source}: the label {min(faulty)!r} has a {LABEL_SEPARATOR!r}, which stands "
            "between an image's labels. Rename it."
        )
    texts = {image: LABEL_SEPARATOR.join(sorted(own)) for image, own in labels.items()}
    return texts, ClassChoice(classes=tuple(sorted(names)), multi_label=True)
