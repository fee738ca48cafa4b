"""A search space in Optuna's terms: a distribution for each parameter, and drawing from them."""

import logging
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import BaseTrial

from privtune.dataset.sources import SOURCES
from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.input_key import ALL
from privtune.search.planning.input_choices import (
    SELF_TUNING,
    named_sources,
    opening_trials,
    sources_in,
)
from privtune.search.spec.membership import choices_behind
from privtune.search.spec.ranges import Range
from privtune.search.spec.space import Block, Space

_BLOCK = "block"
"""The parameter that picks one block of a union."""
_MAX_CHOICES = 50
"""Optuna repeats all of a key's choices in each trial, so a grid's longer list of numbers is given
to it as their range."""
_MAX_NAMED_INPUTS = 3
"""If more inputs than this are left out, the notice counts them and names the missing sources."""

_log = logging.getLogger("privtune")


class OptunaSpace:
    """The parameters that Optuna sees.

    In a sampled union they carry their block's number: `2.width` is the second block's width.
    A sampled space leaves out the choices that need features which the dataset lacks.

    Attributes:
        distributions: by the name of the parameter.
    """

    def __init__(self, space: Space, examples: Examples) -> None:
        self._space = space
        self._examples = examples
        self._blocks = _usable_blocks(space, examples) if space.sampled else {}
        choices = self._sampled_choices() if space.sampled else _grid_choices(space)
        self.distributions = {name: _distribution(values) for name, values in choices.items()}

    def contains(self, name: str, value: object) -> bool:
        """Say whether a stored choice can still be made. It cannot if its photos are gone."""
        distribution = self.distributions.get(name)
        if isinstance(distribution, CategoricalDistribution):
            return value in distribution.choices
        return distribution is not None

    def params_of(self, config: Config) -> dict[str, Any]:
        """Return the parameters with which `draw` would give a configuration."""
        for number, block in self._blocks.items():
            chosen = choices_behind(self._space, block, config)
            if chosen is None:
                continue
            params = {_BLOCK: number} if len(self._blocks) > 1 else {}
            for key, value in chosen.items():
                choices = block[key]
                if isinstance(choices, Range) or len(choices) > 1:
                    params[self._parameter(number, key)] = value
            return params
        return {}

    def baselines(self) -> Iterator[Config]:
        """Yield the configurations that are worth trying before any is drawn, the best first.

        They are those of the self-tuning families, with the first choice for every other key. A
        block with a range has none, since no value of a range is the first.
        """
        available = sources_in(self._examples)
        for block in self._blocks.values():
            models = [model for model in SELF_TUNING if model in block["model"]]
            for model, input_ in opening_trials(models, list(block.get("input", [ALL])), available):
                choices = self._space.choices_for(block, model)
                if any(isinstance(values, Range) for values in choices.values()):
                    continue
                firsts = {key: next(iter(values)) for key, values in choices.items()}
                config = self._space.config(firsts | {"model": model, "input": input_})
                if not config.lacking(self._examples):
                    yield config

    def draw(self, trial: BaseTrial) -> Config | None:
        """Return the configuration that a trial suggests, or None if that one cannot be trained."""
        if not self._blocks:
            return None

        number = self._suggest(trial, _BLOCK, list(self._blocks))
        block = self._blocks[number]
        model = self._suggest(trial, self._parameter(number, "model"), block["model"])
        values = {"model": model}
        for key, choices in self._space.choices_for(block, model).items():
            values[key] = self._suggest(trial, self._parameter(number, key), choices)

        try:
            config = self._space.config(values)
        except ValueError:  # The values do not go together.
            return None
        return None if config.lacking(self._examples) else config

    def _suggest(self, trial: BaseTrial, name: str, choices: list[Any] | Range) -> Any:
        if isinstance(choices, list):
            return trial.suggest_categorical(name, choices) if len(choices) > 1 else choices[0]

        bounds: Any = self.distributions[name]
        suggest: Any = trial.suggest_int if isinstance(choices.low, int) else trial.suggest_float
        drawn = suggest(name, bounds.low, bounds.high, log=bounds.log, step=bounds.step)
        return choices.rounded(drawn)

    def _sampled_choices(self) -> dict[str, list[Any] | Range]:
        choices: dict[str, list[Any] | Range] = {_BLOCK: list(self._blocks)}
        for number, block in self._blocks.items():
            for key, values in block.items():
                choices[self._parameter(number, key)] = values
        return choices

    def _parameter(self, block_number: int, key: str) -> str:
        return f"{block_number}.{key}" if len(self._space.blocks) > 1 else key


