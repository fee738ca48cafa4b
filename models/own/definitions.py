"""Finding the statement that defined a class or a function, and the names that it uses."""

import ast
import builtins
import inspect
import linecache
import symtable
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import FunctionType
from typing import Any

_Statement = ast.ClassDef | ast.FunctionDef
_COMPREHENSIONS = ("listcomp", "setcomp", "dictcomp", "genexpr")


@dataclass(frozen=True)
class Definition:
    text: str
    """A `class` or `def` statement without indentation, or a `lambda` expression."""
    scope: Mapping[str, Any]
    """The present value of each name that the text can see."""
    used_at_once: list[str]
    """The names that the statement itself needs: bases, decorators, defaults and annotations."""
    used_later: list[str]
    """The names that only a call of one of its functions needs."""


def definition_of(value: Any) -> Definition | None:
    """Return the definition of a class or a function, or None if Python has not kept its source."""
    functions = functions_of(value)
    found = _by_position(value, functions[0]) if functions else _by_name(value)
    if found is None:
        return None
    node, source = found

    if isinstance(node, ast.Lambda) or node.col_offset:
        text = ast.unparse(node)
    else:
        text = "\n".join(source.split("\n")[_first_line(node) - 1 : node.end_lineno])

    scope = _scope(value, functions)
    uses = list(_global_names(symtable.symtable(text, "<definition>", "exec"), at_once=True))
    uses += [(name, True) for name in _names_in_quoted_annotations(node)]
    # A name that is in no scope is a builtin, or else an error that the user would get anyway.
    uses = [(name, at_once) for name, at_once in uses if name in scope and name[:2] != "__"]
    return Definition(
        text,
        scope,
        used_at_once=sorted({name for name, at_once in uses if at_once}),
        used_later=sorted({name for name, at_once in uses if not at_once}),
    )


def functions_of(value: Any) -> list[FunctionType]:
    """Return a function without its decorators, or those that were written in a class's body."""
    if not isinstance(value, type):
        function = inspect.unwrap(value)
        return [function] if inspect.isfunction(function) else []

    members = (getattr(member, "fget", member) for member in vars(value).values())
    functions = (inspect.unwrap(member) for member in members if inspect.isroutine(member))
    return [
        function
        for function in functions
        if inspect.isfunction(function)
        and function.__code__.co_qualname.startswith(f"{value.__qualname__}.")
    ]


def sources_of(module: str) -> Iterator[tuple[ast.Module, str]]:
    """Yield a notebook's cells, the latest first, or else the file of a module, each parsed."""
    namespace = _namespace(module)
    file = "".join(linecache.getlines(namespace.get("__file__") or ""))
    # IPython keeps the cells under this name, with its own syntax turned into Python.
    for source in [file, *reversed(namespace.get("_ih", []))]:
        with suppress(SyntaxError):
            yield ast.parse(source), source


def _by_position(value: Any, function: FunctionType) -> tuple[_Statement | ast.Lambda, str] | None:
    """Find a definition by one of its functions. That tells it from others of the same name."""
    code = function.__code__
    source = "".join(linecache.getlines(code.co_filename))
    try:
        nodes = list(ast.walk(ast.parse(source)))
    except SyntaxError:
        return None

    if code.co_name == "<lambda>" and not isinstance(value, type):
        # Several may share a line. The right one has a body that the code was compiled from.
        spans = set(code.co_positions())
        for node in nodes:
            if isinstance(node, ast.Lambda):
                body = node.body
                if (body.lineno, body.end_lineno, body.col_offset, body.end_col_offset) in spans:
                    return node, source
        return None

    for node in nodes:
        if isinstance(node, _Statement) and node.name == value.__name__:
            lines = range(_first_line(node), (node.end_lineno or node.lineno) + 1)
            if code.co_firstlineno in lines:
                return node, source
    return None


def _by_name(value: Any) -> tuple[_Statement, str] | None:
    """Find the latest definition of something that has no code, such as a class of constants."""
    for tree, source in sources_of(value.__module__):
        nodes = [
            node
            for node in ast.walk(tree)
            if isinstance(node, _Statement) and node.name == value.__name__
        ]
        if nodes:
            return max(nodes, key=lambda node: node.lineno), source
    return None


def _first_line(node: _Statement) -> int:
    return min(part.lineno for part in [node, *node.decorator_list])


def _namespace(module: str) -> Mapping[str, Any]:
    return vars(sys.modules[module]) if module in sys.modules else {}


def _scope(value: Any, functions: list[FunctionType]) -> dict[str, Any]:
    """Return the global names, and those of any function in which `value` was defined."""
    scope = dict(functions[0].__globals__ if functions else _namespace(value.__module__))
    for base in getattr(value, "__bases__", ()):
        if not hasattr(builtins, base.__name__):
            scope.setdefault(base.__name__, base)
    for function in functions:
        cells = function.__closure__ or ()
        for name, cell in zip(function.__code__.co_freevars, cells, strict=True):
            with suppress(ValueError):  # a variable that has no value yet
                scope[name] = cell.cell_contents
    return scope


def _global_names(table: symtable.SymbolTable, at_once: bool) -> Iterator[tuple[str, bool]]:
    """Yield each name that comes from outside, and whether the statement itself needs it."""
    for symbol in table.get_symbols():
        if symbol.is_referenced() and symbol.is_global():
            yield symbol.get_name(), at_once
    for child in table.get_children():
        is_called_later = child.get_type() == "function" and child.get_name() not in _COMPREHENSIONS
        yield from _global_names(child, at_once and not is_called_later)


def _names_in_quoted_annotations(definition: ast.AST) -> Iterator[str]:
    for node in ast.walk(definition):
        annotation = getattr(node, "annotation", None) or getattr(node, "returns", None)
        if isinstance(annotation, ast.Constant) and isinstance(annotation.value, str):
            with suppress(SyntaxError):
                parts = ast.walk(ast.parse(annotation.value))
                yield from (part.id for part in parts if isinstance(part, ast.Name))
