"""The arguments of a constructor that a spec can give, and the type of each one's key."""

import collections.abc
import copy
import dataclasses
import functools
import inspect
import operator
import typing
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import GenericAlias, NoneType
from typing import Any, Literal

from torch import nn

from privtune.models.networks.layers import ACTIVATIONS
from privtune.models.own import activation, lists
from privtune.models.own.errors import UnusableModuleError

_SCALARS = (bool, int, float, str)
_SEQUENCES = (list, collections.abc.Sequence, collections.abc.Iterable, collections.abc.Collection)
_EMPTY = inspect.Parameter.empty
OUTPUTS = "outputs"
"""The argument of a constructor that gets the number of logits."""


@dataclass(frozen=True)
class Argument:
    """One argument of a user's constructor, as a key."""

    parameter: inspect.Parameter
    type: Any
    """Made of scalars, None, `Literal`, `list`, `tuple` and unions. `Any` takes all of them."""
    default: Any
    """The default as a configuration holds it, or `dataclasses.MISSING`."""
    activation_form: activation.Form | None = None

    @property
    def declares_none(self) -> bool:
        """Whether the annotation has None. If not, a key for text keeps the word `none` as text."""
        return NoneType in lists.members(self.parameter.annotation)

    def for_constructor(self, value: Any) -> Any:
        """Return what the constructor gets for a configuration's value."""
        default = self.parameter.default
        if value == self.default and not isinstance(default, _SCALARS):
            # The constructor may change a list, and every run must start from the same.
            return copy.deepcopy(default) if isinstance(default, list | tuple) else default
        if self.activation_form and value is not None:
            return activation.activation_in(self.activation_form, value)
        if lists.list_type(self.type):
            return lists.conform(lists.from_text(value), self.type)
        return value


