"""Lists as the values of keys.

A configuration holds a list as its JSON text, such as `"[64, 32]"`. Every value is then a hashable
scalar, which a record, a table, Optuna and MLflow can all hold.
"""

import json
import types
import typing
from typing import Any


def to_text(items: list[Any]) -> str:
    return json.dumps(items, ensure_ascii=False)


def from_text(value: Any) -> Any:
    """Return the list that `to_text` wrote. Any other value stays as it is."""
    if not (isinstance(value, str) and value.startswith("[")):
        return value
    try:
        return json.loads(value)
    except (ValueError, RecursionError):
        return value


def members(kind: Any) -> tuple[Any, ...]:
    """Return the members of a union such as `int | None`, or else the one type."""
    is_union = typing.get_origin(kind) in (typing.Union, types.UnionType)
    return typing.get_args(kind) if is_union else (kind,)


def list_type(kind: Any) -> Any:
    """Return the member of a type that is a list or a tuple, or None if it has no such member."""
    for member in members(kind):
        if member is Any:
            return list[Any]
        if typing.get_origin(member) in (list, tuple):
            return member
    return None


def item_types(kind: Any, count: int) -> tuple[Any, ...]:
    """Return the type of each of `count` items. A tuple of fixed length has its own count."""
    given = typing.get_args(kind)
    has_fixed_length = typing.get_origin(kind) is tuple and given[-1] is not Ellipsis
    return given if has_fixed_length else given[:1] * count


def conform(value: Any, kind: Any) -> Any:
    """Return a copy of `value` with lists, tuples and floats where its type has them."""
    if not isinstance(value, list | tuple):
        is_float = float in members(kind) and int not in members(kind)
        return float(value) if is_float and type(value) is int else value

    kind = list_type(kind) or list[Any]
    kinds = item_types(kind, len(value))
    if len(kinds) != len(value):  # a default that contradicts its annotation
        kinds = (Any,) * len(value)
    return typing.get_origin(kind)(map(conform, value, kinds))
