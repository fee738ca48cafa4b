"""The function behind `privtune explain`."""

import difflib
import logging
import textwrap
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from privtune.core.errors import InputError, suggest
from privtune.core.glyphs import missing_glyphs_in_one_warning
from privtune.core.storage import s3_address
from privtune.dataset.assignments import VAL
from privtune.dataset.dataset import ENTITIES, SCENES
from privtune.dataset.sources import SOURCES
from privtune.dataset.spelling import class_key
from privtune.dataset.target import Target
from privtune.features import Dataset
from privtune.inference.explaining import tables
from privtune.inference.explaining.attribution import Attributor
from privtune.inference.inputs import dataset_for
from privtune.inference.matching import matching_examples
from privtune.inference.model import FittedModel
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.training.numerics import repeatable
from privtune.results.models.references import ModelReference, locate
from privtune.results.models.training_data import still_there
from privtune.results.report.figures.attributions import draw_attributions
from privtune.results.report.tables import write_csv
from privtune.results.report.text import SYNTHETIC_NOTE

MAX_IMAGES = 1000
_OVERALL_TOLERANCE = 0.02
_ONE_IMAGE_TOLERANCE = 0.001
_TITLE_WIDTH = 60

_log = logging.getLogger("privtune")


@dataclass(frozen=True, eq=False)
class Explanation:
    """How much each input moves the output, which is the log of the odds of `positive`.

    In the tables, `entity` is the name of an entity, a tag, a concept or a scene, and `source` says
    which. An embedding has one row.
    """

    overall: pd.DataFrame
    """`entity`, the `images` that hold it, its mean `attribution` over all the images, its mean
    `when_present`, and `source`. An image holds a concept or a scene if its score is above neutral,
    and the other images count as 0."""
    images: int
    """How many images `overall` is a mean over."""
    image: str
    """The name of the image that is explained on its own."""
    of_image: pd.DataFrame
    """`entity`, `count`, `attribution`, which sums to `output` minus `baseline_output`, and
    `source`. Only entities and tags have a count."""
    baseline_output: float
    """The output for that image's `baseline`."""
    output: float
    positive: str
    """The class or label that a positive attribution pushes towards."""
    synthetic: bool
    folder: Path
    sources: pd.DataFrame
    """For each `source`, its total in an image: the mean `attribution`, the mean `magnitude`, that
    magnitude's `share` of all, and the total `of_image`."""
    baseline: str
    """What the attributions start from, such as `without its objects and tags`."""
    method: str
    """`integrated gradients`, `sampled Shapley values`, or both."""


def explain(
    out: str | Path,
    *,
    data: str | Path | Dataset | None = None,
    image: str | None = None,
    towards: str | None = None,
    tags: str | Path | pd.DataFrame | None = None,
    tag_separator: str | None = None,
) -> Explanation:
    """Attribute a model to what it reads, and write tables and figures to OUT/explanation.

    Args:
        out: a model folder, a search folder, or `OUT@N`, which writes to OUT/explanation-N.
        data: a dataset or photos. By default, the dataset of the search.
        image: the name of the image to explain on its own. By default it is the one that is pushed
            furthest.
        towards: the class or label to explain, of a model that has many. By default it is the most
            probable one of `image`, or else the one whose probability varies most among the images.
        tags: a table with the images' tags, for a model that reads them.
        tag_separator: what parts the tags in one of its cells, if that is not clear from them.
    """
    reference = locate(out)
    model = reference.open(data)
    card = model.card
    column = None if towards is None else _column_of(card.target, towards)
    source = data or still_there(card.data)
    if source is None:
        raise InputError(f"{reference}: say with --data where its dataset {card.dataset} is.")

    with (
        dataset_for(card, source, tags=tags, tag_separator=tag_separator) as dataset,
        repeatable(torch.device("cpu")),
    ):
        examples = matching_examples(card, dataset)
        index = None if image is None else _index_of(dataset, image)
        sample = _sample_images(examples)
        if column is None:
            column = _default_column(model, examples, sample, index)
        attributor = Attributor(model, examples, trial=sample, column=column)

        of_sample = attributor.attribute(sample, _OVERALL_TOLERANCE)
        if index is None:
            index = int(sample[np.argmax(of_sample.margins - of_sample.baseline_margins)])
        chosen = np.array([index])
        of_chosen = attributor.attribute(chosen, _ONE_IMAGE_TOLERANCE)

    sample_entries = tables.entries_with_counts(attributor, examples, sample, of_sample)
    chosen_entries = tables.entries_with_counts(attributor, examples, chosen, of_chosen)
    explanation = Explanation(
        overall=tables.overall_table(sample_entries, len(sample)),
        images=len(sample),
        image=dataset.images[index],
        of_image=tables.image_table(chosen_entries),
        baseline_output=float(of_chosen.baseline_margins[0]),
        output=float(of_chosen.margins[0]),
        positive=card.target.columns[column],
        synthetic=card.synthetic,
        folder=_output_folder(reference),
        sources=tables.sources_table(attributor, of_sample, of_chosen),
        baseline=_baseline_in_words(attributor),
        method=" and ".join(sorted(of_sample.methods | of_chosen.methods)),
    )
    _write(explanation, names_class=card.positive is None)
    return explanation