def parameters_of(net: type[nn.Module]) -> list[inspect.Parameter]:
    """Return the constructor's arguments that follow the number of inputs."""
    parameters = [
        parameter
        for parameter in inspect.signature(net, eval_str=True).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if not parameters:
        raise UnusableModuleError("its constructor must take the number of inputs first")
    return parameters[1:]


def arguments_of(net: type[nn.Module], is_reserved: Callable[[str], bool]) -> dict[str, Argument]:
    """Return the arguments that a spec can give, by their keys, which are in lower case."""
    parameters = parameters_of(net)
    plain_names = {parameter.name.lower() for parameter in parameters if _is_plain(parameter)}

    arguments = {}
    for parameter in parameters:
        key = parameter.name.lower()
        argument = _read(parameter)
        is_required = parameter.default is _EMPTY
        if parameter.name == OUTPUTS and is_required:
            arguments[key] = Argument(parameter, int, default=2)
        elif argument is None:
            if is_required:
                raise UnusableModuleError(
                    f"give {parameter.name} a default, or a type that a spec can write: int, "
                    "float, bool, str or a list of such"
                )
        elif not (is_required or _is_plain(parameter)) and (is_reserved(key) or key in plain_names):
            # An argument such as `seed=None` keeps its default.
            continue
        elif is_reserved(key):
            raise name_is_taken(parameter)
        else:
            arguments[key] = argument
    return arguments


def name_is_taken(parameter: inspect.Parameter) -> UnusableModuleError:
    """Return the error for an argument whose name is a key of every family, or a column."""
    name = parameter.name
    return UnusableModuleError(f"privtune uses the name {name} itself. Rename that argument")


def _is_plain(parameter: inspect.Parameter) -> bool:
    """Return whether the argument takes single values alone, so that it has always been a key."""
    kind = type(parameter.default) if parameter.annotation is _EMPTY else parameter.annotation
    if parameter.default is not _EMPTY and not isinstance(parameter.default, (*_SCALARS, NoneType)):
        return False
    if typing.get_origin(kind) is Literal:
        return all(isinstance(option, _SCALARS) for option in typing.get_args(kind))
    return kind is not NoneType and all(one in (*_SCALARS, NoneType) for one in lists.members(kind))


def _read(parameter: inspect.Parameter) -> Argument | None:
    """Return the argument as a key, or None if a spec cannot write its values."""
    annotation, default = parameter.annotation, parameter.default
    if parameter.kind is parameter.POSITIONAL_ONLY:
        return None
    if parameter.name.lower() == "activation":
        if form := activation.form_of(annotation, default):
            return _read_activation(parameter, form)
        if isinstance(default, str) and _annotated_type(annotation) is None:
            annotation = str  # as in `activation: str | Callable = "relu"`

    if not (default is _EMPTY or _is_writable(default) or _is_plain(parameter)):
        return None
    if annotation in (_EMPTY, Any):
        kind = _union([_type_of(default), NoneType])
    else:
        kind = _annotated_type(annotation, isinstance(default, tuple))
        if kind is None:
            return None
        if isinstance(default, list | tuple) and not lists.list_type(kind):
            kind = _union([kind, _type_of(default)])
        if default is None:
            kind = _union([kind, NoneType])

    if isinstance(default, list | tuple):
        default = lists.to_text(lists.conform(default, kind))
    return Argument(parameter, kind, dataclasses.MISSING if default is _EMPTY else default)


def _read_activation(parameter: inspect.Parameter, form: activation.Form) -> Argument:
    names: list[str | None] = list(ACTIVATIONS)
    default: Any = parameter.default
    if default is _EMPTY:
        default = dataclasses.MISSING
    else:
        default = None if default is None else activation.name_of(default, form)
        names.append(default)
    if NoneType in lists.members(parameter.annotation):
        names.append(None)
    return Argument(parameter, _literal(names), default, form)


def _is_writable(value: Any) -> bool:
    """A subclass, such as an enum or a named tuple, would not come back from a record as it was."""
    if type(value) in (list, tuple):
        return all(map(_is_writable, value))
    return type(value) in (*_SCALARS, NoneType)


def _type_of(default: Any) -> Any:
    """Return the type that a default shows. A list's items have one if they agree on it."""
    if not isinstance(default, list | tuple):
        return type(default) if type(default) in _SCALARS else Any
    kinds = set(map(_type_of, default))
    item = _union([*kinds, NoneType]) if len(kinds) == 1 else Any
    return _sequence_of(item, isinstance(default, tuple))


def _annotated_type(annotation: Any, prefers_tuple: bool = False) -> Any:
    """Return an annotation in the terms of `Argument.type`, or None if it has no such form."""
    origin = typing.get_origin(annotation) or annotation
    given = typing.get_args(annotation)
    if annotation in (*_SCALARS, NoneType, Any):
        return annotation
    if origin is Literal:
        is_writable = all(option is None or isinstance(option, _SCALARS) for option in given)
        return annotation if is_writable else None
    if origin is typing.Annotated:
        return _annotated_type(given[0], prefers_tuple)

    is_union = len(lists.members(annotation)) > 1
    if not (is_union or origin is tuple or origin in _SEQUENCES):
        return None
    inner = [_annotated_type(one, prefers_tuple) for one in given if one is not Ellipsis] or [Any]
    if None in inner:
        return None
    if is_union:
        return _union(inner)
    if origin is tuple and given and Ellipsis not in given:
        return GenericAlias(tuple, tuple(inner))
    return _sequence_of(inner[0], origin is tuple or (prefers_tuple and origin is not list))


def _sequence_of(item: Any, is_tuple: bool) -> Any:
    return GenericAlias(tuple, (item, ...)) if is_tuple else GenericAlias(list, (item,))


def _literal(options: Iterable[Any]) -> Any:
    return Literal[tuple(options)]


def _union(kinds: list[Any]) -> Any:
    """Join types. A `Literal` takes None among its options, and `Any` takes in everything."""
    kinds = [member for kind in kinds for member in lists.members(kind)]
    if Any in kinds:
        return Any
    literals = [kind for kind in kinds if typing.get_origin(kind) is Literal]
    if not literals:
        return functools.reduce(operator.or_, kinds)
    if any(kind is not NoneType and kind not in literals for kind in kinds):
        return Any
    options = [option for literal in literals for option in typing.get_args(literal)]
    return _literal([*options, None] if NoneType in kinds else options)