def _grid_choices(space: Space) -> dict[str, list[Any] | Range]:
    points = [config.values() for config in space.configs.values()]
    choices: dict[str, list[Any] | Range] = {}
    for key in space.keys:
        values = list(dict.fromkeys(point[key] for point in points if key in point))
        are_numbers = set(map(type, values)) in ({int}, {float})
        if are_numbers and len(values) > _MAX_CHOICES:
            choices[key] = Range(min(values), max(values), log=False, step=None)
        else:
            choices[key] = values
    return choices


def _usable_blocks(space: Space, examples: Examples) -> dict[int, Block]:
    """Return the blocks by their number, without what the dataset lacks the features for."""
    blocks = {}
    left_out: dict[str, list[str]] = defaultdict(list)
    available = sources_in(examples)
    counted_inputs = _many_missing_inputs(space, available)
    for number, written in enumerate(space.blocks, 1):
        block = _without_inputs(written, counted_inputs, available)
        unusable, has_usable = _unusable_choices(space, block, examples)
        if not has_usable:
            models = " and ".join(map(str, block["model"]))
            left_out[next(iter(unusable.values()))].append(f"a block of {models}")
            continue

        blocks[number] = dict(block)
        for key, choices in block.items():
            if isinstance(choices, list):
                blocks[number][key] = [value for value in choices if (key, value) not in unusable]
                for value in choices:
                    if (key, value) in unusable:
                        left_out[unusable[key, value]].append(f"{key}={value}")

    for reason, parts in left_out.items():
        _log.info("Left out %s, as %s.", ", ".join(dict.fromkeys(parts)), reason)
    return blocks


def _many_missing_inputs(space: Space, available: tuple[str, ...]) -> set[Any]:
    """Return the inputs that name a missing source, if they are too many to list, and say so."""
    inputs = {value for block in space.blocks for value in block.get("input", ())}
    missing_by_input = {
        value: missing
        for value in inputs
        if (missing := set(named_sources(value, available)) - set(available))
    }
    if len(missing_by_input) <= _MAX_NAMED_INPUTS:
        return set()

    missing = set().union(*missing_by_input.values())
    _log.info(
        "Left out %d of the %d inputs, as the dataset has no %s. `privtune data import` and "
        "`privtune extract` add sources.",
        len(missing_by_input),
        len(inputs),
        ", no ".join(source for source in SOURCES if source in missing),
    )
    return set(missing_by_input)


def _without_inputs(block: Block, missing: set[Any], available: tuple[str, ...]) -> Block:
    """Drop the `missing` inputs, and `all` if the block names the same sources in another way."""
    inputs = [value for value in block.get("input", ()) if value not in missing]
    spelled_out = {named_sources(value, available) for value in inputs if value != ALL}
    if available and available in spelled_out:
        inputs = [value for value in inputs if value != ALL]
    # A block with nothing left stays whole, and is then left out with its reason.
    return {**block, "input": inputs} if inputs else block


def _unusable_choices(
    space: Space, block: Block, examples: Examples
) -> tuple[dict[tuple[str, Any], str], bool]:
    """Return why each (key, value) is in no trainable configuration, and whether there is one."""
    usable: set[tuple[str, Any]] = set()
    reasons: dict[tuple[str, Any], str] = {}
    # A large block gives only a sample, in which some input could meet no usable configuration.
    parts = [{**block, "input": [value]} for value in block.get("input", ())] or [block]
    for config in (config for part in parts for config in space.configs_of(part)):
        reason = config.lacking(examples)
        if reason:
            reasons |= dict.fromkeys(config.values().items(), reason)
        else:
            usable.update(config.values().items())
    unusable = {choice: reason for choice, reason in reasons.items() if choice not in usable}
    return unusable, bool(usable)


def _distribution(choices: list[Any] | Range) -> BaseDistribution:
    if isinstance(choices, list):
        return CategoricalDistribution(choices or [None])
    if isinstance(choices.low, int):
        return IntDistribution(choices.low, int(choices.high), choices.log, int(choices.step or 1))
    return FloatDistribution(choices.low, choices.high, choices.log, choices.step)
