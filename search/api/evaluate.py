"""The function behind `privtune evaluate`."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

from privtune.core.errors import InputError
from privtune.dataset.measures import MEASURES, Answers, Counts, Measure
from privtune.dataset.resampling import count_groups
from privtune.dataset.target import Target, Threshold
from privtune.features import Dataset, ExtractionProgress
from privtune.inference.evaluation.intervals import (
    Answered,
    Estimate,
    estimate_answered,
    estimate_measures,
)
from privtune.inference.evaluation.labelled import checked_split
from privtune.inference.evaluation.photo_folders import dataset_or_photos, labelled_dataset
from privtune.inference.evaluation.predictors import ModelPredictor, Predictor, shared_images
from privtune.inference.evaluation.table_predictor import (
    TablePredictor,
    dataset_for_tables,
    open_table,
    positive_of_dataset,
)
from privtune.inference.model import prediction_frame
from privtune.inference.unsure import answer_names
from privtune.results.models.references import locate
from privtune.results.report.tables import write_csv
from privtune.results.store.named_measures import measures_of_model
from privtune.search.api.predict import check_target

_MEASURES_BY_CLASS = ("average_precision", "auc", "precision", "recall", "f1")


@dataclass(frozen=True, eq=False)
class Evaluation:
    """How well one trained model, or a table of predictions, does on some labelled images."""

    configuration: str
    """Of a table, it says what the table holds and how that is decided."""
    seed: int | None
    threshold: Threshold | None
    """A probability, or one for each label. Many classes have none, nor has a table of labels."""
    classes: tuple[str, ...]
    """The model's classes or labels. Of two, `recall` is about the second, the positive one."""
    dataset: str
    split: str
    images: int
    seen: int
    """How many more images of the split are left out, because the model has seen them."""
    missing: tuple[str, ...]
    """The images of the split that are left out, because a table has no prediction for them."""
    unmatched: tuple[str, ...]
    """The images that a table has, and the dataset lacks."""
    groups: int
    """How many independent groups the images form. Without groups, it is their number."""
    synthetic: bool
    answered: Answered | None
    """Of a model or a table that may say `unsure`, the `share` of the images that it answers and
    its `accuracy` on them. The measures below count every image: an unsure one is decided by the
    model's threshold or, in a table, as the most probable class."""
    measures: dict[str, Estimate]
    """`balanced_accuracy` and every other measure, each with its 95% interval. A table without
    probabilities has only the measures of decisions, here and in `by_class`."""
    confusion: Counts
    by_class: pd.DataFrame = field(repr=False)
    """A row for each class or label against the rest: its `name`, how many `images` have it, and
    its `average_precision`, `auc`, `precision`, `recall` and `f1`. One without an image has no
    measures, and is left out of the means. Of two classes, only the positive one has a row."""
    predictions: pd.DataFrame = field(repr=False)
    """A row for each image: the columns of `predict`, the `true_label`, and a `margin` for each
    probability, which is the log of its odds."""


def evaluate(
    model: str | Path | pd.DataFrame,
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
        model: a model folder, a search folder, or `OUT@N` for row N of a search's summary. A file
            or a data frame is a table of predictions, with an `image` column and a `label`, a
            `probability` or both. The images that it lacks are left out.
        data: a labelled dataset, or photos in a folder for each of the model's classes.
        split: `train`, `val`, `test` or `all`.
        positive: the class of `data` that is the model's positive one, if the names do not show it.
            It can also be a table's word for the positive class, such as `1`.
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
    if table := open_table(model, "model"):
        file = table.table.source
        if to is not None and isinstance(file, Path) and Path(to).resolve() == file.resolve():
            raise InputError(f"--to {to}: is the table that is measured. Name another file.")
        dataset = dataset_for_tables(dataset_or_photos(data))
        positive_of_dataset(positive, dataset, [table])  # This refuses a name that neither has.
        return _evaluation(
            TablePredictor(table, dataset, positive), dataset, split, dict(MEASURES), to
        )

    assert not isinstance(model, pd.DataFrame)
    reference = locate(model)
    source = dataset_or_photos(data)
    loaded = reference.open(source)
    measures = measures_of_model(loaded.card.metrics, reference.search)
    with labelled_dataset(loaded.card, source, on_progress, tags, tag_separator) as dataset:
        return _evaluation(ModelPredictor(loaded, dataset, positive), dataset, split, measures, to)


def _evaluation(
    predictor: Predictor,
    dataset: Dataset,
    split: str,
    measures: Mapping[str, Measure],
    to: str | Path | None,
) -> Evaluation:
    images, seen, missing, unmatched = shared_images([predictor], dataset, split)
    answers = predictor.answers(images)
    is_unsure = predictor.unsure_among(images, answers)
    target = predictor.target

    margin_columns = [
        name.replace("probability", "margin", 1) for name in target.probability_columns
    ]
    names = [dataset.images[image] for image in images]
    labels = answer_names(target, answers.predicted, is_unsure)
    predictions = pd.concat(
        [
            prediction_frame(target, names, labels, answers.margins),
            pd.DataFrame({"true_label": target.names_of(answers.labels)}),
            pd.DataFrame(answers.margins, columns=margin_columns),
        ],
        axis=1,
    )
    if not predictor.has_scores:
        predictions = predictions[["image", "label", "true_label"]]
        measures = {name: one for name, one in measures.items() if one.count_function}
    if to is not None:
        Path(to).parent.mkdir(parents=True, exist_ok=True)
        write_csv(predictions, Path(to))

    return Evaluation(
        configuration=predictor.configuration,
        seed=predictor.seed,
        threshold=predictor.threshold,
        classes=target.classes,
        dataset=dataset.name,
        split=split,
        images=len(images),
        seen=seen,
        missing=missing,
        unmatched=unmatched,
        groups=count_groups(len(images), answers.groups),
        synthetic=dataset.synthetic,
        answered=estimate_answered(answers, is_unsure) if predictor.may_be_unsure else None,
        measures=estimate_measures(answers, measures=measures),
        confusion=answers.confusion,
        by_class=_by_class(target, answers, [one for one in _MEASURES_BY_CLASS if one in measures]),
        predictions=predictions,
    )


def _by_class(target: Target, answers: Answers, measures: list[str]) -> pd.DataFrame:
    rows = []
    for column, name in enumerate(target.columns):
        of_column = answers.of_column(column)
        images = int(of_column.labels.sum())
        values = {one: MEASURES[one].value(of_column) for one in measures if images}
        rows.append({"name": name, "images": images, **values})
    return pd.DataFrame(rows)
