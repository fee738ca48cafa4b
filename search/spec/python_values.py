"""The values of a spec that was written in Python, in the forms that a YAML file would give."""

import itertools
from collections.abc import Iterator, Mapping, Set, ValuesView
from typing import Any

import numpy as np
import torch

from privtune.core.errors import InputError
from privtune.core.yaml_text import MAX_DEPTH, MAX_VALUES, fold


def to_plain(value: Any, source: str, depth: int = 1) -> Any:
    """Return `value` with NumPy's numbers as Python's, and arrays, ranges and the like as lists.

    Anything else, such as a class or text that knows its line, stays as it is.
    """
    if depth > MAX_DEPTH:
        raise InputError(f"{source}: nested deeper than the limit of {MAX_DEPTH} levels.")
    if isinstance(value, Mapping):
        plain = {key: to_plain(item, source, depth + 1) for key, item in value.items()}
        _refuse_conflicting_spellings(plain, source)
        return plain

    if isinstance(value, torch.Tensor):
        value = value.numpy(force=True)
    elif hasattr(type(value), "to_numpy"):  # the columns and arrays of pandas
        value = value.to_numpy()
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.floating):
        # `item` would turn the float32 0.1 into 0.10000000149, which nobody asked for.
        return float(str(value))
    if isinstance(value, np.generic):
        return value.item()

    if not isinstance(value, list | tuple | range | np.ndarray | Set | ValuesView | Iterator):
        return value
    items = list(itertools.islice(value, MAX_VALUES + 1))
    if len(items) > MAX_VALUES:
        raise InputError(f"{source}: a list has more than the limit of {MAX_VALUES:,} values.")
    items = [to_plain(item, source, depth + 1) for item in items]
    if isinstance(value, set | frozenset):
        # A set's order differs from one process to the next, and a sampler's draws must not.
        items.sort(key=lambda item: (0, item) if isinstance(item, int | float) else (1, str(item)))
    return items


def _refuse_conflicting_spellings(mapping: Mapping[Any, Any], source: str) -> None:
    """`lr` and `LR` are two keys to Python, and one to a spec."""
    first_spelling: dict[str, Any] = {}
    for key, item in mapping.items():
        first = first_spelling.setdefault(fold(key), key)
        if first != key and mapping[first] != item:
            raise InputError(
                f"{source}: {first!r} and {key!r} are one key, with different values. Keep one."
            )
