"""What the user says that the labels are: `--positive`, `--classes` or `--multi-label`."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from privtune.core.errors import InputError
from privtune.dataset.spelling import class_key
from privtune.dataset.target import MAX_CLASSES
from privtune.features.importing.tabular.frames import value_text

ClassNames = str | Sequence[str | float]
"""A list of names, or one text with commas between them."""


@dataclass(frozen=True)
class ClassChoice:
    """By default there are two classes, of which `private` is the positive one."""

    positive: str | None = None
    classes: tuple[str, ...] = ()
    """The classes in the user's order, or the labels of a multi-label table once it is read."""
    multi_label: bool = False

    @classmethod
    def of(
        cls,
        positive: str | float | None = None,
        classes: ClassNames | None = None,
        multi_label: bool = False,
    ) -> Self:
        """Check the user's options."""
        is_given = {
            "--positive": positive is not None,
            "--classes": classes is not None,
            "--multi-label": multi_label,
        }
        given = [flag for flag in is_given if is_given[flag]]
        if len(given) > 1:
            raise InputError(f"{given[0]} and {given[1]} exclude each other. Give only one.")
        if classes is None:
            return cls(None if positive is None else value_text(positive), (), multi_label)

        if isinstance(classes, str):
            classes = next(csv.reader([" ".join(classes.split())], skipinitialspace=True))
        names = tuple(value_text(name).strip().casefold() for name in classes)
        keys = Counter(map(class_key, names))
        if not 2 <= len(names) <= MAX_CLASSES or "" in keys:
            raise InputError(
                f"--classes takes from 2 to {MAX_CLASSES} names, with commas between them."
            )
        if len(keys) < len(names):
            raise InputError(f"--classes names {keys.most_common(1)[0][0]!r} twice.")
        return cls(names[1] if len(names) == 2 else None, names)


def classes_as_text(names: Iterable[str]) -> str:
    """Return the value of `--classes` for these names. One that has a comma is put in quotes."""
    text = io.StringIO()
    csv.writer(text, lineterminator="").writerow(names)
    return text.getvalue()
