"""The function behind `privtune explain`."""

import difflib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features import Dataset
from privtune.models.inputs.examples import VAL, Examples, Indices
from privtune.models.inputs.nodes import PRIVACY_NODES, entries
from privtune.models.training.trainer import repeatable
from privtune.search.reporting.figures.attributions import draw_attributions
from privtune.search.reporting.tables import write_csv
from privtune.search.reporting.text import SYNTHETIC_NOTE
from privtune.search.winner.attribution import Attributor
from privtune.search.winner.inputs import dataset_for
from privtune.search.winner.model import Model
from privtune.search.winner.sources.references import ModelReference, locate
from privtune.search.winner.sources.training_data import still_there

MAX_IMAGES = 1000
_OVERALL_TOLERANCE = 0.02
_ONE_IMAGE_TOLERANCE = 0.001


@dataclass(frozen=True, eq=False)
class Explanation:
    """How much each entity moves the output, which is the positive logit minus the negative one."""

    overall: pd.DataFrame
    """`entity`, the `images` that hold it, its mean `attribution` over all the images, and its
    mean `when_present`."""
    images: int
    """How many images `overall` is a mean over."""
    image: str
    """The name of the image that is explained on its own."""
    of_image: pd.DataFrame
    """`entity`, `count` and `attribution`, which sums to `output` minus `baseline_output`."""
    baseline_output: float
    """The output for that image without its objects."""
    output: float
    positive: str
    """The class that a positive attribution pushes towards."""
    synthetic: bool
    folder: Path


def explain(
    out: str | Path, *, data: str | Path | Dataset | None = None, image: str | None = None
) -> Explanation:
    """Attribute a model to the entities, and write tables and figures to OUT/explanation.

    Args:
        out: a model folder, a search folder, or `OUT@N`, which writes to OUT/explanation-N.
        data: a dataset or photos. By default, the dataset of the search.
        image: the name of the image to explain on its own. By default it is the one whose objects
            push it furthest towards the positive class.
    """
    reference = locate(out)
    model = Model(reference.open(data))
    card = model.card
    source = data or still_there(card.data)
    if source is None:
        raise InputError(f"{reference}: say with --data where its dataset {card.dataset} is.")

    with dataset_for(card, source) as dataset, repeatable(torch.device("cpu")):
        examples = model.examples(dataset)
        chosen = None if image is None else _index_of(dataset, image)
        attributor = Attributor(model, examples)

        sample = _sample_images(examples)
        attributions, margins = attributor.attribute(sample, _OVERALL_TOLERANCE)
        if chosen is None:
            changes = margins[:, 1] - margins[:, 0]
            chosen = int(sample[changes.argmax()])
        chosen_attributions, chosen_margins = attributor.attribute(
            np.array([chosen]), _ONE_IMAGE_TOLERANCE
        )

    names = np.array(attributor.entities)
    presence = _presence(examples, attributor.entities)
    explanation = Explanation(
        overall=_overall_table(names, presence[presence["image"].isin(sample)], attributions),
        images=len(sample),
        image=dataset.images[chosen],
        of_image=_image_table(names, presence[presence["image"] == chosen], chosen_attributions[0]),
        baseline_output=float(chosen_margins[0, 0]),
        output=float(chosen_margins[0, 1]),
        positive=card.classes[1],
        synthetic=card.synthetic,
        folder=_output_folder(reference),
    )
    _write(explanation)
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


def _index_of(dataset: Dataset, image: str) -> int:
    if image in dataset.images:
        return dataset.images.index(image)
    similar = difflib.get_close_matches(image, dataset.images[:100_000], n=1)
    hint = f" Did you mean {similar[0]!r}?" if similar else ""
    raise InputError(f"--image {image}: {dataset.name} has no such image.{hint}")


def _presence(examples: Examples, entities: list[str]) -> pd.DataFrame:
    """Return a row for each entity in each image: the indices `image` and `entity`, and `count`."""
    images, nodes, features = entries(examples, entities, 1)
    counts = features[:, 0].astype(int)
    return pd.DataFrame({"image": images, "entity": nodes - PRIVACY_NODES, "count": counts})


def _overall_table(
    names: NDArray[np.str_], presence: pd.DataFrame, attributions: NDArray[np.float64]
) -> pd.DataFrame:
    """Average `[images, entities]`, for the entities that at least one of the images holds."""
    image_counts = np.bincount(presence["entity"], minlength=len(names))
    occurs = image_counts > 0
    totals = attributions.sum(axis=0)[occurs]
    table = pd.DataFrame(
        {
            "entity": names[occurs],
            "images": image_counts[occurs],
            "attribution": totals / len(attributions),
            "when_present": totals / image_counts[occurs],
        }
    )
    return table.sort_values("attribution", ascending=False, ignore_index=True)


def _image_table(
    names: NDArray[np.str_], presence: pd.DataFrame, attributions: NDArray[np.float64]
) -> pd.DataFrame:
    """List one image's `[entities]`, for the entities that it holds."""
    entities = presence["entity"].to_numpy()
    table = pd.DataFrame(
        {
            "entity": names[entities],
            "count": presence["count"].to_numpy(),
            "attribution": attributions[entities],
        }
    )
    return table.sort_values("attribution", ascending=False, ignore_index=True)


def _write(explanation: Explanation) -> None:
    explanation.folder.mkdir(exist_ok=True)
    title = f"Mean over {explanation.images:,} images"
    _write_table_and_figure(explanation, "overall", explanation.overall, title)

    table = explanation.of_image.assign(
        image=explanation.image,
        baseline_output=explanation.baseline_output,
        output=explanation.output,
    )
    title = (
        f"{explanation.image}: from {explanation.baseline_output:+.2f} without its objects "
        f"to {explanation.output:+.2f}"
    )
    _write_table_and_figure(explanation, "image", table, title)


def _write_table_and_figure(
    explanation: Explanation, name: str, table: pd.DataFrame, title: str
) -> None:
    folder = explanation.folder
    write_csv(table.assign(synthetic=explanation.synthetic), folder / f"{name}.csv")
    note = SYNTHETIC_NOTE if explanation.synthetic else ""
    draw_attributions(table, title, explanation.positive, note, folder / f"{name}.png")
