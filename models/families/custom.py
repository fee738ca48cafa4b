"""A user's own `nn.Module` as a family: the arguments of its constructor are its keys."""

import dataclasses
import inspect
import math
import types
import typing
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import nn

from privtune.models import user_code
from privtune.models.config import DEFAULT_SETTINGS, Config, Size
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.joint import FlatEncoder, FlatFeatures, Input, flat_features
from privtune.models.inputs.nodes import NodeFeatures
from privtune.models.networks.adapters import TwoLogits

_SCALARS = (bool, int, float, str)
_RESERVED_NAMES = frozenset(
    "model seed fold repeat status error epochs best_epoch parameters collapsed "  # noqa: SIM905
    "configuration synthetic threshold n n_seeds failed pruned pareto within_noise p_value "
    "net code arguments".split()
)
"""The tables' columns, and attributes of a family."""
_STEP_OVERHEAD = 100_000
"""What a step with autograd costs besides its arithmetic, in multiply-adds for one image."""


@dataclass(frozen=True)
class Custom(Config):
    """The base of the families that `custom_family` makes, one for each module class."""

    net: ClassVar[type[nn.Module]]
    code: ClassVar[user_code.Code]
    arguments: ClassVar[dict[str, str]]
    """The constructor's name for each of its keys."""

    confidence: bool = False
    input: Input = "entities"

    def features(self) -> FlatFeatures:
        nodes = NodeFeatures(self.confidence, self.normalize, self.top_entities, self.released)
        return flat_features(self.input, nodes)

    def build(self, encoder: FlatEncoder) -> nn.Module:
        return self._module(math.prod(encoder.shape))

    def size(self, examples: Examples) -> Size:
        weights = inputs = self.features().width(examples)
        # A constructor that raises does so again in a worker, which records it as a failed run.
        with suppress(Exception), torch.device("meta"):
            weights = sum(parameter.numel() for parameter in self._module(inputs).parameters())
        return Size(weights, inputs, weights + _STEP_OVERHEAD, 2 * inputs)

    def get_setting(self, name: str) -> str:
        if name in self.arguments:  # the key is the module's own, whatever its name
            return DEFAULT_SETTINGS[name]
        return super().get_setting(name)

    @property
    def smallest_batch(self) -> int:
        return min(2, self.batch_size)  # the module may have batch norm

    def _module(self, inputs: int) -> nn.Module:
        given = {name: getattr(self, key) for key, name in self.arguments.items()}
        return TwoLogits(self.net(inputs, **given))

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker needs no shared disk: the source goes along."""
        values = {key.name: getattr(self, key.name) for key in dataclasses.fields(self)}
        return _unpickle, (self.model, self.code, values)


def custom_family(reference: str, folders: Iterable[Path]) -> type[Custom]:
    """Import `module:Class` from one of `folders`, or else as an installed module.

    Raises:
        ValueError: with the reason why it cannot serve.
    """
    module, _, name = reference.partition(":")
    if not all(part.isidentifier() for part in [*module.split("."), name]):
        raise ValueError("write it as my_module:MyNet")
    if module.endswith(".py"):
        raise ValueError(f"write it without .py, as {module[:-3]}:{name}")
    if module == "__main__":
        raise ValueError("workers cannot import that. Put the class in a file of its own")
    try:
        return _make_family(reference, user_code.collect(module, folders))
    except _UnusableModuleError:
        raise
    except (Exception, SystemExit) as error:  # whatever the user's module raises
        raise ValueError(f"it cannot be imported: {type(error).__name__}: {error}") from None


class _UnusableModuleError(ValueError):
    """The module was imported, but its class cannot be a family."""


@cache
def _make_family(reference: str, code: user_code.Code) -> type[Custom]:
    module, _, name = reference.partition(":")
    net = getattr(user_code.load(module, code), name, None)
    if not (isinstance(net, type) and issubclass(net, nn.Module)):
        raise _UnusableModuleError(f"{module} has no nn.Module called {name}")

    # A spec's keys are in lower case, and the constructor's arguments need not be.
    keys = list(_constructor_keys(net))
    fields = [(argument.lower(), kind, field) for argument, kind, field in keys]
    arguments = {argument.lower(): argument for argument, _, _ in keys}
    namespace = {"model": reference, "net": net, "code": code, "arguments": arguments}
    return dataclasses.make_dataclass(
        name, fields, bases=(Custom,), namespace=namespace, frozen=True
    )


def _unpickle(reference: str, code: user_code.Code, values: dict[str, Any]) -> Custom:
    return _make_family(reference, code)(**values)


def _constructor_keys(net: type[nn.Module]) -> Iterator[tuple[str, Any, Any]]:
    """Yield the name, the type and the field of each argument that a spec can give."""
    arguments = [
        argument
        for argument in inspect.signature(net, eval_str=True).parameters.values()
        if argument.kind not in (argument.VAR_POSITIONAL, argument.VAR_KEYWORD)
    ]
    if not arguments:
        raise _UnusableModuleError("its constructor must take the number of inputs first")

    for argument in arguments[1:]:
        name = argument.name
        required = argument.default is argument.empty
        kind = argument.annotation
        if kind is argument.empty:
            kind = type(argument.default)

        has_scalar_default = isinstance(argument.default, (*_SCALARS, type(None)))
        if not (_is_scalar_type(kind) and (required or has_scalar_default)):
            if required:
                raise _UnusableModuleError(
                    f"give {name} a default, or the type int, float, bool or str"
                )
            continue
        if _is_reserved(name.lower()):
            raise _UnusableModuleError(
                f"privtune uses the name {name} itself. Rename that argument"
            )
        default = dataclasses.MISSING if required else argument.default
        yield name, kind, dataclasses.field(default=default, kw_only=True)


def _is_reserved(name: str) -> bool:
    return name in _RESERVED_NAMES or name in Custom.__dataclass_fields__ or hasattr(Custom, name)


def _is_scalar_type(kind: Any) -> bool:
    """Return whether a spec can write the values of a type."""
    origin = typing.get_origin(kind)
    options = typing.get_args(kind)
    if origin in (typing.Union, types.UnionType):
        return all(option in (*_SCALARS, type(None)) for option in options)
    if origin is Literal:
        return all(isinstance(option, _SCALARS) for option in options)
    return kind in _SCALARS
