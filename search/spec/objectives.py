"""What a search can optimise, and reading the spec's key `objective`."""

from collections.abc import Sequence

from privtune.core.errors import InputError, suggest
from privtune.core.yaml_text import fold, located
from privtune.dataset.measures import measure_names, recall_at_precision
from privtune.results.store.objectives import PARAMETERS

DEFAULT_OBJECTIVE = "val_balanced_accuracy"


def parse_objectives(value: object, source: str, own: Sequence[str] = ()) -> list[str]:
    """Check one objective or a list of them, which may name the user's `own` measures.

    The result starts with a validation measure, because the first objective ranks the
    configurations. `parameters` comes last, wherever it was written.
    """
    written = value if isinstance(value, list | tuple) else [value]
    names = list(dict.fromkeys(_parse_objective(name, source, own) for name in written))

    measures = [name for name in names if name != PARAMETERS]
    if not measures:
        raise InputError(f"{located(value, source)}: one objective must be a val_ measure.")
    return [*measures, PARAMETERS] if PARAMETERS in names else measures


def _parse_objective(value: object, source: str, own: Sequence[str]) -> str:
    name = fold(value)
    where = located(value, source)
    if name.startswith("test_"):
        raise InputError(
            f"{where}: the objective must be a val_ measure: no choice reads the test."
        )
    if name.startswith("val_") and recall_at_precision(name.removeprefix("val_")):
        return name
    if "recall_at" in name and name.removeprefix("val_") not in own:
        raise InputError(
            f"{where}: unknown objective {name!r}. Write val_recall_at_precision_NN, with a whole "
            "percentage from 1 to 100 for NN."
        )
    known = [*measure_names("val"), *(f"val_{one}" for one in own), PARAMETERS]
    if name not in known:
        raise InputError(f"{where}: unknown objective {name!r}. {suggest(name, known)}")
    return name
