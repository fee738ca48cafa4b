"""The part of a search folder's upgrade that respells the key `input`."""

import re
from typing import Any

_OLD, _NEW = "both", "entities+scenes"
_IN_A_NAME = re.compile(rf"(?<= input=){_OLD}(?= |$)")


def with_current_inputs(stored: Any, key: str = "") -> Any:
    """Return a manifest, a record, a round or a spec with `entities+scenes` in place of `both`.

    That is the value of `input`, or of a sampler's `2.input`, and a part of configurations' names.
    """
    if isinstance(stored, dict):
        return {name: with_current_inputs(value, str(name)) for name, value in stored.items()}
    if isinstance(stored, list):
        return [with_current_inputs(item, key) for item in stored]
    if stored == _OLD and key.rpartition(".")[2] == "input":
        return _NEW
    if isinstance(stored, str) and _IN_A_NAME.search(stored):
        return _IN_A_NAME.sub(_NEW, stored)
    return stored
