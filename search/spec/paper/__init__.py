"""The papers' tables: their layout and their published figures, a YAML file each."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Row:
    cells: list[str]
    """Under the table's `design` columns."""
    where: Mapping[str, Any] | None = None
    """The keys of the configuration that the row stands for."""
    privacyalert: list[float] | None = None
    """Published percentages under the table's `measures`, as is `ipd`."""
    ipd: list[float] | None = None
    note: str | None = None
    """The name of a caveat on the published figures."""


@dataclass(frozen=True)
class PaperTable:
    title: str
    design: list[str]
    measures: list[str]
    rows: list[Row]
    common: Mapping[str, Any] = field(default_factory=dict)
    """Keys that every row has, unless it says otherwise."""
    extras: list[str] = field(default_factory=list)
    """What else the report shows: `parameters`, `runs`, `figures` or `table-8`."""


def table_names() -> list[str]:
    return sorted({file.stem for file in _FOLDER.glob("*.yaml")} - {"notes", "table-8"})


def paper_table(name: str) -> PaperTable:
    content = _read(name)
    return PaperTable(**content | {"rows": [Row(**row) for row in content["rows"]]})


def notes() -> dict[str, str]:
    return dict(_read("notes"))


def _read(name: str) -> Any:
    return yaml.safe_load((_FOLDER / f"{name}.yaml").read_text(encoding="utf-8"))
