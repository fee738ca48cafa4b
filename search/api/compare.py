"""The function behind `privtune compare`."""

from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from privtune.core.errors import InputError, suggest
from privtune.dataset.dataset import TAGS
from privtune.dataset.measures import MEASURES, Measure, recall_at_precision
from privtune.dataset.paired import margin_for, verdict_of
from privtune.dataset.resampling import count_groups
from privtune.features import Dataset, ExtractionProgress, open_dataset
from privtune.inference.card import ModelCard
from privtune.inference.evaluation.intervals import estimate_difference
from privtune.inference.evaluation.labelled import check_same_target, checked_split, in_order_of
from privtune.inference.evaluation.photo_folders import dataset_or_photos, labelled_dataset
from privtune.inference.evaluation.predictors import ModelPredictor, Predictor, shared_images
from privtune.inference.evaluation.table_predictor import (
    TablePredictor,
    dataset_for_tables,
    open_table,
    positive_of_dataset,
)
from privtune.results.models.references import locate
from privtune.results.models.training_data import still_there
from privtune.results.store.named_measures import measures_of_model


@dataclass(frozen=True)
class Comparison:
    """How two trained models, or tables of predictions, differ on the same images."""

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
    first_unsure: int
    """For how many images the first says `unsure`. Both are measured on all images, so those are
    decided by its threshold or, in a table, as the most probable class."""
    second_unsure: int
    positive: str | None
    """Of two classes, the first model's positive one, which `recall` is about for both."""
    dataset: str
    split: str
    images: int
    seen: int
    """How many more images of the split are left out, because either model has seen them."""
    missing: tuple[str, ...]
    """The images of the split that are left out, because a table has no prediction for them."""
    unmatched: tuple[str, ...]
    """The images that a table has, and the dataset lacks."""
    groups: int
    """How many independent groups the images form. Without groups, it is their number."""
    synthetic: bool


def compare(
    first: str | Path | pd.DataFrame,
    second: str | Path | pd.DataFrame,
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

    The images that have trained or validated either model are left out, and so are those that a
    table of predictions lacks.

    Args:
        first: a model folder, a search folder, or `OUT@N` for row N of a search's summary. A file
            or a data frame is a table of predictions, as for `evaluate`.
        second: the other model, in any of the same forms.
        data: a labelled dataset, or photos in a folder for each class. By default, the dataset
            that the models were trained on.
        split: `train`, `val`, `test` or `all`.
        positive: the class of `data` that is the models' positive one, if the names do not show it.
            It can also be a table's word for the positive class, such as `1`.
        measure: any of those that `evaluate` gives.
        tags: a table with the images' tags, for a model that reads them.
        tag_separator: what parts the tags in one of its cells, if that is not clear from them.
        on_progress: called as photos go through the networks.

    Raises:
        InputError: a model is damaged, or the dataset lacks labels, new images or a model's
            features.
    """
    split = checked_split(split)
    source = None if data is None else dataset_or_photos(data)
    given = {"first": first, "second": second}
    tables = {side: found for side, named in given.items() if (found := open_table(named, side))}
    references = {
        side: locate(named)
        for side, named in given.items()
        if side not in tables and not isinstance(named, pd.DataFrame)
    }
    models = {side: reference.open(source) for side, reference in references.items()}
    cards = [model.card for model in models.values()]

    known = dict(MEASURES)
    if cards:
        check_same_target(cards[0], cards[-1])
    # If both searches have a measure of one name, that of the first counts.
    for side in reversed(models):
        known |= measures_of_model(models[side].card.metrics, references[side].search)
    chosen = _checked_measure(measure, known)
    for table in tables.values():
        if not (chosen.count_function or table.probability_columns):
            raise InputError(
                f"{table.table.source}: has only labels, and --measure {chosen.name} needs "
                "probabilities. Choose a measure of decisions, such as f1."
            )

    with ExitStack() as stack:
        # Each model has photos extracted in its own way. Tags go to the one that reads them.
        datasets = {}
        for side, card, other in zip(models, cards, reversed(cards), strict=True):
            source = source or _shared_training_data(card, other)
            own_tags = None if TAGS in other.inputs and TAGS not in card.inputs else tags
            opened = labelled_dataset(card, source, on_progress, own_tags, tag_separator)
            datasets[side] = stack.enter_context(opened)
        dataset = next(iter(datasets.values())) if datasets else dataset_for_tables(source)
        for of_model in datasets.values():
            _check_same_images(dataset, of_model)

        # The models come first, since a table answers for the classes of its rival.
        positive_class = positive_of_dataset(positive, dataset, list(tables.values()))
        predictors: dict[str, Predictor] = {
            side: ModelPredictor(model, datasets[side], positive_class)
            for side, model in models.items()
        }
        for side, table in tables.items():
            rival = next(iter(predictors.values()), None)
            predictors[side] = TablePredictor(table, dataset, positive, rival)

        one, another = predictors["first"], predictors["second"]
        images, seen, missing, unmatched = shared_images([one, another], dataset, split)
        of_first = one.answers(images)
        as_given = another.answers(images)
        of_second = in_order_of(one.target, of_first.labels, another.target, as_given)

    (difference, low, high), p_value = estimate_difference(chosen, of_first, of_second)
    values = [chosen.value(answers) for answers in (of_first, of_second)]
    gap_of_the_worse = (low, high) if difference >= 0 else (-high, -low)
    return Comparison(
        measure=chosen.name,
        difference=difference,
        low=low,
        high=high,
        p_value=p_value,
        verdict=verdict_of(*gap_of_the_worse, margin_for(chosen, min(values, key=abs))),
        first=values[0],
        second=values[1],
        first_configuration=one.configuration,
        second_configuration=another.configuration,
        only_first_correct=int((of_first.correct & ~of_second.correct).sum()),
        only_second_correct=int((of_second.correct & ~of_first.correct).sum()),
        first_unsure=int(one.unsure_among(images, of_first).sum()),
        second_unsure=int(another.unsure_among(images, as_given).sum()),
        positive=None if one.target.shape else one.target.classes[1],
        dataset=dataset.name,
        split=split,
        images=len(images),
        seen=seen,
        missing=missing,
        unmatched=unmatched,
        groups=count_groups(len(images), of_first.groups),
        synthetic=dataset.synthetic,
    )


def _checked_measure(measure: str, known: Mapping[str, Measure]) -> Measure:
    name = measure.strip().casefold().replace("-", "_")
    found = known.get(name) or recall_at_precision(name)
    if found is None:
        raise InputError(f"--measure {measure}: no such measure. {suggest(name, known)}")
    return found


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
