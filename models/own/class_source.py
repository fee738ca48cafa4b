"""The source of a class that was passed as it is. It travels as text, and never as a pickle.

A class of an importable file travels as that file. Workers cannot import a notebook or a script, so
a class from there gets a module of its own, with only what the class uses. Other cells can then
change without changing the model's code.
"""

import __future__

import ast
import inspect
import math
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from types import FunctionType, ModuleType, NoneType
from typing import Any

import numpy as np
import torch
from torch import nn

from privtune.models import user_code
from privtune.models.own.definitions import Definition, definition_of, functions_of, sources_of
from privtune.models.own.errors import UnusableModuleError

_MODULE_PREFIX = "inline_"
_MAX_CONSTANT_ITEMS = 10_000
_SCALARS = (bool, int, float, str, bytes, NoneType)
_USE_A_FILE = "put the class in a file such as my_models.py, and import it from there"


def source_of(net: type | FunctionType) -> tuple[str, user_code.Code]:
    """Return the `module:Class` under which a class or a function is known, and its code."""
    if _is_importable(net):
        module = net.__module__
        code = user_code.of_model(module, net.__name__, user_code.own_folders(module))
        return f"{module}:{net.__name__}", code

    module = _MODULE_PREFIX + net.__name__
    text = _ModuleWriter(net).text()
    script = getattr(sys.modules.get(net.__module__), "__file__", None)
    code = user_code.with_imports(f"{module}.py", text)
    code = user_code.with_data(code, net.__name__, Path(script).parent if script else None)
    return f"{module}:{net.__name__}", code


def check_copy(net: type, copy: type) -> None:
    """Refuse a class that its source no longer gives, as after a change to a default's constant."""
    ours, theirs = _settings(net), _settings(copy)
    for name in sorted(ours.keys() | theirs.keys()):
        if ours.get(name) != theirs.get(name):
            raise UnusableModuleError(
                f"its {name} is {ours.get(name, 'absent')}, but its source now gives "
                f"{theirs.get(name, 'none')}. Write what you want in the class's definition, and "
                "run or import that again"
            )


def _settings(net: type) -> dict[str, str]:
    """Return the simple defaults and attributes of a class, which were fixed when it was made."""
    settings = {}
    for ancestor in reversed(net.__mro__):
        for name, value in vars(ancestor).items():
            if not name.startswith("_") and type(value) in _SCALARS:
                settings[f"attribute {name}"] = repr(value)
    for name, parameter in inspect.signature(net).parameters.items():
        default = parameter.default
        items = default if isinstance(default, tuple) else [default]
        if all(type(item) in _SCALARS for item in items):
            settings[f"default for {name}"] = repr(default)
    return settings


def _is_importable(net: type | FunctionType) -> bool:
    module = sys.modules.get(net.__module__)
    if module is None or net.__module__ == "__main__" or net.__qualname__ != net.__name__:
        return False
    # A file that was loaded by its path has a name under which nothing can import it.
    parts = net.__module__.split(".")
    file = Path(getattr(module, "__file__", None) or "")
    path = file.parent if file.stem == "__init__" else file.with_name(file.stem or "_")
    return list(path.parts[-len(parts) :]) == parts


