"""The keys of a spec that say how its configurations are chosen."""

import re
from typing import Literal

from optuna.samplers import BaseSampler
from pydantic import TypeAdapter, ValidationError

from privtune.core.errors import InputError
from privtune.core.yaml_text import located
from privtune.search.spec.definition import Spec, Start
from privtune.search.spec.keys import Key
from privtune.search.spec.ranges import Range

_SAMPLER = Key("sampler", Literal["grid", "random", "tpe", "gp", "cmaes", "qmc"])


def parse_sampler(value: object, source: str, stored: bool) -> tuple[str, BaseSampler | None]:
    """Return the sampler's name, and the sampler itself if it is an object from Python."""
    if isinstance(value, BaseSampler):
        return f"{type(value).__name__}()", value
    if isinstance(value, str) and re.fullmatch(r"\w+\(\)", value):
        if stored:
            return str(value), None
        raise InputError(
            f"{located(value, source)}: the sampler {value} is an object, which only Python can "
            "give. Call privtune.search.run with it, or write `sampler: tpe`."
        )
    return _SAMPLER.check(value, source), None


def parse_starts(value: object, source: str) -> list[Start]:
    try:
        starts = TypeAdapter(list[Start]).validate_python(value)
    except ValidationError:
        starts = None
    if starts is None or any("model" not in start.config for start in starts):
        raise InputError(
            f"{located(value, source)}: start_with is a list of `search` and `config`, as "
            "--start-from writes it."
        )
    return starts


def check_sampler(spec: Spec, source: str) -> None:
    """Refuse a space or objectives that CMA-ES cannot serve. The other samplers take any."""
    if spec.sampler not in ("cmaes", "CmaEsSampler()"):
        return
    if len(spec.objectives) > 1:
        raise InputError(f"{source}: cmaes follows one objective. For several, write tpe or gp.")
    numbers = [
        choices
        for block in spec.space.blocks
        for choices in block.values()
        if isinstance(choices, Range)
        or (len(choices) > 1 and all(type(choice) in (int, float) for choice in choices))
    ]
    if not numbers:
        raise InputError(
            f"{source}: cmaes moves along numbers, and no number varies in this space. Write "
            "`sampler: tpe`."
        )
