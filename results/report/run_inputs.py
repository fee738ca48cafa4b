"""Which sources a stored run has read."""

from collections.abc import Mapping
from typing import Any

from privtune.dataset.sources import SOURCES
from privtune.models.families.svm import TOP_TAG_SOURCES
from privtune.models.inputs.input_key import ALL, sources_of
from privtune.results.store.records import Record


def sources_read(record: Record, dataset: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the sources that a finished run read, or none if its family has no key `input`.

    Args:
        dataset: the manifest's description of it.
    """
    input_ = record.chosen.get("sources") or record.config.get("input")
    if input_ in TOP_TAG_SOURCES:
        return TOP_TAG_SOURCES[input_]
    if input_ == ALL:
        stored = [*dataset["vectors"], *dataset.get("words", ())]
        return tuple(one for one in SOURCES if dataset.get(one) or one in stored)
    try:
        return sources_of(str(input_))
    except ValueError:  # A user's own module may mean something else by `input`.
        return ()
