"""A user's own source files, as text that can travel to a worker or stay with a model."""

import ast
import atexit
import importlib
import shutil
import sys
import tempfile
import tokenize
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import ModuleType

Code = tuple[tuple[str, str], ...]
"""Each file's relative path and text."""


def collect(module: str, folders: Iterable[Path]) -> Code:
    """Return a module from the first folder that has it, with all that it imports from there.

    The result is empty for a module that is in none of them, such as an installed one.
    """
    for folder in folders:
        if not (waiting := list(_files(folder, module))):
            continue
        found: dict[Path, str] = {}
        while waiting:
            if (file := waiting.pop()) not in found:
                with tokenize.open(folder / file) as source:
                    found[file] = source.read()
                for name in _imports(file, found[file]):
                    waiting += _files(folder, name)
        return tuple(sorted((file.as_posix(), text) for file, text in found.items()))
    return ()


def write(code: Code, folder: Path) -> None:
    for name, text in code:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")


def load(module: str, code: Code) -> ModuleType:
    """Import `module` from `code`, whatever this process has imported under its names."""
    if not code:
        return importlib.import_module(module)
    folder = tempfile.mkdtemp(prefix="privtune-code-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write(code, Path(folder))
    tops = {Path(name).parts[0].removesuffix(".py") for name, _ in code}
    hidden = {n: sys.modules.pop(n) for n in list(sys.modules) if n.partition(".")[0] in tops}
    sys.path.insert(0, folder)
    try:
        return importlib.import_module(module)
    finally:
        sys.path.remove(folder)
        sys.path.append(folder)  # for what it imports inside a function
        sys.modules.update(hidden)


def _files(folder: Path, module: str) -> Iterator[Path]:
    """Yield the module's file and those of the packages above it."""
    parts = [part for part in module.split(".") if part]
    for depth in range(1, len(parts) + 1):
        stem = Path(*parts[:depth])
        yield from (f for f in (stem / "__init__.py", Path(f"{stem}.py")) if (folder / f).is_file())


def _imports(file: Path, text: str) -> Iterator[str]:
    for node in ast.walk(ast.parse(text, file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.parts[: -node.level] if node.level else ()
            yield from (".".join([*package, node.module or "", a.name]) for a in node.names)
