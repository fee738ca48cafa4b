"""The function behind `privtune evaluate`."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from privtune.dataset.measures import MEASURES, Answers, Counts
from privtune.dataset.resampling import count_groups
from privtune.dataset.target import Target, Threshold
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
from privtune.search.api.predict import check_target

_MEASURES_BY_CLASS = ("average_precision", "auc", "precision", "recall", "f1")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well one trained model does on some labelled images."""

    configuration: str
    seed: int
    threshold: Threshold | None
    """A probability, or one for each label. Many classes have none."""
    classes: tuple[str, ...]
    """The model's classes or labels. Of two, `recall` is about the second, the positive one."""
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
    confusion: Counts
    by_class: pd.DataFrame = field(repr=False)
    """A row for each class or label against the rest: its `name`, how many `images` have it, and
    its `average_precision`, `auc`, `precision`, `recall` and `f1`. One without an image has no
    measures, and is left out of the means. Of two classes, only the positive one has a row."""
    predictions: pd.DataFrame = field(repr=False)
    """A row for each image: the columns of `predict`, the `true_label`, and a `margin` for each
    probability, which is the log of its odds."""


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
        images, seen = unseen_images(card.target, dataset, labels, split, is_seen)
        answers = answers_of(loaded, dataset, labels, images)

    target = card.target
    margin_columns = [
        name.replace("probability", "margin", 1) for name in target.probability_columns
    ]
    predictions = pd.concat(
        [
            loaded.predictions([dataset.images[image] for image in images], answers.margins),
            pd.DataFrame({"true_label": target.names_of(answers.labels)}),
            pd.DataFrame(answers.margins, columns=margin_columns),
        ],
        axis=1,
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
        measures=estimate_measures(answers),
        confusion=answers.confusion,
        by_class=_by_class(target, answers),
        predictions=predictions,
    )


def _by_class(target: Target, answers: Answers) -> pd.DataFrame:
    rows = []
    for column, name in enumerate(target.columns):
        of_column = answers.of_column(column)
        images = int(of_column.labels.sum())
        values = {one: MEASURES[one].value(of_column) for one in _MEASURES_BY_CLASS if images}
        rows.append({"name": name, "images": images, **values})
    return pd.DataFrame(rows)
