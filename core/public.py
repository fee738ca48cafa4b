"""The boundary of the Python API: it checks types, and puts messages in the caller's terms.

The source names an option as the commands do, such as `--gpus-per-pack`. For a caller in Python,
each error and log line that crosses this boundary names the argument instead.
"""

import functools
import inspect
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from types import GenericAlias, SimpleNamespace
from typing import Any, TypeVar, cast, get_args, get_type_hints

from privtune.core.errors import ArgumentTypeError, PrivtuneError, suggest
from privtune.core.flags import as_arguments

_Function = TypeVar("_Function", bound=Callable[..., Any])

_reword: ContextVar[Callable[[str], str] | None] = ContextVar("reword", default=None)
"""How the outermost caller wants its messages. It is None between calls."""


def public(function: _Function, package: str) -> _Function:
    """Return `function` as `package` offers it. A generator's context manager is one too."""
    body = inspect.unwrap(function)

    @functools.wraps(function)
    def call(*positional: Any, **named: Any) -> Any:
        if _reword.get() is not None:
            return function(*positional, **named)

        given = _checked_arguments(body, positional, named)
        reword = functools.partial(as_arguments, given=given)
        if not inspect.isgeneratorfunction(body):
            with _worded_by(reword), _errors_worded_by(reword):
                return function(*positional, **named)

        def steps() -> Iterator[Any]:
            with _errors_worded_by(reword):
                yield from body(*positional, **named)

        return steps() if body is function else contextmanager(steps)()

    call.__module__ = package
    return cast(_Function, call)


@contextmanager
def command_line() -> Iterator[None]:
    """Leave the flags in all messages, for the length of a command."""
    with _worded_by(str):
        yield


@contextmanager
def _worded_by(reword: Callable[[str], str]) -> Iterator[None]:
    token = _reword.set(reword)
    try:
        yield
    finally:
        _reword.reset(token)


@contextmanager
def _errors_worded_by(reword: Callable[[str], str]) -> Iterator[None]:
    try:
        yield
    except PrivtuneError as error:
        error.args = (reword(str(error)),)
        raise


def _reword_log_line(record: logging.LogRecord) -> bool:
    if reword := _reword.get():
        record.msg, record.args = reword(record.getMessage()), None
    return True


logging.getLogger("privtune").addFilter(_reword_log_line)


def _checked_arguments(
    function: Callable[..., Any], positional: tuple[Any, ...], named: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the arguments by name, or raise a `TypeError` that names the wrong one."""
    signature = inspect.signature(function)
    called = f"{function.__name__}()"
    for name in named.keys() - signature.parameters.keys():
        raise TypeError(f"{called} has no argument {name!r}. {suggest(name, signature.parameters)}")
    try:
        given = signature.bind(*positional, **named).arguments
    except TypeError as error:
        raise TypeError(f"{called}: {error}") from None

    for name, value in given.items():
        _check_type(function, name, value)
    return given


def _check_type(function: Callable[..., Any], name: str, value: Any) -> None:
    # These take a while to import, and `privtune --help` passes through this module.
    import pandas as pd
    from pydantic import ConfigDict, TypeAdapter, ValidationError

    # Some modules name pandas in their annotations without importing it.
    annotated = SimpleNamespace(__annotations__={name: function.__annotations__[name]})
    expected = get_type_hints(annotated, function.__globals__, {"pd": pd})[name]
    config = ConfigDict(strict=True, arbitrary_types_allowed=True)
    in_a_list: Any = GenericAlias(list, expected)  # Pydantic takes no `config` for a dataclass.
    try:
        TypeAdapter(in_a_list, config=config).validate_python([_standing_for(value, expected)])
    except ValidationError:
        words = re.sub(r"(\w+\.)+", "", inspect.formatannotation(expected))
        raise ArgumentTypeError(
            f"{function.__name__}(): `{name}` should be {words}, not {type(value).__name__}."
        ) from None


def _standing_for(value: Any, expected: Any) -> Any:
    """Return a value of the plain type that `value` serves as."""
    import numpy as np
    import pandas as pd

    if isinstance(value, np.generic):
        value = value.item()
    match value:
        case bool() if float in get_args(expected):  # such as the label True
            return float(value)
        case os.PathLike():
            return Path(value)
        case pd.Series():
            return value.to_frame()
        case Mapping():  # The function judges what it holds, and names the key that is wrong.
            return {}
    return value
