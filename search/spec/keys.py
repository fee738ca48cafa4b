"""The values that a key accepts. A family's keys are read from the declarations in its `Config`."""

import dataclasses
import math
import operator
import typing
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, reduce
from types import NoneType
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field, TypeAdapter, ValidationError

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import located
from privtune.dataset.measures import measure_names, recall_at_precision
from privtune.dataset.sources import SOURCES
from privtune.models.config import Config, Monitor
from privtune.models.families.custom import Custom
from privtune.models.inputs.input_key import UNIONS, InputWords, every_union
from privtune.models.own import lists
from privtune.models.own.arguments import Argument

_WORDS_FOR_NONE_OPTION = ("~", "null", "none", "no", "false", "off")
"""What people write for the option `none`, as in `normalize: off`."""
_WORDS_FOR_NO_VALUE = ("", "~", "null", "none", "all", "search")
"""What people write to leave an optional key unset, as in `top_entities: all` or `c: search`."""
_YAML_NULL = ("~", "null")
_WORDS_FOR_NONE = (*_YAML_NULL, "none")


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
        word = _word(value)
        problem = self._problem(value, source)

        if typing.get_origin(self.type) is Literal:
            return self._check_option(word, problem)
        if type(None) in self._types and word in _WORDS_FOR_NO_VALUE:
            return None
        if str in self._types:
            return str(value)
        return self._check_number_or_bool(word, problem)

    @property
    def is_number(self) -> bool:
        return any(kind in (int, float, Any) for kind in lists.members(self.type))

    def _problem(self, value: object, source: str) -> str:
        shown = repr(str(value)[:60]) if isinstance(value, str) else repr(value)[:60]
        return f"{located(value, source)}: {self.name} cannot be {shown}"

    @property
    def _types(self) -> tuple[Any, ...]:
        """The key's type and, if that is a union such as `int | None`, its members."""
        return (self.type, *typing.get_args(self.type))

    def _check_option(self, word: str, problem: str) -> Any:
        options = {str(option).casefold(): option for option in typing.get_args(self.type)}
        if word not in options and word in _WORDS_FOR_NONE_OPTION:
            word = "none"
        if word not in options and f"val_{word}" in options:  # as in `monitor: loss`
            word = f"val_{word}"
        if self.name == "monitor" and (measure := recall_at_precision(word.removeprefix("val_"))):
            return f"val_{measure.name}"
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


