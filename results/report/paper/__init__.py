"""The papers' tables. Each has a YAML file here with its layout and its published figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

_FOLDER = Path(__file__).parent
_NOTES = "notes"
REFERENCE_TABLE = "table-8"
"""The table whose `quoted` rows another table can show for reference."""


@dataclass(frozen=True)
class Row:
    cells: list[str]
    """The texts under the table's `design` columns."""
    where: Mapping[str, Any] | None = None
    """The keys of the configuration that the row stands for."""
    privacyalert: list[float] | None = None
    """The percentages published for PrivacyAlert, one for each of the table's `measures`."""
    ipd: list[float] | None = None
    """The same for IPD."""
    note: str | None = None
    """The name of a caveat on the published figures."""
    quoted: bool = False
    """Whether the paper takes the figures from another paper, which tested on more images."""
    not_built: str | None = None
    """Why privtune has no such model. The row then has only its published figures."""


@dataclass(frozen=True)
class PaperTable:
    title: str
    design: list[str]
    """The headings of the columns that say which model a row is."""
    measures: list[str]
    rows: list[Row]
    common: Mapping[str, Any] = field(default_factory=dict)
    """Keys that every row has, unless it says otherwise."""
    extras: list[str] = field(default_factory=list)
    """What else the report shows: `parameters`, `runs`, `figures`, `table-8`, the `sources` that
    each row read, or the figures `published` for PrivacyAlert even beside results on other data."""


def table_names() -> list[str]:
    """Return the values that a spec's key `table` can have."""
    names = {file.stem for file in _FOLDER.glob("*.yaml")}
    return sorted(names - {_NOTES})


def paper_table(name: str) -> PaperTable:
    content = _read(name)
    content["rows"] = [Row(**row) for row in content["rows"]]
    return PaperTable(**content)


def notes() -> dict[str, str]:
    """Return the text of each caveat by its name."""
    return dict(_read(_NOTES))


def _read(name: str) -> Any:
    return yaml.safe_load((_FOLDER / f"{name}.yaml").read_text(encoding="utf-8"))
