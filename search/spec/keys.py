"""The values that a key accepts. A family's keys are read from the declarations in its `Config`."""

import dataclasses
import typing
from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import located
from privtune.models.config import Config

_WORDS_FOR_NONE_OPTION = ("~", "null", "none", "no", "false", "off")
"""What people write for the option `none`, as in `normalize: off`."""
_WORDS_FOR_NO_VALUE = ("", "~", "null", "none", "all", "search")
"""What people write to leave an optional key unset, as in `top_entities: all` or `c: search`."""


class Given(NamedTuple):
    """A value that is not yet checked, and the file or flag to name if it is wrong."""

    value: Any
    source: str


@dataclasses.dataclass(frozen=True)
class Key:
    """A name with a type, and with limits such as `{"ge": 1}` as pydantic's `Field` takes them."""

    name: str
    type: Any
    limits: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    def check(self, value: object, source: str) -> Any:
        """Return `value` in the key's type, or raise the error that says why it is impossible."""
        word = str(value).strip().casefold()
        shown = repr(str(value)[:60]) if isinstance(value, str) else repr(value)[:60]
        problem = f"{located(value, source)}: {self.name} cannot be {shown}"

        if typing.get_origin(self.type) is Literal:
            return self._check_option(word, problem)
        if type(None) in self._types and word in _WORDS_FOR_NO_VALUE:
            return None
        if str in self._types:
            return str(value)
        return self._check_number_or_bool(word, problem)

    @property
    def is_number(self) -> bool:
        return int in self._types or float in self._types

    @property
    def _types(self) -> tuple[Any, ...]:
        """The key's type and, if that is a union such as `int | None`, its members."""
        return (self.type, *typing.get_args(self.type))

    def _check_option(self, word: str, problem: str) -> Any:
        options = {str(option).casefold(): option for option in typing.get_args(self.type)}
        if word not in options and word in _WORDS_FOR_NONE_OPTION:
            word = "none"
        if word not in options:
            raise InputError(f"{problem}. {suggest(word, options)}")
        return options[word]

    def _check_number_or_bool(self, word: str, problem: str) -> Any:
        validator = _validator(self.type, tuple(self.limits.items()))
        try:
            # A number that was copied from a paper may have the typographic minus sign.
            return validator.validate_python(word.replace("−", "-"))
        except ValidationError as error:
            cause = error.errors()[0]["msg"].removeprefix("Input ").split(",")[0]
            hint = " Write a list as [1, 2], and decimals with a point." if "," in word else ""
            raise InputError(f"{problem}: it {cause}.{hint}") from None


@cache
def keys_of(family: type[Config]) -> dict[str, Key]:
    """Return a family's keys by name."""
    types = typing.get_type_hints(family)
    return {
        field.name: Key(field.name, types[field.name], field.metadata)
        for field in dataclasses.fields(family)
    }


@cache
def _validator(value_type: Any, limits: tuple[tuple[str, Any], ...]) -> TypeAdapter[Any]:
    limited_type = Annotated[value_type, Field(**dict(limits))]
    return TypeAdapter(limited_type, config={"allow_inf_nan": False})
