"""Saying what a call will do with the runs that its folder has."""

import logging
import math
from collections.abc import Iterable

from privtune.core.words import counted
from privtune.models.config import Config, Run
from privtune.models.inputs.examples import Examples
from privtune.models.user_files import is_data, original_name
from privtune.search.execution.forecast import core_seconds
from privtune.search.execution.run_store import RunStore
from privtune.search.planning.plan import Plan
from privtune.search.spec.ablation import AblationSpace
from privtune.search.spec.definition import Spec

_MAX_CAUSES = 3

_log = logging.getLogger("privtune")


def announce(spec: Spec, examples: Examples, plan: Plan, store: RunStore, will_train: bool) -> None:
    if isinstance(spec.space, AblationSpace):
        _announce_draws(spec.space)
        if will_train:
            _announce_cost(spec, examples, store)
    _announce_reuse(spec, examples, plan, store, will_train)
    data_files = {original_name(name) for name, _ in spec.space.code if is_data(name)}
    if data_files and will_train:
        _log.info("Kept with the code that reads it: %s.", ", ".join(sorted(data_files)))


def _announce_draws(space: AblationSpace) -> None:
    """Log where an ablation covers less of its space than was asked."""
    for key, draw in space.draws.items():
        for refusal in draw.refusals[:_MAX_CAUSES]:
            _log.info("%s is compared only on settings that take all its values: %s.", key, refusal)
        if len(draw.settings) < space.trials:
            found = counted(len(draw.settings), "setting")
            _log.warning("%s is compared on %s, because the space has no more.", key, found)

    draws = space.draws.values()
    said = {refusal for draw in draws for refusal in draw.refusals}
    clashes = {clash for draw in draws for clash in draw.clashes} - said
    for clash in sorted(clashes)[:_MAX_CAUSES]:
        _log.info("Some settings were passed over: %s.", clash)


def _announce_cost(spec: Spec, examples: Examples, store: RunStore) -> None:
    configs = spec.space.configs.values()
    missing = _missing_runs(configs, spec, examples, store)
    minutes = math.ceil(sum(core_seconds(run, examples) for run in missing) / 60)
    _log.info(
        "The ablation has %s, with %s to train. Expect very roughly %s on one CPU core, and less "
        "with more workers. Fewer --trials cost less.",
        counted(len(configs), "configuration"),
        counted(len(missing), "run"),
        counted(minutes, "minute"),
    )


def _announce_reuse(
    spec: Spec, examples: Examples, plan: Plan, store: RunStore, will_train: bool
) -> None:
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
    if lacking := store.outdated["finished"]:
        _log.info("Not reused: %s that did not store this objective.", counted(lacking, "run"))


def _missing_runs(
    configs: Iterable[Config], spec: Spec, examples: Examples, store: RunStore
) -> list[Run]:
    trainable = (config for config in configs if not config.lacking(examples))
    runs = (run for config in trainable for run in spec.runs(config))
    return [run for run in runs if store.status(run) in (None, "skipped")]


def _runs_to_train(spec: Spec, examples: Examples, plan: Plan, store: RunStore) -> str:
    missing = len(_missing_runs(plan.known_configs(), spec, examples, store))
    draws_left = plan.draws_left()
    if draws_left is None:
        return "as many as the time allows"

    most = missing + draws_left * spec.runs_per_config
    is_exact = not (spec.racing or spec.time or draws_left)
    return f"{most:,}" if is_exact else f"up to {most:,}"
