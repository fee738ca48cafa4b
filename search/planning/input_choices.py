"""What a sampled search makes of the key `input`, given the sources that the dataset has."""

from collections.abc import Iterator
from typing import Any

from privtune.dataset.sources import SOURCES
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.input_key import ALL, sources_of
from privtune.models.inputs.joint import flat_features
from privtune.models.inputs.nodes import NodeFeatures

SELF_TUNING = ("logistic", "gmmf")
"""The families that are strong and cheap without any search, which TPE therefore tries first."""


def sources_in(examples: Examples) -> tuple[str, ...]:
    nodes = NodeFeatures(False, "none", None)
    return tuple(one for one in SOURCES if not flat_features(one, nodes).lacking(examples))


def named_sources(value: object, available: tuple[str, ...]) -> tuple[str, ...]:
    """Return the sources that a value of `input` stands for. A family's own word names none."""
    if value == ALL:
        return available
    try:
        return sources_of(str(value))
    except ValueError:
        return ()


def opening_trials(
    models: list[Any], inputs: list[Any], available: tuple[str, ...]
) -> Iterator[tuple[str, Any]]:
    """Yield the models and inputs that a block of self-tuning families begins with.

    Each model gets the input with the most sources. The first model then gets that input less
    one source at a time, which shows what the source adds, and then each source alone.
    """
    if not models:
        return
    by_sources = {frozenset(named_sources(value, available)): value for value in inputs}
    widest = max(by_sources, key=len)
    for model in models:
        yield model, by_sources[widest]

    ordered = [source for source in SOURCES if source in widest]
    wanted = [widest - {one} for one in ordered] + [frozenset([one]) for one in ordered]
    for sources in dict.fromkeys(wanted):
        if sources in by_sources and sources != widest:
            yield models[0], by_sources[sources]
