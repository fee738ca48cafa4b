"""A source with a row of numbers for each image, such as scores or an embedding."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace

import numpy as np

from privtune.dataset.dataset import Dataset, Floats
from privtune.dataset.sources.base import SOURCE_VARIANCE, MismatchError, Source, Trained

_NAMES_SHOWN = 5


@dataclass(frozen=True)
class VectorSource(Source):
    """It lies in `Dataset.vectors`. Columns that have names are matched by name."""

    holds_text = False

    _: KW_ONLY
    explains_columns: bool = True
    """Whether each column gets an attribution. Those of an embedding mean nothing on their own."""

    def is_in(self, dataset: Dataset) -> bool:
        return self.name in dataset.vectors

    def fit(self, training: Floats) -> tuple[Floats, Floats]:
        """Return each column's shift and scale, which a model stores.

        By default the columns are z-scored and then scaled to `SOURCE_VARIANCE` in all. The z-score
        lifts the small spread of concept scores. The second step keeps an embedding of a thousand
        columns from drowning twenty concepts beside it.

        Args:
            training: `[images, width]`, a copy of the training split's rows.
        """
        shift = training.mean(0, np.float64).astype(np.float32)
        training -= shift
        deviation = np.sqrt(np.einsum("ij,ij->j", training, training, dtype=float) / len(training))

        varies = deviation > 0
        scale = np.where(varies, deviation * np.sqrt(varies.sum() / SOURCE_VARIANCE), 1)
        return shift, scale.astype(np.float32)

    def encode(self, values: Floats, shift: Floats, scale: Floats) -> Floats:
        """Return `[images, width]` for `values` of that shape, without changing those.

        An explanation starts from a row of zeros, so that should stand for a neutral image.
        """
        rows = values - shift
        rows /= scale
        return rows

    def matched(self, dataset: Dataset, trained: Trained) -> Dataset:
        if not trained.names:
            check_width(self.name, dataset, trained.width)
            return dataset

        column_of = {name: at for at, name in enumerate(self.column_names(dataset, trained))}
        if missing := [name for name in trained.names if name not in column_of]:
            names = ", ".join(map(repr, missing[:_NAMES_SHOWN]))
            others = f" or {len(missing) - _NAMES_SHOWN:,} more" if missing[_NAMES_SHOWN:] else ""
            raise MismatchError(
                f"it has no {self.singular} {names}{others}. The model's list is `{self.name}` in "
                "its model.json"
            )
        ordered = dataset.vectors[self.name].select([column_of[name] for name in trained.names])
        return replace(dataset, vectors={**dataset.vectors, self.name: ordered})

    def column_names(self, dataset: Dataset, trained: Trained) -> Sequence[str]:
        """Return the names of a dataset's columns, as a trained model spells them."""
        return dataset.vectors[self.name].names

    def parts(self, names: Sequence[str]) -> Sequence[str]:
        return names if self.explains_columns else [self.explained_as or self.name]


def check_width(name: str, dataset: Dataset, width: int | None) -> None:
    if dataset.vectors[name].width != width:
        raise MismatchError(f"its {name} have {dataset.vectors[name].width} values, not {width}")
