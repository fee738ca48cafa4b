"""Keys that vary and have no effect. A search of one would rank copies of the same model."""

from collections.abc import Collection, Hashable, Sequence

from privtune.core.errors import InputError
from privtune.models.config import Config
from privtune.search.spec.keys import keys_of
from privtune.search.spec.space import Block, Space, has_several


def narrow_overrides(space: Space, overridden: Collection[str]) -> Sequence[Block]:
    """Return the blocks, with one value of each override that only other blocks can make use of."""
    blocks = [dict(block) for block in space.blocks]
    for key in overridden:
        varying = [block for block in blocks if has_several(block, key)]
        idle = [block for block in varying if _why_idle(space, block, key)]
        if len(idle) < len(varying):
            for block in idle:
                block[key] = list(block[key])[:1]
    return blocks


def refuse_idle_keys(space: Space, overridden: Collection[str]) -> None:
    """Refuse a key that varies, in a block or from block to block, and changes no model there."""
    between_blocks = {model: _idle_between_blocks(space, model) for model in space.families}
    for number, block in enumerate(space.blocks, 1):
        for key in block:
            differs = any(key in between_blocks[str(model)] for model in block["model"])
            if not (differs or has_several(block, key)):
                continue
            if causes := _why_idle(space, block, key):
                where = f", block {number} of the space" if len(space.blocks) > 1 else ""
                subject = f"--set {key}" if key in overridden else key
                raise InputError(
                    f"{space.source}{where}: {subject} varies, and has no effect {causes}. "
                    "Give it only one value, or leave it out."
                )


def _idle_between_blocks(space: Space, model: str) -> set[str]:
    """Return the keys in which a model's blocks differ, and to which none gives an effect."""
    blocks = [block for block in space.blocks if model in block["model"]]
    first_values = [
        {key: next(iter(choices)) for key, choices in space.choices_for(block, model).items()}
        for block in blocks
    ]
    idle = {
        name
        for name, key in keys_of(space.families[model]).items()
        if len({values.get(name, key.default) for values in first_values}) > 1
    }
    for block in blocks:
        idle = set(space.idle_keys(block, model, idle))
    return idle


def _why_idle(space: Space, block: Block, key: str) -> str | None:
    """Return the cause for each model that takes a key, or None if the key has an effect on any."""
    models_by_cause: dict[str, list[str]] = {}
    for model in map(str, block["model"]):
        if key not in space.choices_for(block, model):
            continue
        cause = space.idle_keys(block, model, [key]).get(key)
        if cause is None:
            return None
        models_by_cause.setdefault(cause, []).append(model)
    return ", nor ".join(
        f"on {' or '.join(models)}, because {cause}" for cause, models in models_by_cause.items()
    )


def identity(config: Config) -> Hashable:
    """Return a value that is equal for configurations which train the same model."""
    idle = config.idle_keys()
    return tuple((key, value) for key, value in config.values().items() if key not in idle)
