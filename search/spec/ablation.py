"""Controlled random search (You, Ying and Leskovec, 2020), which the spec's key `ablate` asks for.

A *setting* is a value for every key but one. Each value of that one key is trained on each setting,
so two results of a setting differ by that key alone.
"""

import itertools
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import fold, located
from privtune.models.config import Config
from privtune.search.spec.keys import Given
from privtune.search.spec.ranges import Range
from privtune.search.spec.space import MAX_CONFIGURATIONS, Block, Space, config_id, has_several

_MAX_MISSES = 1000
"""After this many draws in a row that bring nothing new, a space counts as used up."""


@dataclass(frozen=True)
class Draw:
    """The settings on which one key's values are compared."""

    settings: list[list[Config]]
    """For each setting, its configuration with each value of the key."""
    refusals: list[str]
    """Why some settings were passed over that take only some of the values."""
    clashes: list[str]
    """Why some were passed over that take none, because their own keys do not go together."""


@dataclass(frozen=True)
class AblationSpace(Space):
    """A space whose configurations are all drawn before any trains. It then runs as a grid does."""

    ablated: Mapping[str, list[Any]]
    """The values of each key under test."""
    trials: int
    seed: int

    @cached_property
    def draws(self) -> dict[str, Draw]:
        return {key: self._draw(key) for key in self.ablated}

    @cached_property
    def configs(self) -> dict[str, Config]:
        """The configurations, setting after setting."""
        by_key = (draw.settings for draw in self.draws.values())
        settings = itertools.chain.from_iterable(itertools.zip_longest(*by_key, fillvalue=[]))
        return {config_id(config): config for setting in settings for config in setting}

    def _draw(self, key: str) -> Draw:
        settings: dict[Config, list[Config]] = {}
        refusals: dict[str, None] = {}
        clashes: dict[str, None] = {}
        misses = 0
        for choices, point in self._points():
            if len(settings) == self.trials or misses == _MAX_MISSES:
                break
            misses += 1
            if not has_several(choices, key):
                continue
            configs, causes = self._with_each_value(point, key)
            if causes:
                (refusals if configs else clashes)[causes[0]] = None
            elif configs[0] not in settings:
                settings[configs[0]] = configs
                misses = 0
        return Draw(list(settings.values()), list(refusals), list(clashes))

    def _with_each_value(self, point: dict[str, Any], key: str) -> tuple[list[Config], list[str]]:
        """Return the configurations that can be built, and why the others cannot."""
        configs, causes = [], []
        for value in self.ablated[key]:
            try:
                configs.append(self.config(point | {key: value}))
            except ValueError as error:
                causes.append(str(error))
        return configs, causes

    def _points(self) -> Iterator[tuple[Block, dict[str, Any]]]:
        """Yield random points without end, each with the choices that it was drawn from.

        Every key under test starts from the same points, so they share a configuration at each.
        Each value has a generator of its own. More trials, or one more key in the space, therefore
        leave the other values of the earlier points as they were.
        """
        for number in itertools.count():
            name = f"{self.seed} {number}"
            choices_by_model = random.Random(name).choice(self._choices_by_block)
            model = _draw_value(list(choices_by_model), f"{name} model")
            choices = choices_by_model[model]
            values = {key: _draw_value(choices[key], f"{name} {key}") for key in choices}
            yield choices, {"model": model, **values}

    @cached_property
    def _choices_by_block(self) -> list[dict[str, Block]]:
        return [
            {model: self.effective_choices(block, model) for model in map(str, block["model"])}
            for block in self.blocks
        ]


def ablation_of(space: Space, written: Given, trials: int, seed: int) -> AblationSpace:
    """Check the spec's key `ablate` against its space, and draw the settings."""
    where = located(*written)
    is_list = isinstance(written.value, list | tuple)
    keys = dict.fromkeys(map(fold, written.value if is_list else [written.value]))
    ablated = {key: _values_under_test(key, space, where) for key in keys}

    for number, block in enumerate(space.blocks, 1):
        for model in map(str, block["model"]):
            choices = space.effective_choices(block, model)
            if not any(has_several(choices, key) for key in ablated):
                raise InputError(
                    f"{where}: {model} in block {number} of the space varies no key of ablate that "
                    "has an effect on it, so it would never train. Take it out."
                )

    most = trials * sum(map(len, ablated.values()))
    if most > MAX_CONFIGURATIONS:
        raise InputError(
            f"{where}: {trials:,} trials make up to {most:,} configurations, and the limit is "
            f"{MAX_CONFIGURATIONS:,}."
        )

    ablation = AblationSpace(
        space.blocks,
        space.families,
        space.source,
        sampled=False,
        ablated=ablated,
        trials=trials,
        seed=seed,
    )
    for key, draw in ablation.draws.items():
        if not draw.settings:
            cause = [*draw.refusals, *draw.clashes][0]
            raise InputError(f"{where}: no setting takes every value of {key}: {cause}.")
    return ablation


def _values_under_test(key: str, space: Space, where: str) -> list[Any]:
    if key == "model":
        raise InputError(
            f"{where}: model cannot be ablated, because families share too few keys to be "
            "compared on one setting. Take it out of ablate."
        )
    if key not in space.keys:
        hint = suggest(key, space.keys[1:])
        raise InputError(f"{where}: ablate names {key!r}, and the space has no such key. {hint}")
    if any(isinstance(block.get(key), Range) for block in space.blocks):
        raise InputError(
            f"{where}: {key} is ablated, so it takes the values to compare and not a range. "
            f"Write them as a list, such as `{key}: [1, 2, 4]`."
        )

    lists = [list(block[key]) for block in space.blocks if has_several(block, key)]
    if not lists:
        raise InputError(
            f"{where}: {key} is ablated, and the space gives it only one value. List two or more."
        )
    if any(set(values) != set(lists[0]) for values in lists):
        raise InputError(
            f"{where}: {key} is ablated, and the blocks of the space list different values for "
            "it. Write the same list in each."
        )
    return lists[0]


def _draw_value(choices: Sequence[Any] | Range, seed: str) -> Any:
    generator = random.Random(seed)
    if not isinstance(choices, Range):
        return generator.choice(choices)

    low, high = choices.low, choices.high
    is_whole = isinstance(low, int)
    if choices.log:
        # Whole numbers are rounded down, so the highest needs room above it.
        top = high + 1 if is_whole else high
        drawn = math.exp(generator.uniform(math.log(low), math.log(top)))
    elif step := choices.step or is_whole:
        drawn = low + step * generator.randint(0, round((high - low) / step))
    else:
        drawn = generator.uniform(low, high)
    return choices.rounded(min(max(drawn, low), high))
