"""The LaTeX around a table or a figure. Every text that comes in here is escaped."""

import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass

from privtune.results.report.latex.escaping import escape, printable
from privtune.results.report.text import SYNTHETIC_NOTE
from privtune.results.store.folder import Manifest

_CELL_CHARACTERS = 40


@dataclass(frozen=True)
class Table:
    """A table in plain text."""

    caption: str
    headings: Sequence[str]
    """A line break divides a heading into lines."""
    rows: Sequence[Sequence[str]]
    text_columns: int = 1
    """So many columns are set flush left. The others hold numbers."""
    notes: Sequence[str] = ()
    """Paragraphs under the table."""


def table_float(manifest: Manifest, name: str, table: Table) -> str:
    """Return a booktabs table, which shrinks if it is wider than the text."""
    columns = "l" * table.text_columns + "r" * (len(table.headings) - table.text_columns)
    headings = [
        _stacked(heading.split("\n"), column, "b")
        for heading, column in zip(table.headings, columns, strict=True)
    ]
    rows = [[_stacked(cell_lines(cell), "l", "t") for cell in row] for row in table.rows]
    lines = [
        r"\begin{table}[tbp]",
        r"\centering",
        _caption(manifest, table.caption, "tab", name),
        r"\smallskip\small",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{columns}}}",
        r"\toprule",
        _row(headings),
        r"\midrule",
        *map(_row, rows),
        r"\bottomrule",
        r"\end{tabular}}",
        *(
            rf"\par\smallskip\parbox{{\linewidth}}{{\footnotesize {paragraph(note).rstrip()}}}"
            for note in table.notes
        ),
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def figure_float(manifest: Manifest, panels: Sequence[str], caption: str) -> str:
    """Return a figure of some PDF files, by their names without the extension."""
    lines = [
        r"\begin{figure}[tbp]",
        r"\centering",
        *(rf"\includegraphics{{{panel}.pdf}}" for panel in panels),
        _caption(manifest, caption, "fig", panels[0]),
        r"\end{figure}",
    ]
    return "\n".join(lines) + "\n"


def paragraph(text: str) -> str:
    """Return text as LaTeX, in lines that suit an editor."""
    lines = textwrap.wrap(escape(text), 100, break_long_words=False, break_on_hyphens=False)
    return "\n".join(lines) + "\n"


def cell_lines(text: str) -> list[str]:
    """Divide a long text, such as the name of a configuration with many keys."""
    return textwrap.wrap(printable(text), _CELL_CHARACTERS, break_on_hyphens=False)


def _caption(manifest: Manifest, text: str, kind: str, name: str) -> str:
    if manifest.dataset["synthetic"]:
        text = f"{SYNTHETIC_NOTE}. {text}"
    # The search's name keeps the labels of two searches in one paper apart.
    search = "-".join(re.findall("[a-z0-9]+", manifest.name.lower())) or manifest.id
    return f"\\caption{{{paragraph(text).rstrip()}}}\n\\label{{{kind}:{search}:{name}}}"


def _row(cells: Sequence[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(lines: Sequence[str], column: str, baseline: str) -> str:
    latex = r" \\ ".join(map(escape, lines))
    if len(lines) < 2:
        return latex
    return rf"\begin{{tabular}}[{baseline}]{{@{{}}{column}@{{}}}}{latex}\end{{tabular}}"
