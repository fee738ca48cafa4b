"""Which class a number in a detector's JSON results stands for, given only a list of names."""

from collections.abc import Collection
from pathlib import Path

from privtune.core.errors import InputError
from privtune.features.importing.entities.class_names import Classes
from privtune.features.published import COCO_CLASSES

_UNUSED_COCO_IDS = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_COCO_IDS = [id_ for id_ in range(1, 91) if id_ not in _UNUSED_COCO_IDS]


def classes_of_results(
    path: Path, ids: Collection[int], listed: Classes, class_ids: str | None, names_files: bool
) -> Classes:
    """Return the classes by the `ids` that the results in `path` use.

    Most detectors count from 0. Ultralytics has counted from 1 since the end of 2024, and on COCO
    every detector uses COCO's own ids. So the way of counting is the one that fits all the `ids`.

    Args:
        listed: what `--names` holds.
        class_ids: the value of `--class-ids`.
        names_files: whether each result has a `file_name`, as in Ultralytics' later releases.

    Raises:
        InputError: several ways fit, and they give different names.
    """
    if set(listed.names) != {str(number) for number in range(len(listed.names))}:
        # The file gives each class an id of its own choice.
        return listed

    names = [listed.names[str(number)] for number in range(len(listed.names))]
    ways = {"from-0": dict(enumerate(names)), "from-1": dict(enumerate(names, 1))}
    if len(names) == len(COCO_CLASSES):
        ways["coco"] = dict(zip(_COCO_IDS, names, strict=True))
    if class_ids and class_ids not in ways:
        raise InputError(f"--class-ids coco: needs 80 names, and --names has {len(names):,}.")

    fitting = [class_ids] if class_ids else [way for way in ways if ways[way].keys() >= set(ids)]
    if names_files and len(fitting) > 1:
        fitting = [way for way in fitting if way != "from-0"]
    if not fitting:
        raise InputError(
            f"{path}: its classes run from {min(ids)} to {max(ids)}, and --names has "
            f"{len(names):,} names. Pass the names that the detector was trained with."
        )

    differing = (id_ for id_ in sorted(ids) if len({ways[way].get(id_) for way in fitting}) > 1)
    if (example := next(differing, None)) is not None:
        meanings = ", and ".join(
            f"{ways[way][example]!r} with --class-ids {way}" for way in fitting
        )
        raise InputError(
            f"{path}: does not tell how it counts its classes. Class {example} is {meanings}. Say "
            "which is right. Ultralytics has counted from 1 since the end of 2024."
        )
    return Classes({str(id_): name for id_, name in ways[fitting[0]].items()})