class _ModuleWriter:
    """Writes a class with the imports, constants, functions and classes that it uses."""

    def __init__(self, net: type | FunctionType) -> None:
        self._net = net
        self._home = net.__module__
        self._values: dict[str, Any] = {}
        self._imports: set[str] = set()
        self._statements: list[str] = []
        self._waiting: list[Definition] = []
        self._postpones_annotations = False

    def text(self) -> str:
        self._add(self._net.__name__, self._net)
        while self._waiting:
            definition = self._waiting.pop(0)
            self._add_all(definition.used_later, definition.scope)

        imports = sorted(self._imports, key=lambda line: (line.startswith("from"), line))
        if self._postpones_annotations:
            imports.insert(0, "from __future__ import annotations")
        return "\n\n\n".join(["\n".join(imports), *self._statements]).lstrip() + "\n"

    def _add_all(self, names: list[str], scope: Mapping[str, Any]) -> None:
        for name in names:
            self._add(name, scope[name])

    def _add(self, name: str, value: Any) -> None:
        """Write what gives `name` its value, after all that this needs."""
        if name in self._values:
            if self._values[name] is not value:
                raise _redefined(name)
            return
        self._values[name] = value

        if isinstance(value, ModuleType):
            alias = "" if name == value.__name__ else f" as {name}"
            self._imports.add(f"import {value.__name__}{alias}")
        elif self._is_defined_at_home(value) and value.__name__ == name:
            self._statements.append(self._definition(value))
        elif statement := self._import_that_gives(name, value):
            self._imports.add(statement)
        else:
            self._statements.append(f"{name} = {self._expression(value, name)}")

    def _is_defined_at_home(self, value: Any) -> bool:
        if getattr(value, "__module__", None) != self._home or inspect.ismethod(value):
            return False
        # A decorator such as `functools.cache` returns an object that is no function.
        return isinstance(value, type) or inspect.isfunction(inspect.unwrap(value))

    def _definition(self, value: Any) -> str:
        definition = definition_of(value)
        if definition is None:
            raise UnusableModuleError(
                f"Python has not kept the source of {value.__name__}, which the workers need. "
                f"Define it in a script or in a notebook's cell without %% magic, or {_USE_A_FILE}"
            )

        for base in getattr(value, "__bases__", ()):
            is_current = definition.scope.get(base.__name__, base) is base
            if base.__module__ == self._home and not is_current:
                raise _redefined(base.__name__)
        for function in functions_of(value):
            if function.__code__.co_flags & __future__.annotations.compiler_flag:
                self._postpones_annotations = True

        self._add_all(definition.used_at_once, definition.scope)
        if isinstance(value, type):
            # A method may use a subclass, which can only follow this class.
            self._waiting.append(definition)
        else:
            self._add_all(definition.used_later, definition.scope)
        self._imports.update(f"import {name}" for name in _submodules(definition))
        return definition.text

    def _import_that_gives(self, name: str, value: Any) -> str | None:
        """Return the user's own `from` import of a name, which uses the library's public path."""
        if type(value) in _SCALARS:
            return None
        for tree, _ in sources_of(self._home):
            for node in ast.walk(tree):
                if not isinstance(node, ast.ImportFrom) or node.level or node.module == "__main__":
                    continue
                for alias in node.names:
                    original = name if alias.name == "*" else alias.name
                    module = sys.modules.get(node.module or "")
                    if (alias.asname or original) == name and _has(module, original, value):
                        renamed = "" if original == name else f" as {name}"
                        return f"from {node.module} import {original}{renamed}"
        return None

    def _expression(self, value: Any, name: str) -> str:
        """Return Python for the present value of the variable `name`, or of a part of it."""
        kind = type(value)
        if kind is float and not math.isfinite(value):
            return f"float('{value}')"
        if kind in _SCALARS or kind is range:
            return repr(value)
        if kind in (list, tuple, set, frozenset, dict):
            _check_size(len(value), name)
            return self._collection(value, name)
        if self._is_defined_at_home(value):
            if value.__name__ == "<lambda>":
                return self._definition(value)
            self._add(value.__name__, value)
            return str(value.__name__)

        written = self._library_value(value, name) or _library_name(value)
        if written is None:
            raise UnusableModuleError(
                f"it uses {name}, which holds a {kind.__name__}, and that cannot be written as "
                f"source for the workers. Make it inside the class, or {_USE_A_FILE}"
            )
        module, rest = written
        self._add(module.partition(".")[0], sys.modules[module.partition(".")[0]])
        self._imports.add(f"import {module}")
        return f"{module}.{rest}"

    def _collection(self, value: Any, name: str) -> str:
        if isinstance(value, dict):
            pairs = (
                f"{self._expression(key, name)}: {self._expression(item, name)}"
                for key, item in value.items()
            )
            return f"{{{', '.join(pairs)}}}"

        items = [self._expression(item, name) for item in value]
        if isinstance(value, list):
            return f"[{', '.join(items)}]"
        if isinstance(value, tuple):
            return f"({', '.join(items)}{',' if len(items) == 1 else ''})"
        # A set's order differs from one process to the next, and the text must not.
        return f"{type(value).__name__}([{', '.join(sorted(items))}])"

    def _library_value(self, value: Any, name: str) -> tuple[str, str] | None:
        """Return a module, and the expression in it that makes one of a library's simple values."""
        if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
            _check_size(value.size, name)
            items = self._expression(value.tolist(), name)
            as_scalar = "[()]" if isinstance(value, np.generic) else ""
            return "numpy", f"array({items}, dtype='{value.dtype}'){as_scalar}"
        if type(value) is torch.Tensor and not value.requires_grad:
            _check_size(value.numel(), name)
            return "torch", f"tensor({self._expression(value.tolist(), name)}, dtype={value.dtype})"
        if isinstance(value, torch.dtype):
            return "torch", str(value).removeprefix("torch.")
        if isinstance(value, torch.device):
            return "torch", f"device('{value}')"
        if isinstance(value, PurePath):
            return "pathlib", f"Path({str(value)!r})"
        is_activation = type(value).__module__ == nn.ReLU.__module__
        if is_activation and isinstance(value, nn.Module) and not value.state_dict():
            return "torch.nn", repr(value)
        return None


def _library_name(value: Any) -> tuple[str, str] | None:
    """Return the shortest module that has a library's class or function, and its name there."""
    name, module = getattr(value, "__name__", None), getattr(value, "__module__", None)
    if not (isinstance(name, str) and isinstance(module, str)) or module == "__main__":
        return None
    parts = module.split(".")
    # Some of torch's public functions name a private module as theirs.
    public = ["torch.nn.functional"] if parts[0] == "torch" else []
    for path in [*public, *(".".join(parts[: depth + 1]) for depth in range(len(parts)))]:
        if _has(sys.modules.get(path), name, value):
            return path, name
    return None


def _has(module: ModuleType | None, name: str, value: Any) -> bool:
    return module is not None and name in vars(module) and vars(module)[name] is value


def _submodules(definition: Definition) -> Iterator[str]:
    """Yield each module such as `scipy.sparse` that the text reaches through its package."""
    for node in ast.walk(ast.parse(definition.text)):
        if isinstance(node, ast.Attribute):
            path = ast.unparse(node)
            package = path.partition(".")[0]
            if path in sys.modules and definition.scope.get(package) is sys.modules.get(package):
                yield path


def _check_size(items: int, name: str) -> None:
    if items > _MAX_CONSTANT_ITEMS:
        raise UnusableModuleError(
            f"it uses {name}, which has {items:,} values, and the limit for a constant is "
            f"{_MAX_CONSTANT_ITEMS:,}. Make it inside the class"
        )


def _redefined(name: str) -> UnusableModuleError:
    return UnusableModuleError(
        f"it uses an earlier {name} than the present one. Run again the cells that define the "
        "class and what it uses, in their order"
    )