@dataclasses.dataclass(frozen=True)
class FamilyKey(Key):
    """A key of a space. One of a user's own module may also take lists, or values of any type."""

    default: Any = None
    """It is `dataclasses.MISSING` if the key has none."""
    argument: Argument | None = None
    """The argument of a user's constructor that the key stands for."""
    sources: InputWords | None = None
    """What the key takes, if it names the sources that a model reads."""

    def check(self, value: object, source: str) -> Any:
        """Return `value` as a configuration holds it, which for a list is its text."""
        if self.sources and not isinstance(value, list):
            try:
                return self.sources.spell(str(value))
            except ValueError as error:
                raise InputError(f"{self._problem(value, source)}: {error}") from None
        if self.takes_lists:
            value = lists.from_text(value)
        checked = self._check_as(self.type, value, source, is_item=False)
        return lists.to_text(checked) if isinstance(checked, list) else checked

    @property
    def takes_lists(self) -> bool:
        return lists.list_type(self.type) is not None

    def choices_in(self, written: list[Any], source: str) -> list[Any]:
        """Return the choices in a spec's list, and refuse a list that may be meant as one value."""
        if self.sources:
            groups = (every_union(SOURCES) if _word(item) == UNIONS else [item] for item in written)
            return [choice for group in groups for choice in group]
        takes_single_values = set(_single_types(self.type)) - {NoneType}
        is_flat = not any(
            isinstance(lists.from_text(item), list) or _word(item) in _WORDS_FOR_NONE
            for item in written
        )
        if takes_single_values or not is_flat:
            return written
        if len(written) == 1:  # both readings are the same
            return [written]

        each = ", ".join(_typed([item]) for item in written)
        raise InputError(
            f"{source}: {self.name} takes a list, so {_typed(written)} could be one choice or "
            f"{len(written)}. Write [{_typed(written)}] for one, or [{each}] for {len(written)}."
        )

    def _check_as(self, kind: Any, value: object, source: str, is_item: bool) -> Any:
        """Check the key's value or an item of it, whose type is `kind`."""
        if isinstance(value, list):
            return self._check_list(kind, value, source, is_item)

        problem = self._problem(value, source)
        single_types = _single_types(kind)
        word = _word(value)
        if isinstance(value, Mapping) or callable(value):
            if self.name == "activation":
                raise InputError(f"{problem}. Write its name, such as 'gelu'.")
            raise InputError(f"{problem}: a value is a number, a word or a list of such.")
        if kind is Any:
            return _untyped(value)

        if str in single_types and NoneType in single_types:
            is_declared = self.argument is None or self.argument.declares_none
            if is_item or not is_declared:
                # The word `none` is an ordinary choice for text, as in `norm: [batch, none]`.
                is_none = value is None or word in _YAML_NULL or (is_item and value == "None")
                return None if is_none else str(value)
        if word in _WORDS_FOR_NONE and NoneType in single_types:
            return None

        takes_words = str in single_types or typing.get_origin(kind) is Literal
        if word in _WORDS_FOR_NONE and not takes_words:
            raise InputError(f"{problem}. {self._instead_of_none(is_item)}")
        if not set(single_types) - {NoneType}:
            raise InputError(
                f"{problem}: it needs a list there. The outer list holds the choices, so write "
                f"each in brackets of its own, as in [[{value}], [{value}, {value}]]."
            )
        return Key(self.name, reduce(operator.or_, single_types), self.limits).check(value, source)

    def _check_list(self, kind: Any, items: list[Any], source: str, is_item: bool) -> list[Any]:
        problem = f"{source}: {self.name} cannot be {_typed(items)}"
        list_type = lists.list_type(kind)
        if list_type is None and is_item:
            raise InputError(f"{problem}: its lists hold single values. Leave out those brackets.")
        if list_type is None:
            hint = f"To try each of these, write {self.name}: {_typed(items)}."
            if self.argument:
                hint += " To pass a list, give that argument a type such as list[int]."
            raise InputError(f"{problem}: it takes one value at a time. {hint}")

        item_types = lists.item_types(list_type, len(items))
        if len(item_types) != len(items):
            raise InputError(f"{problem}: it takes a list of {len(item_types)} values.")
        return [
            self._check_as(item_type, item, source, is_item=True)
            for item_type, item in zip(item_types, items, strict=True)
        ]

    def _instead_of_none(self, is_item: bool) -> str:
        advice = "Leave it out"
        if not is_item and self.default is not dataclasses.MISSING:
            advice += f", or write {_word(self.default)} for the default"
        if self.argument:
            advice += ". To pass None, add `| None` to that type in the constructor"
        return f"{advice}."


@cache
def keys_of(family: type[Config]) -> dict[str, FamilyKey]:
    """Return a family's keys by name."""
    types = typing.get_type_hints(family)
    annotated = typing.get_type_hints(family, include_extras=True)
    arguments = family.arguments if issubclass(family, Custom) else {}
    return {
        field.name: FamilyKey(
            field.name,
            _with_options(types[field.name]),
            field.metadata,
            field.default,
            arguments.get(field.name),
            _input_words(annotated[field.name]),
        )
        for field in dataclasses.fields(family)
    }


def _with_options(kind: Any) -> Any:
    """The measures are known only now, because other packages can add to them."""
    return Literal[tuple(measure_names("val"))] if kind is Monitor else kind


def _input_words(annotation: Any) -> InputWords | None:
    marks = getattr(annotation, "__metadata__", ())
    return next((mark for mark in marks if isinstance(mark, InputWords)), None)


def _word(value: object) -> str:
    return str(value).strip().casefold()


def _typed(value: object) -> str:
    """Return a value as a spec would have it, cut short for a message."""
    if not isinstance(value, list):
        return str(value)[:60]
    items = [_typed(item) for item in value[:10]]
    return f"[{', '.join(items)}{', ...' if len(value) > 10 else ''}]"


def _single_types(kind: Any) -> list[Any]:
    """Return the members of a type that are no lists."""
    return [one for one in lists.members(kind) if typing.get_origin(one) not in (list, tuple)]


def _untyped(value: object) -> Any:
    """Read a value for an argument that shows no type. It is what it looks like."""
    word = _word(value)
    if word in _WORDS_FOR_NONE:
        return None
    if word in ("true", "false"):
        return word == "true"
    with suppress(ValueError):
        return int(word)
    with suppress(ValueError):
        if math.isfinite(float(word)):
            return float(word)
    return str(value)


@cache
def _validator(value_type: Any, limits: tuple[tuple[str, Any], ...]) -> TypeAdapter[Any]:
    limited_type = Annotated[value_type, Field(**dict(limits))]
    return TypeAdapter(limited_type, config={"allow_inf_nan": False})
