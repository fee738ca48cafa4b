"""Why to doubt the result of a search, and what earlier searches have added to it."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

from privtune.core.words import counted
from privtune.dataset.measures import Counts
from privtune.results.report.contents.gathering import Contents
from privtune.results.report.text import SPLIT_NAMES, SYNTHETIC_NOTE, listed

ENOUGH_SEEDS = 5
"""With fewer, a configuration can be erratic without showing it."""
ENOUGH_IMAGES = 100
"""With fewer images of a class, its recall is uncertain by up to 10 points or more."""
ENOUGH_GROUPS = 30

_MAX_NAMED = 30
_BALANCED_ACCURACY = "test_balanced_accuracy"


def earlier_work(contents: Contents) -> list[str]:
    """Say what earlier specs in the same folder have added to this search, and tried beside it."""
    history = contents.manifest.history
    inherited = len({*history.scope.guests, *(history.stage.adopted if history.stage else [])})

    sentences = []
    if inherited:
        sentences.append(f"Of the configurations, {inherited:,} came from earlier searches.")
    if outside := len(history.scope.outside):
        sentences.append(
            f"Earlier searches on the same data also tried {counted(outside, 'configuration')} "
            "outside this space."
        )
    return sentences


def doubts(contents: Contents) -> list[str]:
    """Return each reason not to rely on the search's result."""
    found = []
    if contents.manifest.dataset["synthetic"]:
        found.append(
            f"{SYNTHETIC_NOTE}: these results show how the tool works. They say nothing about "
            "real photos."
        )
    if best := contents.best:
        if not contents.progress:
            found += _doubts_of_the_best(best, contents.target.chance)
        found += _doubts_of_the_images(contents)
        found += left_out(contents)
    found += _doubts_of_the_search(contents)
    return found


def left_out(contents: Contents) -> list[str]:
    """Name the classes or labels that a split's means leave out, since no image there has them."""
    folds = contents.manifest.folds
    counts_by_part: dict[str, Counts] = {}
    for record in sorted(contents.records, key=lambda record: record.fold):
        if record.val and record.test:
            part = f"validation image of fold {record.fold}" if folds > 1 else "validation image"
            counts_by_part |= {part: record.val, "test image": record.test}

    sentences = []
    for part, counts in sorted(counts_by_part.items()):
        columns = zip(contents.target.columns, counts.by_column, strict=True)
        if absent := [name for name, column in columns if not column.positives]:
            sentences.append(
                f"No {part} has the {contents.target.noun} {listed(absent, _MAX_NAMED, 'or')}, so "
                f"the means over those images leave {'it' if len(absent) == 1 else 'them'} out."
            )
    return sentences


def _doubts_of_the_best(best: Mapping[Any, Any], chance: float) -> list[str]:
    found = []
    if best["collapsed"]:
        found.append(
            f"The best configuration collapsed in {best['collapsed']} of its "
            f"{counted(best['n'], 'run')}: it gave every validation image the same answer."
        )
    if best[f"{_BALANCED_ACCURACY}_boot_low"] <= chance:
        found.append(
            "The best configuration may be no better than guessing: the interval of its test "
            f"balanced accuracy reaches down to {chance:.0%}."
        )
    if best["n_seeds"] < ENOUGH_SEEDS:
        found.append(
            f"The best configuration has only {counted(best['n_seeds'], 'seed')}. It takes "
            f"{ENOUGH_SEEDS} to see whether a configuration is erratic."
        )
    return found


def _doubts_of_the_images(contents: Contents) -> list[str]:
    splits = contents.manifest.dataset["splits"]
    images = {split: Counter(splits[split]) for split in ("val", "test")}
    if contents.manifest.folds > 1:
        # The folds validate on every training image too.
        images["val"].update(splits["train"])

    few = []
    for split, by_class in images.items():
        split_name = SPLIT_NAMES[split]
        # The plus drops those without images, which `left_out` names.
        rarest, count = ((+by_class) or by_class).most_common()[-1]
        groups = contents.groups.get(split, ENOUGH_GROUPS)
        if count < ENOUGH_IMAGES:
            images_of = counted(count, f"{split_name} image")
            few.append(f"{images_of} of the {contents.target.noun} {rarest}")
        elif groups < ENOUGH_GROUPS:
            few.append(f"{counted(groups, 'group')} of {split_name} images")

    found = []
    if few:
        found.append(f"The scores rest on only {listed(few)}, so they may not hold for others.")
    if contents.has_leaks:
        found.append(
            "Some identical photos, or images of one group, lie in more than one split. That can "
            "make the scores too good."
        )
    return found


def _doubts_of_the_search(contents: Contents) -> list[str]:
    found = []
    if contents.missing:
        found.append(f"The search is unfinished: {'; '.join(contents.missing)}.")
    if contents.settings is None:
        found.append(
            "The folder's spec.yaml is missing or not as the search wrote it, so the report cannot "
            "tell whether the search has finished."
        )

    statuses = Counter(record.status for record in contents.records)
    if statuses["failed"]:
        found.append(f"The means leave out {counted(statuses['failed'], 'run')} that failed.")
    if statuses["skipped"]:
        found.append(
            f"The search skipped {counted(statuses['skipped'], 'run')}, for models that do not "
            "suit this dataset."
        )
    return found
