"""The folds of a label table: a `fold` column, or a column of splits for each fold."""

from collections.abc import Mapping, Sequence

from privtune.core.errors import InputError
from privtune.dataset.assignments import SPLITS, TEST, VAL
from privtune.dataset.spelling import SPLIT_SPELLINGS, class_key
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import column_option
from privtune.features.importing.tabular.tables import Table

MAX_FOLDS = 100

_NO_FOLD = {"", "-1", "na", "n/a", "nan", "none", "test"}
_SPLIT_OF_WORD = SPLIT_SPELLINGS | {str(split): split for split in range(len(SPLITS))}
"""The label tables of PrivacyAlert and IPD write the splits as numbers."""


class FoldColumns:
    """Collects the folds of a table while its rows are read."""

    def __init__(self, table: Table, columns: Columns) -> None:
        self._table = table
        self._cells: dict[str, list[str]] = {}
        self._lines: dict[str, int] = {}

        single = table.column("fold")
        numbered = list(columns.numbered_folds(table.header).values())
        if len(numbered) == 1:
            numbered = []  # One such column is a split column under another name.
        if single is not None and numbered:
            raise InputError(
                f"{table.source}: both {table.header[single]!r} and {table.header[numbered[0]]!r} "
                f"give folds. Say {column_option(table.source, 'fold', table.header[single])}, or "
                "delete that column."
            )
        self._is_column_per_fold = single is None
        self._positions = numbered if single is None else [single]

    def read(self, image: str, cells: Sequence[str]) -> None:
        """Take the folds from the row that the table has just given."""
        if not self._positions:
            return
        values = [class_key(cells[position]) for position in self._positions]
        self._lines.setdefault(image, self._table.line)
        if self._cells.setdefault(image, values) != values:
            raise self._error(image, f"is in another fold on {self._table.unit} {self._table.line}")

    def splits_and_folds(self, splits: dict[str, int]) -> tuple[dict[str, int], dict[str, int]]:
        """Return each image's split, and the number from 0 of the fold that validates on it.

        Args:
            splits: those of the split column. Without one, those of the first fold count.
        """
        if self._is_column_per_fold:
            splits, folds = self._from_column_per_fold(splits)
            count = len(self._positions)
        else:
            names = {image: name for image, (name,) in self._cells.items() if name not in _NO_FOLD}
            # Sorting by length first puts 10 after 9.
            ordered = sorted(set(names.values()), key=lambda name: (len(name), name))
            number_of = {name: number for number, name in enumerate(ordered)}
            folds = {image: number_of[name] for image, name in names.items()}
            count = len(ordered)
            self._check_test_images(splits)
            self._check_numbers(names)

        if count == 1 or count > MAX_FOLDS or len(set(folds.values())) < count:
            raise InputError(
                f"{self._table.source}: it needs from 2 to {MAX_FOLDS} folds that each have "
                f"validation images, and has {len(set(folds.values())):,}. {self._advice()}"
            )
        return splits, folds

    def _check_numbers(self, names: Mapping[str, str]) -> None:
        """Refuse a word among numbered folds, such as a spreadsheet's error, which is no fold."""
        words = [image for image, name in names.items() if not name.isdecimal()]
        if 0 < len(words) < len(names):
            cause = f"has the fold {names[words[0]]!r}, and others have numbers"
            raise self._error(words[0], cause)

    def _check_test_images(self, splits: Mapping[str, int]) -> None:
        """Refuse a test split that only the fold column marks, which a drawn one would replace."""
        for image, (name,) in self._cells.items():
            if name in ("test", "-1") and not splits:
                raise self._error(
                    image, f"has the fold {name!r}, but no split column says which are test images"
                )

    def _from_column_per_fold(
        self, given_splits: dict[str, int]
    ) -> tuple[dict[str, int], dict[str, int]]:
        splits = dict(given_splits)
        folds = {}
        for image, words in self._cells.items():
            if unknown := [word for word in words if word not in _SPLIT_OF_WORD]:
                raise self._error(image, f"has {unknown[0]!r} in a fold, not train, val or test")
            in_folds = [_SPLIT_OF_WORD[word] for word in words]
            splits.setdefault(image, in_folds[0])

            if len({split == TEST for split in (splits[image], *in_folds)}) > 1:
                raise self._error(image, "is a test image in one column and not in another")
            if in_folds.count(VAL) > 1:
                raise self._error(image, "is a validation image in more than one fold")
            if VAL in in_folds:
                folds[image] = in_folds.index(VAL)
        return splits, folds

    def _error(self, image: str, cause: str) -> InputError:
        return self._table.error(f"image {image!r} {cause}. {self._advice()}", self._lines[image])

    def _advice(self) -> str:
        return f"To leave the folds out, say {column_option(self._table.source, 'fold', 'none')}."
