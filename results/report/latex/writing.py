"""Putting the files for a paper into a folder, which may hold the user's own too."""

import logging
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from privtune.core.errors import InputError
from privtune.core.files import write_bytes
from privtune.core.storage import s3_address
from privtune.results.report.contents.doubts import doubts
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.figures.style import note_for
from privtune.results.report.latex.escaping import escape
from privtune.results.report.latex.floats import figure_float, paragraph, table_float
from privtune.results.report.latex.method import method
from privtune.results.report.latex.panels import figures_of
from privtune.results.report.latex.tables import tables_of

_log = logging.getLogger("privtune")

_SIGNATURE = "privtune report --paper"
"""Each of our files holds this text. A file without it is never replaced."""
_HEADER = f"% Written by `{_SIGNATURE}`, which replaces it. Edit a copy.\n"
_PREAMBLE = r"""\documentclass{article}
\usepackage[margin=1in]{geometry}
\usepackage{booktabs}
\usepackage{graphicx}
\sloppy
"""


def write_paper(contents: Contents, directory: str | Path) -> None:
    """Write the tables, the figures, the method, and preview.tex, which shows them all.

    Raises:
        InputError: no run has finished, or the folder cannot take the files.
    """
    if address := s3_address(directory):
        raise InputError(f"--paper {address}: give a folder on this machine.")
    if Path(directory).is_file():
        raise InputError(f"--paper {directory}: this is a file, not a folder.")
    if contents.best is None:
        raise InputError(
            f"--paper {directory}: no run of the search has finished, so there is nothing to write."
        )

    files = _files(contents, contents.best)
    try:
        _refuse_to_replace_the_users(Path(directory, name) for name in files)
        for name, content in files.items():
            write_bytes(Path(directory, name), content)
    except OSError as error:
        raise InputError(f"--paper {directory}: cannot be written: {error.strerror}.") from None
    _warn_of_gaps(contents, directory, files)


def _files(contents: Contents, best: Mapping[Any, Any]) -> dict[str, bytes]:
    manifest = contents.manifest
    figures = list(figures_of(contents))

    sources = {"method": paragraph(method(contents, best))}
    for name, table in tables_of(contents, best).items():
        sources[name] = table_float(manifest, name, table)
    sources["figures"] = "\n".join(
        figure_float(manifest, [panel.name for panel in figure.panels], figure.caption)
        for figure in figures
    )
    sources["preview"] = _preview(contents, list(sources))

    files = {f"{name}.tex": (_HEADER + source).encode() for name, source in sources.items()}
    for figure in figures:
        for panel in figure.panels:
            files[f"{panel.name}.pdf"] = panel.to_pdf(note_for(manifest), _SIGNATURE)
    return files


def _preview(contents: Contents, names: Iterable[str]) -> str:
    title = f"{contents.manifest.name} on {contents.manifest.dataset['name']}"
    lines = [r"\begin{document}", r"\suppressfloats[t]", rf"\section*{{{escape(title)}}}"]
    lines += [rf"\input{{{name}}}" for name in names]
    if found := doubts(contents):
        lines += ["", r"\paragraph{Reasons for caution.}", paragraph(" ".join(found))]
    lines.append(r"\end{document}")
    return _PREAMBLE + "\n".join(lines) + "\n"


def _refuse_to_replace_the_users(files: Iterable[Path]) -> None:
    for file in files:
        if file.exists() and (file.is_dir() or _SIGNATURE.encode() not in file.read_bytes()):
            raise InputError(
                f"{file}: privtune did not write this, and will not replace it. Move it, or give "
                "--paper another folder."
            )


def _warn_of_gaps(contents: Contents, directory: str | Path, files: Mapping[str, bytes]) -> None:
    if contents.image_scores is None:
        _log.warning(
            "%s gets no ROC or other result that needs the best run's score for each image: the "
            "search folder does not have those.",
            directory,
        )

    code_point = escape("[U+").encode()
    if spelled := [name for name in files if name.endswith(".tex") and code_point in files[name]]:
        _log.warning(
            "pdflatex has no font for some characters of your names. They stand as code points, "
            "such as [U+79C1], in %s.",
            ", ".join(spelled),
        )
