"""Whether a configuration that a folder has stored lies in a space."""

from collections.abc import Mapping
from typing import Any

from privtune.models.config import Config
from privtune.search.spec.ranges import Range
from privtune.search.spec.space import Block, Space, config_id

_STEP_TOLERANCE = 1e-8
"""How far from a step of a range a number may be, in steps. Optuna allows as much."""


def config_in(space: Space, values: Mapping[str, Any]) -> Config | None:
    """Return the configuration with these stored values, or None if the space does not hold it."""
    if values["model"] not in space.families:
        return None
    try:
        config = space.stored_config(values)
    except (TypeError, ValueError):  # The model has lost a key, or no longer takes its value.
        return None

    if space.sampled:
        is_held = any(choices_behind(space, block, config) is not None for block in space.blocks)
    else:
        is_held = config_id(config) in space.configs
    return config if is_held else None


def choices_behind(space: Space, block: Block, config: Config) -> dict[str, Any] | None:
    """Return the choices by which a block gives a configuration, or None if it cannot give it.

    A key that the block leaves out must be at its default. A key that has no effect on this
    configuration, whichever choice is made, is missing from the result.
    """
    if config.model not in block["model"]:
        return None

    values = config.values()
    chosen = {"model": config.model}
    stand_ins = {}
    for key, choices in space.choices_for(block, config.model).items():
        if _allows(choices, values[key]):
            chosen[key] = values[key]
        else:
            stand_ins[key] = next(iter(choices))
    try:
        return chosen if space.config(chosen | stand_ins) == config else None
    except ValueError:  # The values do not go together.
        return None


def _allows(choices: list[Any] | Range, value: Any) -> bool:
    if isinstance(choices, list):
        return value in choices
    if type(value) not in (int, float) or not choices.low <= value <= choices.high:
        return False

    step = choices.step or (1 if isinstance(choices.low, int) else None)
    if step is None:
        return True
    steps = (value - choices.low) / step
    return bool(abs(steps - round(steps)) < _STEP_TOLERANCE)
