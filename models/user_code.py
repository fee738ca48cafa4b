"""A user's own source files, as text that can travel to a worker or stay with a model."""

import ast
import atexit
import filecmp
import importlib
import importlib.util
import shutil
import sys
import tempfile
import tokenize
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, chdir, contextmanager, nullcontext
from functools import cache
from pathlib import Path
from types import ModuleType

from privtune.models import user_files

Code = tuple[tuple[str, str], ...]
"""Each file's relative path and text."""

_LOADED: dict[Code, dict[str, ModuleType]] = {}
_FOLDER_PREFIX = "privtune-code-"
_GENERATED_SUFFIXES = ("_propagate", "_edge_updater")
_NEVER_COPIED = frozenset({"privtune", "torch", *sys.stdlib_module_names})


def collect(module: str, folders: Iterable[Path]) -> Code:
    """Return a module from the first folder that has it, with all that it imports from there.

    The result is empty for a module that is in none of them, such as an installed one.
    """
    for folder in folders:
        waiting = list(_files(folder, module))
        if not waiting:
            continue
        found: dict[Path, str] = {}
        while waiting:
            file = waiting.pop()
            if file in found:
                continue
            with tokenize.open(folder / file) as source:
                found[file] = source.read()
            for name in _imports(file, found[file]):
                waiting += _files(folder, name)
        return tuple(sorted((file.as_posix(), text) for file, text in found.items()))
    return ()


def of_model(module: str, net: str, folders: Iterable[Path]) -> Code:
    """Return what `collect` does, with the data files that the module's class `net` reads."""
    for folder in folders:
        if code := collect(module, [folder]):
            return with_data(code, net, folder)
    return ()


def with_data(code: Code, net: str, folder: Path | None) -> Code:
    """Add the files that the class `net` reads, from its code's `folder` or the current one."""
    return tuple(sorted([*code, *user_files.collect(dict(code), net, folder).items()]))


def with_imports(file: str, text: str) -> Code:
    """Return a file that exists only as text, with the user's own modules that it imports."""
    code = {(file, text)}
    for name in _imports(Path(file), text):
        code.update(collect(name, own_folders(name)))
    return tuple(sorted(code))


def folders_that_hold(module: str) -> list[Path]:
    """Return where Python finds a module, without importing it. An optional one may be nowhere."""
    top_level = module.partition(".")[0]
    try:
        spec = None if top_level in ("", "__main__") else importlib.util.find_spec(top_level)
    except ValueError:  # a module that was made in memory
        return []
    if spec is None:
        return []
    locations = spec.submodule_search_locations or [spec.origin or ""]
    return [Path(location).parent for location in locations if location]


def own_folders(module: str) -> list[Path]:
    """Return `folders_that_hold` for a module of the user's, and none for an installed one."""
    if module.partition(".")[0] in _NEVER_COPIED:
        return []
    return [folder for folder in folders_that_hold(module) if not is_installed(folder)]


def is_installed(path: Path) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.parts)


def sources(code: Code) -> Code:
    return tuple(file for file in code if not user_files.is_data(file[0]))


def write(code: Code, folder: Path) -> None:
    for name, text in code:
        path, content = user_files.decoded(name, text)
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content)


def load(module: str, code: Code) -> ModuleType:
    """Import `module` from `code`, whatever this process has imported under its names."""
    if not code:
        return importlib.import_module(module)
    folder = str(_unpacked(code))
    # Another model's nets.py would come before this one's package `nets` that has no __init__.py.
    others = [entry for entry in sys.path if Path(entry).name.startswith(_FOLDER_PREFIX)]
    sys.path[:] = [folder, *(entry for entry in sys.path if entry not in others)]
    try:
        with in_use(code):
            return importlib.import_module(module)
    finally:
        sys.path.remove(folder)
        sys.path.extend([*others, folder])  # for what they import inside a function


@contextmanager
def in_use(code: Code) -> Iterator[None]:
    """Let `sys.modules` hold the modules of `code`, and no other version of them.

    A process may have several versions, such as a notebook's and a search folder's. PyTorch
    Geometric reads a layer's source through `sys.modules` when the layer is built, and keeps the
    code that it generates from it there too.
    """
    top_level = {Path(name).parts[0].removesuffix(".py") for name, _ in sources(code)}
    prefixes = tuple(top_level)

    def names() -> list[str]:
        return [
            name
            for name in list(sys.modules)
            if name.startswith(prefixes)
            and (name.partition(".")[0] in top_level or name.endswith(_GENERATED_SUFFIXES))
        ]

    hidden = {name: sys.modules.pop(name) for name in names()}
    sys.modules.update(_LOADED.get(code, {}))
    try:
        with _relative_paths_of(code):
            yield
    finally:
        _LOADED[code] = {name: sys.modules[name] for name in names()}
        sys.modules.update(hidden)


@cache
def _unpacked(code: Code) -> Path:
    """Return a folder that holds `code` for as long as this process lives."""
    folder = Path(tempfile.mkdtemp(prefix=_FOLDER_PREFIX))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    write(code, folder)
    return folder


def _relative_paths_of(code: Code) -> AbstractContextManager[object]:
    """Make a model's relative paths lead to the files that it was given.

    All threads share the current folder, so it is left alone if it has those files already.
    """
    if code == sources(code):
        return nullcontext()
    folder = _unpacked(code) / user_files.CURRENT_FOLDER
    for copy in filter(Path.is_file, folder.rglob("*")):
        here = copy.relative_to(folder)
        if not (here.is_file() and filecmp.cmp(here, copy, shallow=False)):
            return chdir(folder)
    return nullcontext()


def _files(folder: Path, module: str) -> Iterator[Path]:
    """Yield the module's file and those of the packages above it."""
    parts = [part for part in module.split(".") if part]
    for depth in range(1, len(parts) + 1):
        stem = Path(*parts[:depth])
        for file in (stem / "__init__.py", Path(f"{stem}.py")):
            if (folder / file).is_file():
                yield file


def _imports(file: Path, text: str) -> Iterator[str]:
    """Yield the full name of everything that a file imports."""
    for node in ast.walk(ast.parse(text, file)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            package = file.parts[: -node.level] if node.level else ()
            for alias in node.names:
                yield ".".join([*package, node.module or "", alias.name])
