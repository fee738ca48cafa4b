"""Saying what a call will do with the runs that its folder has."""

import logging

from privtune.core.words import counted
from privtune.models.inputs.examples import Examples
from privtune.search.planning.plan import Plan
from privtune.search.spec.definition import Spec
from privtune.search.store.runs import RunStore

_log = logging.getLogger("privtune")


def announce(spec: Spec, examples: Examples, plan: Plan, store: RunStore, will_train: bool) -> None:
    """Log how many runs are reused, will train, and lie outside, unless the folder is new."""
    reused = sum(status != "skipped" for status in store.scores.statuses.values())
    if not (reused or store.outside or store.outdated):
        return

    to_train = _runs_to_train(spec, examples, plan, store) if will_train else "0"
    _log.info(
        "%s reused, %s to train, %s kept outside this search's space and seeds.",
        *(counted(reused, "run"), to_train, f"{store.outside:,}"),
    )
    if pruned := store.outdated["pruned"]:
        _log.info(
            "Not reused: %s that an earlier race pruned, because its verdict does not hold here.",
            counted(pruned, "run"),
        )
    if old := store.outdated["finished"]:
        _log.info(
            "Not reused: %s of version 0.1, which did not store this objective.",
            counted(old, "run"),
        )


def _runs_to_train(spec: Spec, examples: Examples, plan: Plan, store: RunStore) -> str:
    missing = sum(
        store.status(run) in (None, "skipped")
        for config in plan.known_configs()
        if not config.features().lacking(examples)
        for run in spec.runs(config)
    )
    draws_left = plan.draws_left()
    if draws_left is None:
        return "as many as the time allows"

    most = missing + draws_left * spec.runs_per_config
    is_exact = not (spec.racing or spec.time or draws_left)
    return f"{most:,}" if is_exact else f"up to {most:,}"
