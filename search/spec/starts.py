"""The configurations that did best in earlier searches, which a new one tries first."""

import itertools
import logging
import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

from privtune.core.errors import InputError
from privtune.core.storage import readable, shown
from privtune.results.analysis.configurations import group_by_configuration
from privtune.results.store.folder import SearchFolder
from privtune.results.store.objectives import direction
from privtune.search.spec.definition import Spec, Start
from privtune.search.spec.membership import config_in

MOST_FROM_ONE = 3
"""More would mostly be neighbours of the first."""

_log = logging.getLogger("privtune")


def with_starts(spec: Spec, earlier: str | Path | Iterable[str | Path] | None) -> Spec:
    """Return the spec with the leaders of some searches, which take turns. No code of theirs runs.

    Raises:
        InputError: one is no search, or the spec does not draw its configurations.
    """
    folders = [earlier] if isinstance(earlier, str | Path) else list(dict.fromkeys(earlier or ()))
    if not folders:
        return spec
    if not spec.space.sampled or spec.ablate:
        raise InputError(
            f"--start-from {shown(folders[0])}: a grid or an ablation tries all its configurations "
            "anyway. Leave it out, or write `sampler: tpe` and `trials`."
        )

    leaders = []
    for out in folders:
        leaders.append(list(itertools.islice(_ranked(spec, out), MOST_FROM_ONE)))
        if not leaders[-1]:
            _log.warning(
                "%s has no finished configuration that lies in this space, so none is tried first.",
                shown(out),
            )
    in_turns = itertools.chain.from_iterable(itertools.zip_longest(*leaders))
    most = math.ceil(spec.trials / 2) if spec.trials else None
    return replace(spec, start_with=list(filter(None, in_turns))[:most])


def _ranked(spec: Spec, out: str | Path) -> Iterator[Start]:
    """Yield those of a search's configurations that lie in the space, the best first."""
    folder = SearchFolder(readable(out))
    manifest = folder.manifest()
    objective = manifest.objective
    tried = [one for one in group_by_configuration(folder.records()).values() if one.finished]
    tried.sort(key=lambda one: -direction(objective) * one.results.mean([objective])[0])
    for one in tried:
        if config := config_in(spec.space, one.finished[0].config):
            origin = f"{Path(shown(out)).resolve().name} on {manifest.dataset['name']}"
            yield Start(origin, config.values())
