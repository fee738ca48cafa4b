"""The function behind `privtune explain`."""

import difflib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features import Dataset
from privtune.models.inputs.examples import VAL, Examples, Indices
from privtune.models.inputs.nodes import PRIVACY_NODES, entries
from privtune.models.training.trainer import repeatable
from privtune.search.reporting.figures import draw_attributions
from privtune.search.reporting.tables import write_csv
from privtune.search.winner.attribution import Attributor
from privtune.search.winner.inputs import dataset_for
from privtune.search.winner.model import Model

MOST_IMAGES = 1000
_TOLERANCE, _TOLERANCE_FOR_ONE = 0.02, 0.001


@dataclass(frozen=True, eq=False)
class Explanation:
    """Attributions are in the margin: the positive logit minus the negative one."""

    overall: pd.DataFrame
    """`entity`, the `images` that hold it, its mean `attribution` over all the images, and its
    mean `when_present`."""
    images: int
    image: str
    of_image: pd.DataFrame
    """`entity`, `count` and `attribution`, which sums to `output` minus `baseline_output`."""
    baseline_output: float
    output: float
    positive: str
    synthetic: bool
    folder: Path


def explain(
    out: str | Path, *, data: str | Path | Dataset | None = None, image: str | None = None
) -> Explanation:
    """Attribute a search's model to the entities, and write tables and figures to OUT/explanation.

    Args:
        data: a dataset or photos. By default, the dataset of the search.
        image: the one to explain on its own. By default, the one that its objects push furthest.
    """
    model = Model(out)
    card, source = model.card, data or model.card.data
    if source is None or (
        not data and str(source).startswith("/") and not Path(str(source)).exists()
    ):
        raise InputError(f"{out}: say with --data where its dataset {card.dataset} is.")
    with dataset_for(card, source) as dataset, repeatable(torch.device("cpu")):
        examples = model.examples(dataset)
        named = None if image is None else _position(dataset, image)
        attributor, images = Attributor(model, examples), _sample(examples)
        attributions, margins = attributor.attribute(images, _TOLERANCE)
        one = images[np.diff(margins).argmax()] if named is None else named
        (own,), ((baseline, output),) = attributor.attribute(np.array([one]), _TOLERANCE_FOR_ONE)

    holder, node, counts = entries(examples, attributor.entities, 1)
    entity, names = node - PRIVACY_NODES, np.array(attributor.entities)
    holders = np.bincount(entity[np.isin(holder, images)], minlength=len(names))
    held, total = holders > 0, attributions.sum(axis=0)
    overall = {"entity": names[held], "images": holders[held]}
    overall |= {
        "attribution": total[held] / len(images),
        "when_present": total[held] / holders[held],
    }
    here = entity[holder == one]
    of_image = {"entity": names[here], "count": counts[holder == one, 0].astype(int)}
    of_image["attribution"] = own[here]
    ranked = [
        pd.DataFrame(table).sort_values("attribution", ascending=False, ignore_index=True)
        for table in (overall, of_image)
    ]
    result = Explanation(
        ranked[0],
        len(images),
        dataset.images[one],
        ranked[1],
        float(baseline),
        float(output),
        card.classes[1],
        card.synthetic,
        Path("" if s3_address(out) else out, "explanation"),
    )
    _write(result)
    return result


def _sample(examples: Examples) -> Indices:
    """Return validation images, or any where there is no such split."""
    images = examples.within(VAL) if VAL in examples.splits else np.arange(len(examples.splits))
    return np.sort(np.random.default_rng(0).permutation(images)[:MOST_IMAGES])


def _position(dataset: Dataset, image: str) -> int:
    if image in dataset.images:
        return dataset.images.index(image)
    close = difflib.get_close_matches(image, dataset.images[:100_000], n=1)
    hint = f" Did you mean {close[0]!r}?" if close else ""
    raise InputError(f"--image {image}: {dataset.name} has no such image.{hint}")


def _write(result: Explanation) -> None:
    result.folder.mkdir(exist_ok=True)
    ends = {"baseline_output": result.baseline_output, "output": result.output}
    change = f"from {result.baseline_output:+.2f} without its objects to {result.output:+.2f}"
    for name, table, title in (
        ("overall", result.overall, f"Mean over {result.images:,} images"),
        ("image", result.of_image.assign(image=result.image, **ends), f"{result.image}: {change}"),
    ):
        write_csv(table.assign(synthetic=result.synthetic), result.folder / f"{name}.csv")
        note = "Synthetic data" * result.synthetic
        draw_attributions(table, title, result.positive, note, result.folder / f"{name}.png")
