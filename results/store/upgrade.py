"""Reading what earlier formats stored. No other code knows how their JSON files differ."""

from typing import Any, Literal

from privtune.results.store.old_spellings import with_current_inputs


def upgraded(kind: Literal["manifest", "record"], stored: dict[str, Any]) -> dict[str, Any]:
    """Return the content of search.json, or of a record's file, as today's format has it.

    A search that was resumed has records of several formats, so each is known by what it lacks.
    The files stay as they are. The result is not yet checked, and may be that of a damaged file.
    """
    if kind == "manifest":
        # In format 1 a search could not change.
        return {"history": {}} | dict(with_current_inputs(stored))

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
    # Formats 1 and 2 have no preprocessing. `keep_what_models_need` fits it from the dataset.
    return {"score_measures": {}, "pruned_because": reason, "preprocessing": None} | stored