def _output_folder(reference: ModelReference) -> Path:
    name = "explanation" if reference.row is None else f"explanation-{reference.row}"
    # The explanation of a model on S3 is written to the current folder.
    return Path(name) if s3_address(reference.location) else Path(reference.location, name)


def _sample_images(examples: Examples) -> Indices:
    """Return up to `MAX_IMAGES` validation images, or any images if there is no such split."""
    images = examples.within(VAL) if VAL in examples.splits else np.arange(len(examples.splits))
    shuffled = np.random.default_rng(0).permutation(images)
    return np.sort(shuffled[:MAX_IMAGES])


def _column_of(target: Target, name: str) -> int:
    keys = [class_key(column) for column in target.columns]
    if class_key(name) not in keys:
        raise InputError(
            f"--towards {name}: the model has no output for that. {suggest(name, target.columns)}"
        )
    return keys.index(class_key(name))


def _default_column(
    model: FittedModel, examples: Examples, sample: Indices, image: int | None
) -> int:
    target = model.card.target
    if len(target.columns) == 1:
        return 0
    margins = model.margins_of(examples)
    if image is None:
        column = int(target.probabilities(margins[sample]).std(axis=0).argmax())
        reason = "whose probability varies most among the images"
    else:
        column = int(margins[image].argmax())
        reason = "that is most probable for this image"
    _log.info(
        "Explaining %r, the %s %s. --towards names another.",
        *(target.columns[column], target.noun, reason),
    )
    return column


def _index_of(dataset: Dataset, image: str) -> int:
    if image in dataset.images:
        return dataset.images.index(image)
    similar = difflib.get_close_matches(image, dataset.images[:100_000], n=1)
    hint = f" Did you mean {similar[0]!r}?" if similar else ""
    raise InputError(f"--image {image}: {dataset.name} has no such image.{hint}")


def _baseline_in_words(attributor: Attributor) -> str:
    sources = set(attributor.parts["source"])
    if attributor.scene_stays:
        sources.remove(SCENES)
    read = [source for source in SOURCES.values() if source.name in sources]
    removed = [source.explained_as or source.name for source in read if source.holds_text]
    neutral = [source.explained_as or source.name for source in read if not source.holds_text]

    phrases = []
    if removed:
        phrases.append(f"without its {' and '.join(removed)}")
    if neutral:
        phrases.append(f"with neutral {', '.join(neutral)}")
    return " and ".join(phrases)


def _write(explanation: Explanation, names_class: bool) -> None:
    """Write the tables and figures. If `names_class`, the tables say what they explain."""
    explanation.folder.mkdir(exist_ok=True)
    of_image = explanation.of_image.assign(
        image=explanation.image,
        baseline_output=explanation.baseline_output,
        output=explanation.output,
    )
    towards = {"towards": explanation.positive} if names_class else {}
    named = {"sources": explanation.sources, "overall": explanation.overall, "image": of_image}
    for name, table in named.items():
        _write_table(explanation, name, table.assign(**towards))

    image_title = (
        f"{explanation.image}: from {explanation.baseline_output:+.2f} {explanation.baseline} "
        f"to {explanation.output:+.2f}"
    )
    with missing_glyphs_in_one_warning("The CSV tables have them all."):
        _draw(
            explanation, "overall", explanation.overall, f"Mean over {explanation.images:,} images"
        )
        _draw(explanation, "image", of_image, textwrap.fill(image_title, _TITLE_WIDTH))


def _write_table(explanation: Explanation, name: str, table: pd.DataFrame) -> None:
    table = table.assign(synthetic=explanation.synthetic)
    if "entity" in table:
        # The columns of the first release keep their places.
        table["source"] = table.pop("source")
    write_csv(table, explanation.folder / f"{name}.csv")


def _draw(explanation: Explanation, name: str, table: pd.DataFrame, title: str) -> None:
    if len(explanation.sources) > 1 and set(table["source"]) != {ENTITIES}:
        # The source comes first, because the figure cuts a long label short.
        labels = [f"{row.source}: {row.entity}" for row in table.itertuples()]
        table = table.assign(entity=pd.array(labels, "string"))
    note = SYNTHETIC_NOTE if explanation.synthetic else ""
    draw_attributions(table, title, explanation.positive, note, explanation.folder / f"{name}.png")
