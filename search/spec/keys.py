"""The values that a family's keys accept, read from the declarations in its `Config`."""

import dataclasses
import typing
from functools import cache
from typing import Annotated, Any, Literal

from pydantic import Field, TypeAdapter, ValidationError

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import located
from privtune.models.config import Config

_NOTHING = ("", "~", "null", "none")


@dataclasses.dataclass(frozen=True)
class Key:
    """A name with a type and limits."""

    name: str
    type: Any
    limits: typing.Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def check(self, value: object, source: str) -> Any:
        """Return `value` in the key's type, or raise the error that says why it is impossible."""
        options = typing.get_args(self.type)
        word = str(value).strip().casefold()
        shown = repr(str(value)[:60]) if isinstance(value, str) else repr(value)[:60]
        problem = f"{located(value, source)}: {self.name} cannot be {shown}"
        if typing.get_origin(self.type) is Literal:
            words = {str(option).casefold(): option for option in options}
            if word not in words and word in (*_NOTHING[1:], "no", "false", "off"):
                word = "none"
            if word not in words:
                raise InputError(f"{problem}. {suggest(word, words)}")
            return words[word]
        if type(None) in options and word in (*_NOTHING, "all", "search"):
            return None
        if str in (self.type, *options):
            return str(value)
        try:
            return self._adapter.validate_python(word.replace("−", "-"))
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Input ").split(",")[0]
            hint = " Write a list as [1, 2], and decimals with a point." if "," in word else ""
            raise InputError(f"{problem}: it {cause}.{hint}") from None

    @property
    def number(self) -> type | None:
        """`int` or `float`, if the key takes a range."""
        kinds = (self.type, *typing.get_args(self.type))
        return float if float in kinds else int if int in kinds else None

    @property
    def _adapter(self) -> TypeAdapter[Any]:
        return _adapter(self.type, tuple(self.limits.items()))


@cache
def _adapter(kind: Any, limits: tuple[tuple[str, Any], ...]) -> TypeAdapter[Any]:
    return TypeAdapter(Annotated[kind, Field(**dict(limits))], config={"allow_inf_nan": False})


@cache
def keys_of(family: type[Config]) -> dict[str, Key]:
    types = typing.get_type_hints(family)
    return {f.name: Key(f.name, types[f.name], f.metadata) for f in dataclasses.fields(family)}
