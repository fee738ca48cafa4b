"""The data files that a user's model reads. They travel and are stored with its source.

A file is found by its name in the source: a string that is a path relative to the module's folder
or to the current one. Only the code that the model's class can reach is looked at, so that a table
of labels which another function of that file reads never leaves with the model.
"""

import ast
import base64
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

from privtune.core.files import MIB

CURRENT_FOLDER = "current-folder"
"""Among a model's code, the folder of the files that it reads by a relative path."""
MAX_BYTES = 10 * MIB
_SUFFIX = ".base64"
"""Code is text, so a file is kept in this encoding and with this suffix."""
_MAX_NAME_BYTES = 255

_log = logging.getLogger("privtune")


def collect(sources: dict[str, str], net: str, folder: Path | None) -> dict[str, str]:
    """Return the files that the class `net` names, encoded, by their paths among its code.

    Args:
        sources: the text of each module, by its path in `folder`.
    """
    names = _relative_paths(_strings_in_reach(sources.values(), net))
    places = [(Path(), Path(CURRENT_FOLDER))]
    if folder is not None:
        parents = {Path(), *(Path(source).parent for source in sources)}
        places += [(folder / parent, parent) for parent in sorted(parents)]
        # A stored model has its own copies, which replace what the current folder holds today.
        places.append((folder / CURRENT_FOLDER, Path(CURRENT_FOLDER)))

    found = {
        f"{(place / path).as_posix()}{_SUFFIX}": file
        for origin, place in places
        for path, file in _named_files(origin, names)
    }
    encoded = {name: _encoded(file, net) for name, file in found.items()}
    return {name: text for name, text in encoded.items() if text is not None}


def is_data(name: str) -> bool:
    return name.endswith(_SUFFIX)


def original_name(name: str) -> str:
    return name.removesuffix(_SUFFIX).removeprefix(f"{CURRENT_FOLDER}/")


def decoded(name: str, text: str) -> tuple[str, bytes]:
    """Return the path and the content of one of a model's files, as the model must find it."""
    if is_data(name):
        return name.removesuffix(_SUFFIX), base64.b64decode(text)
    return name, text.encode()


def _encoded(file: Path, net: str) -> str | None:
    if is_data(file.name):
        return file.read_text(encoding="ascii")
    if file.stat().st_size > MAX_BYTES:
        _log.warning(
            "%s has more than %d MiB, so it is not kept with the code of %s. Read it by an "
            "absolute path that every node has.",
            *(file, MAX_BYTES // MIB, net),
        )
        return None
    return base64.b64encode(file.read_bytes()).decode()


def _named_files(folder: Path, names: set[Path]) -> Iterator[tuple[Path, Path]]:
    """Yield each path that is made of `names`, as in `here / "data" / "a.json"`, and its file."""
    for name in sorted(names):
        for file in (folder / name, folder / f"{name}{_SUFFIX}"):
            # Without a suffix it is a word, such as "log", that a file has only by chance.
            if name.suffix and file.is_file():
                yield name, file
        if (folder / name).is_dir():
            for path, file in _named_files(folder / name, names - {name}):
                yield name / path, file


def _relative_paths(strings: Iterable[str]) -> set[Path]:
    """Return the strings that could name a data file below a folder."""
    # The slash is that of f"{here}/a.json".
    paths = {Path(text.lstrip("/")) for text in strings if text.isprintable()}
    return {
        path
        for path in paths
        if path.parts
        and ".." not in path.parts
        and path.suffix != ".py"
        and len(f"{path}{_SUFFIX}".encode()) <= _MAX_NAME_BYTES
    }


def _strings_in_reach(sources: Iterable[str], net: str) -> Iterator[str]:
    """Yield the strings of what runs at import, and of the definitions that it and `net` name."""
    definitions = defaultdict(list)
    waiting: list[ast.AST] = [ast.Name(net)]
    for text in sources:
        for statement in ast.parse(text).body:
            if isinstance(statement, ast.ClassDef | ast.FunctionDef):
                definitions[statement.name].append(statement)
            elif not ast.unparse(statement).startswith("if __name__ == '__main__'"):
                waiting.append(statement)

    while waiting:
        for node in ast.walk(waiting.pop()):
            match node:
                case ast.Constant(value=str(text)):
                    yield text
                case ast.Name(id=name) | ast.Attribute(attr=name) | ast.alias(name, str()):
                    waiting += definitions.pop(name, [])
