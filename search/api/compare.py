"""The function behind `privtune compare`."""

from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from privtune.core.errors import InputError, suggest
from privtune.dataset.dataset import TAGS
from privtune.dataset.measures import MEASURES
from privtune.dataset.paired import margin_for, verdict_of
from privtune.dataset.resampling import count_groups
from privtune.features import Dataset, ExtractionProgress, open_dataset
from privtune.inference.card import ModelCard
from privtune.inference.evaluation.intervals import estimate_difference
from privtune.inference.evaluation.labelled import (
    answers_of,
    check_same_target,
    checked_split,
    in_order_of,
    labels_for,
    seen_among,
    unseen_images,
)
from privtune.inference.evaluation.photo_folders import dataset_or_photos, labelled_dataset
from privtune.results.models.references import locate
from privtune.results.models.training_data import still_there


@dataclass(frozen=True)
class Comparison:
    """How two trained models differ on the same images."""

    measure: str
    difference: float
    """The first model's measure minus the second's."""
    low: float
    """With `high`, the 95% interval of the difference."""
    high: float
    p_value: float
    """The chance of a difference this large, either way, between models that are equally good."""
    verdict: str
    """On the one that scores worse: it is `behind` the other, `level` with it, or `undecided`."""
    first: float
    """The first model's measure."""
    second: float
    first_configuration: str
    second_configuration: str
    only_first_correct: int
    """How many images the first model gets right and the second gets wrong. With many labels, it
    counts each label of each image."""
    only_second_correct: int
    positive: str | None
    """Of two classes, the first model's positive one, which `recall` is about for both."""
    dataset: str
    split: str
    images: int
    seen: int
    """How many more images of the split are left out, because either model has seen them."""
    groups: int
    """How many independent groups the images form. Without groups, it is their number."""
    synthetic: bool


def compare(
    first: str | Path,
    second: str | Path,
    *,
    data: str | Path | Dataset | None = None,
    split: str = "test",
    positive: str | None = None,
    measure: str = "balanced_accuracy",
    tags: str | Path | pd.DataFrame | None = None,
    tag_separator: str | None = None,
    on_progress: Callable[[ExtractionProgress], None] | None = None,
) -> Comparison:
    """Test whether two trained models differ, with their answers paired by image.

    The images that have trained or validated either model are left out.

    Args:
        first: a model folder, a search folder, or `OUT@N` for row N of a search's summary.
        second: the other model, in any of the same forms.
        data: a labelled dataset, or photos in a folder for each class. By default, the dataset
            that both were trained on.
        split: `train`, `val`, `test` or `all`.
        positive: the class of `data` that is the models' positive one, if the names do not show it.
        measure: any of those that `evaluate` gives.
        tags: a table with the images' tags, for a model that reads them.
        tag_separator: what parts the tags in one of its cells, if that is not clear from them.
        on_progress: called as photos go through the networks.

    Raises:
        InputError: a model is damaged, or the dataset lacks labels, new images or a model's
            features.
    """
    split = checked_split(split)
    name = _checked_measure(measure)
    source = None if data is None else dataset_or_photos(data)
    models = [locate(model).open(source) for model in (first, second)]
    first_card, second_card = (model.card for model in models)
    check_same_target(first_card, second_card)
    source = source or _shared_training_data(first_card, second_card)

    with ExitStack() as stack:
        # Each model has photos extracted in its own way. Tags go to the one that reads them.
        datasets = []
        for card, other in ((first_card, second_card), (second_card, first_card)):
            own_tags = None if TAGS in other.inputs and TAGS not in card.inputs else tags
            opened = labelled_dataset(card, source, on_progress, own_tags, tag_separator)
            datasets.append(stack.enter_context(opened))
        _check_same_images(*datasets)

        labels = [
            labels_for(model.card, dataset, positive)
            for model, dataset in zip(models, datasets, strict=True)
        ]
        sides = list(zip(models, datasets, labels, strict=True))
        seen_by_first, seen_by_second = (seen_among(*side) for side in sides)
        dataset = datasets[0]
        is_seen = seen_by_first | seen_by_second
        images, seen = unseen_images(first_card.target, dataset, labels[0], split, is_seen)

        of_first, of_second = (answers_of(*side, images) for side in sides)
        of_second = in_order_of(first_card, of_first.labels, second_card, of_second)

    (difference, low, high), p_value = estimate_difference(MEASURES[name], of_first, of_second)
    values = [MEASURES[name].value(answers) for answers in (of_first, of_second)]
    gap_of_the_worse = (low, high) if difference >= 0 else (-high, -low)
    return Comparison(
        measure=name,
        difference=difference,
        low=low,
        high=high,
        p_value=p_value,
        verdict=verdict_of(*gap_of_the_worse, margin_for(MEASURES[name], min(values, key=abs))),
        first=values[0],
        second=values[1],
        first_configuration=first_card.configuration,
        second_configuration=second_card.configuration,
        only_first_correct=int((of_first.correct & ~of_second.correct).sum()),
        only_second_correct=int((of_second.correct & ~of_first.correct).sum()),
        positive=first_card.positive,
        dataset=dataset.name,
        split=split,
        images=len(images),
        seen=seen,
        groups=count_groups(len(images), of_first.groups),
        synthetic=dataset.synthetic,
    )


def _checked_measure(measure: str) -> str:
    name = measure.strip().casefold().replace("-", "_")
    if name not in MEASURES:
        raise InputError(f"--measure {measure}: no such measure. {suggest(name, MEASURES)}")
    return name


def _check_same_images(first: Dataset, second: Dataset) -> None:
    if differing := set(first.images) ^ set(second.images):
        raise InputError(
            f"{first.name}: only one of the models can read {min(differing)!r}. Take it away to "
            "compare them on the rest."
        )


def _shared_training_data(first: ModelCard, second: ModelCard) -> Dataset:
    """Return the dataset where both models found theirs. It may have grown since."""
    is_same_place = first.data is not None and first.data == second.data
    if first.fingerprint != second.fingerprint and not is_same_place:
        raise InputError(
            f"The models were trained on different datasets, {first.dataset} ({first.fingerprint}) "
            f"and {second.dataset} ({second.fingerprint}). Say with --data what to compare them on."
        )
    if place := still_there(first.data) or still_there(second.data):
        return open_dataset(place)
    raise InputError(f"The models' dataset, {first.dataset}, is not found. Give one with --data.")
