"""Reading what earlier formats stored. No other code knows how their JSON files differ."""

import re
from contextlib import suppress
from typing import Any, Literal

_OLD, _NEW = "both", "entities+scenes"
_IN_A_NAME = re.compile(rf"(?<= input=){_OLD}(?= |$)")


def upgraded(kind: Literal["manifest", "record"], stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of search.json, or of a record's file, as today's format has it.

    A search that was resumed has records of several formats, so each is known by what it lacks.
    The files stay as they are. The result is not yet checked, and may be that of a damaged file.
    """
    if kind == "manifest":
        # In format 1 a search could not change.
        manifest: dict[str, Any] = {"history": {}} | dict(with_current_inputs(stored))
        # What is damaged stays as it is, for the check that follows.
        with suppress(KeyError, TypeError, AttributeError):
            dataset = manifest["dataset"]
            manifest["dataset"] = _of_two_classes(dataset["splits"]) | dataset
        return manifest

    # Format 1 has only the measures that follow from the counts, and no reason for pruning.
    reason = None
    if stored.get("status") == "pruned":
        reason = (
            f"it did not improve from epoch {stored.get('best_epoch')} to {stored.get('epochs')}, "
            "and was behind the configurations before it"
        )
    stored = stored | dict(
        with_current_inputs({key: stored.get(key) for key in ("name", "config")})
    )
    # Formats 1 and 2 did not count an SVM's coefficients.
    if stored.get("parameters") == 0 and str(stored.get("name")).split(" ")[0] == "svm":
        stored["parameters"] = None
    # Formats 1 and 2 have no preprocessing. `keep_what_models_need` fits it from the dataset.
    lacking = {"preprocessing": None, "backend": None}
    return {"score_measures": {}, "pruned_because": reason, **lacking} | stored


def _of_two_classes(splits: dict[str, dict[str, int]]) -> dict[str, Any]:
    """Return what formats 1 and 2 do not say of a dataset. They list its positive class first."""
    sizes = {split: sum(by_class.values()) for split, by_class in splits.items()}
    return {"classes": [*splits["train"]][::-1], "multi_label": False, "split_sizes": sizes}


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
