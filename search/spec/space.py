"""A search space, which is a union of blocks. A block is every combination of its keys' choices."""

import dataclasses
import hashlib
import itertools
import json
import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from privtune.core.errors import InputError
from privtune.models.config import Config
from privtune.models.families.custom import Custom
from privtune.models.inputs.input_key import PAPERS_UNION
from privtune.models.user_code import Code
from privtune.search.spec.keys import keys_of
from privtune.search.spec.ranges import Range

MAX_CONFIGURATIONS = 100_000
_SAMPLE_SIZE = 200
"""How many combinations are listed for each model of a block that a sampler draws from."""
_POINTS_TRIED = 2000
"""How many combinations of a block are searched for one on which a key has an effect."""

Block = dict[str, list[Any] | Range]
"""The choices for `model` and for each other key that the block names."""


@dataclass(frozen=True)
class Space:
    blocks: Sequence[Block]
    families: Mapping[str, type[Config]]
    """The family that each value of `model` names."""
    source: str
    """The spec's file, for messages."""
    sampled: bool
    """Whether a sampler draws from the space. If not, the space is a grid."""

    @cached_property
    def configs(self) -> dict[str, Config]:
        """Every configuration of a grid by its `config_id`, in the order written.

        A sampled space is too large to list. It gives a fixed sample, with each range at one of
        its ends, which is enough to show what features it needs and which keys vary.
        """
        configs = (config for block in self.blocks for config in self.configs_of(block))
        return {config_id(config): config for config in configs}

    @cached_property
    def own_models(self) -> dict[str, type[Custom]]:
        """Those of `families` that are the user's own modules."""
        families = self.families.items()
        return {name: family for name, family in families if issubclass(family, Custom)}

    @property
    def code(self) -> Code:
        """The source files of the user's own models."""
        return tuple(sorted({file for family in self.own_models.values() for file in family.code}))

    def config(self, values: Mapping[str, Any]) -> Config:
        """Return the configuration with a `model` and some keys, or raise `ValueError`."""
        family = self.families[values["model"]]
        return family.of(**{key: value for key, value in values.items() if key != "model"})

    def stored_config(self, values: Mapping[str, Any]) -> Config:
        """Do the same with a stored run's values, which lack the keys that came later."""
        return self.config({**self.families[values["model"]].first_defaults, **values})

    def choices_for(self, block: Block, model: str) -> Block:
        """Return a block's choices for those keys that one of its models has."""
        keys = keys_of(self.families[model])
        return {key: choices for key, choices in block.items() if key in keys}

    def idle_keys(self, block: Block, model: str, keys: Collection[str]) -> dict[str, str]:
        """Return those `keys` that have no effect on a model anywhere in a block, with causes."""
        idle: dict[str, str] = {}
        for values in _points(self.choices_for(block, model), _POINTS_TRIED):
            try:
                causes = self.config({"model": model, **values}).idle_keys()
            except ValueError:  # The values do not go together.
                continue
            idle = {key: causes[key] for key in idle or keys if key in causes}
            if not idle:
                break
        return idle

    def effective_choices(self, block: Block, model: str) -> Block:
        """Return `choices_for`, with only the first choice of a key that the model ignores."""
        choices = self.choices_for(block, model)
        idle = self.idle_keys(block, model, [key for key in choices if has_several(choices, key)])
        return choices | {key: list(choices[key])[:1] for key in idle}

    def configs_of(self, block: Block) -> Iterator[Config]:
        """Yield the configurations that a block adds to `configs`."""
        for model in map(str, block["model"]):
            if self.sampled:
                points = _points(self.choices_for(block, model), _SAMPLE_SIZE)
            else:
                points = _points(self.effective_choices(block, model), MAX_CONFIGURATIONS)
            for values in points:
                try:
                    yield self.config({"model": model, **values})
                except ValueError as error:
                    raise InputError(f"{self.source}: {error}.") from None

    @cached_property
    def keys(self) -> list[str]:
        """The keys that the space names, `model` first."""
        return list(dict.fromkeys(key for block in self.blocks for key in block))

    @cached_property
    def varying(self) -> list[str]:
        """The keys that tell configurations of one model apart."""
        varying_keys = {key for _, key in self._varying_by_model}
        return [key for key in self.keys if key in varying_keys]

    def name_of(self, config: Config) -> str:
        """Return a name for people, such as `mlp depth=3 width=16`."""
        words = [config.model]
        for key in self.varying:
            if (config.model, key) in self._varying_by_model:
                value = getattr(config, key)
                # True and None are written in lower case, as in a spec.
                text = value if isinstance(value, str) else str(value).lower()
                words.append(f"{key}={text}")
        return " ".join(words)

    def to_plain(self) -> Any:
        """Return the space in lists and dictionaries, as a spec writes it."""
        blocks = [
            {key: _plain_choices(choices) for key, choices in block.items()}
            for block in self.blocks
        ]
        return blocks[0] if len(blocks) == 1 else blocks

    @cached_property
    def _varying_by_model(self) -> set[tuple[str, str]]:
        """The pairs of a model and a key for which the space has more than one value."""
        values_seen: dict[tuple[str, str], set[Any]] = defaultdict(set)
        for config in self.configs.values():
            for key, value in config.values().items():
                values_seen[config.model, key].add(value)
        return {pair for pair, values in values_seen.items() if len(values) > 1}


def has_several(block: Block, key: str) -> bool:
    return len(list(block.get(key, []))) > 1


def _points(block: Block, most: int) -> Iterator[dict[str, Any]]:
    """Yield every combination of a block's choices or, of more than `most`, a fixed sample."""
    lists = {key: list(choices) for key, choices in block.items()}
    if math.prod(map(len, lists.values())) <= most:
        for combination in itertools.product(*lists.values()):
            yield dict(zip(lists, combination, strict=True))
        return

    # The last choices are usually the largest model, which the check of the memory must see.
    yield {key: choices[-1] for key, choices in lists.items()}
    generator = random.Random(0)
    for _ in range(most):
        yield {key: generator.choice(choices) for key, choices in lists.items()}


def config_id(config: Config) -> str:
    """Return the hash by which a search folder knows a configuration.

    Keys at their default are left out, so that a key added by a later release changes no id.
    """
    values = config.values()
    for field in dataclasses.fields(config):
        if values[field.name] == config.first_defaults.get(field.name, field.default):
            del values[field.name]
    values = {key: as_hashed(key, value) for key, value in values.items()}
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def as_hashed(key: str, value: Any) -> Any:
    """Return a key's value as it enters the ids of runs and of stages, which never change."""
    return "both" if (key, value) == ("input", PAPERS_UNION) else value


def _plain_choices(choices: list[Any] | Range) -> Any:
    if isinstance(choices, Range):
        return {name: value for name, value in vars(choices).items() if value is not None}
    return choices[0] if len(choices) == 1 else choices
