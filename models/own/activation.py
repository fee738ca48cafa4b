"""An argument `activation` that takes a torch object, which a spec gives by its name."""

import collections.abc
import functools
import inspect
import typing
from typing import Any, Literal

from torch import nn

from privtune.models.networks.layers import ACTIVATIONS, make_activation
from privtune.models.own.lists import members

Form = Literal["class", "module", "function"]
"""For example `nn.GELU`, `nn.GELU()` and `nn.functional.gelu`."""

OWN_DEFAULT = "default"
"""The key's value for a constructor's default that none of `ACTIVATIONS` equals."""


def form_of(annotation: Any, default: Any) -> Form | None:
    """Return the form that the argument takes, or None if it takes no torch object."""
    # The default comes first, because many write `activation: nn.Module = nn.ReLU`.
    if isinstance(default, nn.Module):
        return "module"
    if callable(default) and default is not inspect.Parameter.empty:
        return "class" if _makes_modules(default) else "function"
    if isinstance(default, str):
        return None

    for member in members(annotation):
        origin = typing.get_origin(member) or member
        if origin is type:
            return "class"
        if _is_module_class(origin):
            return "module"
        if origin in (collections.abc.Callable, callable):
            returns_a_module = any(map(_is_module_class, typing.get_args(member)[-1:]))
            # A module is callable like a function, and can also stand in an `nn.Sequential`.
            return "class" if returns_a_module else "module"
    return None


def activation_in(form: Form, name: str) -> Any:
    """Return the torch object for one of `ACTIVATIONS`."""
    module = make_activation(name)
    if form == "class":
        return type(module)
    return getattr(nn.functional, name, module) if form == "function" else module


def name_of(default: Any, form: Form) -> str:
    """Return the name of a constructor's default, so that both give one configuration."""
    for name in ACTIVATIONS:
        ours = activation_in(form, name)
        # A module's text shows its settings, such as a slope.
        if default is ours or (form == "module" and repr(default) == repr(ours)):
            return name
    return OWN_DEFAULT


def _is_module_class(value: Any) -> bool:
    return isinstance(value, type) and issubclass(value, nn.Module)


def _makes_modules(default: Any) -> bool:
    if isinstance(default, functools.partial):
        return _makes_modules(default.func)
    if inspect.isfunction(default):
        return not inspect.signature(default).parameters
    return isinstance(default, type)
