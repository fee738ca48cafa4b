"""The tables of an explanation."""

import numpy as np
import pandas as pd

from privtune.dataset.dataset import ENTITIES, SCENES
from privtune.inference.explaining.attribution import Attributions, Attributor
from privtune.models.inputs.examples import Examples, Indices
from privtune.models.inputs.nodes import PRIVACY_NODES, entries


def entries_with_counts(
    attributor: Attributor, examples: Examples, images: Indices, attributions: Attributions
) -> pd.DataFrame:
    """Return `attributions.entries` with each part's `source` and `name`, and its `count`.

    An entity that an image holds gets a row even if the model sees no difference.
    """
    parts = attributor.parts
    entities = parts[parts["source"] == ENTITIES]
    image, node, values = entries(examples, entities["name"].tolist(), 1)
    position = pd.Index(images).get_indexer(pd.Index(image))
    is_explained = position >= 0
    counts = pd.DataFrame(
        {
            "image": position[is_explained],
            "part": entities.index[node[is_explained] - PRIVACY_NODES],
            "count": pd.array(values[is_explained, 0].astype(int), "Int64"),
        }
    )

    table = attributions.entries.merge(counts, "outer").join(parts, "part")
    table["attribution"] = table["attribution"].fillna(0.0)
    table["holds"] = table["holds"].astype("boolean").fillna(True)
    table.loc[table["source"].isin(examples.words), "count"] = 1
    return table


def overall_table(table: pd.DataFrame, image_count: int) -> pd.DataFrame:
    """Average the attributions of each part that at least one of the images holds."""
    by_part = table[table["holds"]].groupby("part")
    totals = by_part["attribution"].sum()
    overall = pd.DataFrame(
        {
            "entity": by_part["name"].first(),
            "images": by_part.size(),
            "attribution": totals / image_count,
            "when_present": totals / by_part.size(),
            "source": by_part["source"].first(),
        }
    )
    return overall.sort_values("attribution", ascending=False, ignore_index=True)


def image_table(table: pd.DataFrame) -> pd.DataFrame:
    """List the attributions of one image."""
    of_image = table[["name", "count", "attribution", "source"]].rename(columns={"name": "entity"})
    return of_image.sort_values("attribution", ascending=False, ignore_index=True)


def sources_table(
    attributor: Attributor, of_sample: Attributions, of_image: Attributions
) -> pd.DataFrame:
    """Say how much each source adds to the margins of a sample, and to that of one image."""
    totals = _totals_by_source(attributor, of_sample)
    magnitudes = totals.abs().mean()
    sources = pd.DataFrame(
        {
            "attribution": totals.mean(),
            "magnitude": magnitudes,
            "share": magnitudes / (magnitudes.sum() or 1),
            "of_image": _totals_by_source(attributor, of_image).iloc[0],
        }
    )
    return sources.sort_values("magnitude", ascending=False).reset_index(names="source")


def _totals_by_source(attributor: Attributor, attributions: Attributions) -> pd.DataFrame:
    """Return a row for each image, and a column for each source."""
    source_of_part, sources = pd.factorize(attributor.parts["source"])
    listed = attributions.entries
    totals = np.zeros((len(attributions.margins), len(sources)))
    np.add.at(totals, (listed["image"], source_of_part[listed["part"]]), listed["attribution"])

    table = pd.DataFrame(totals, columns=sources)
    if attributor.scene_stays:
        table[SCENES] = attributions.baseline_margins - attributions.empty_margins
    return table
