"""The function behind `privtune evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from privtune.dataset.measures import Confusion
from privtune.dataset.resampling import count_groups
from privtune.features import Dataset, ExtractionProgress
from privtune.inference.evaluation.intervals import Estimate, estimate_measures
from privtune.inference.evaluation.labelled import (
    answers_of,
    checked_split,
    labels_for,
    seen_among,
    unseen_images,
)
from privtune.inference.evaluation.photo_folders import dataset_or_photos, labelled_dataset
from privtune.results.models.references import locate
from privtune.results.report.tables import write_csv
from privtune.results.store.named_measures import measures_of_model
from privtune.search.api.predict import check_target


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well one trained model does on some labelled images."""

    configuration: str
    seed: int
    threshold: float
    classes: tuple[str, str]
    """The model's negative class, then its positive one, which `recall` is about."""
    dataset: str
    split: str
    images: int
    seen: int
    """How many more images of the split are left out, because the model has seen them."""
    groups: int
    """How many independent groups the images form. Without groups, it is their number."""
    synthetic: bool
    measures: dict[str, Estimate]
    """`balanced_accuracy` and every other measure, each with its 95% interval."""
    confusion: Confusion
    predictions: pd.DataFrame = field(repr=False)
    """A row for each image: `image`, the predicted `label`, the `probability` of the positive
    class, the `true_label`, and the `margin`, which is the positive logit minus the negative."""


def evaluate(
    model: str | Path,
    data: str | Path | Dataset,
    *,
    split: str = "test",
    positive: str | None = None,
    to: str | Path | None = None,
    tags: str | Path | pd.DataFrame | None = None,
    tag_separator: str | None = None,
    on_progress: Callable[[ExtractionProgress], None] | None = None,
) -> Evaluation:
    """Measure a model on a labelled dataset, which need not be the one that it was trained on.

    The images that have trained or validated the model are left out.

    Args:
        model: a model folder, a search folder, or `OUT@N` for row N of a search's summary.
        data: a labelled dataset, or photos in a folder for each of the model's classes.
        split: `train`, `val`, `test` or `all`.
        positive: the class of `data` that is the model's positive one, if the names do not show it.
        to: a CSV file for the `predictions`. It may replace earlier ones, and nothing else.
        tags: a table with the images' tags, for a model that reads them.
        tag_separator: what parts the tags in one of its cells, if that is not clear from them.
        on_progress: called as photos go through the networks.

    Raises:
        InputError: the model is damaged, or the dataset lacks labels, new images or the model's
            features.
    """
    split = checked_split(split)
    if to is not None:
        check_target(Path(to))
    reference = locate(model)
    source = dataset_or_photos(data)
    loaded = reference.open(source)
    card = loaded.card

    with labelled_dataset(card, source, on_progress, tags, tag_separator) as dataset:
        labels = labels_for(card, dataset, positive)
        is_seen = seen_among(loaded, dataset, labels)
        images, seen = unseen_images(dataset, split, is_seen)
        answers = answers_of(loaded, dataset, labels, images)

    predictions = pd.DataFrame(
        {
            "image": [dataset.images[image] for image in images],
            "label": card.target.names_of(answers.predicted),
            "probability": card.target.probabilities(answers.margins),
            "true_label": card.target.names_of(answers.labels),
            "margin": answers.margins,
        }
    )
    if to is not None:
        Path(to).parent.mkdir(parents=True, exist_ok=True)
        write_csv(predictions, Path(to))

    return Evaluation(
        configuration=card.configuration,
        seed=card.seed,
        threshold=card.threshold,
        classes=card.classes,
        dataset=dataset.name,
        split=split,
        images=len(images),
        seen=seen,
        groups=count_groups(len(images), answers.groups),
        synthetic=dataset.synthetic,
        measures=estimate_measures(
            answers, measures=measures_of_model(card.metrics, reference.search)
        ),
        confusion=answers.confusion,
        predictions=predictions,
    )
