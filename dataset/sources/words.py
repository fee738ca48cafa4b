"""A source with a set of words for each image, such as the tags that people gave it."""

from dataclasses import KW_ONLY, dataclass

import numpy as np
from numpy.typing import NDArray

from privtune.dataset.dataset import Dataset, Floats
from privtune.dataset.sources.base import Source


@dataclass(frozen=True)
class WordSource(Source):
    """It lies in `Dataset.words`. A model has a column for each word of its training split."""

    holds_text = True

    _: KW_ONLY
    min_images: int = 2
    """A word on fewer training images only helps a model to memorise those, and gets no column."""

    def is_in(self, dataset: Dataset) -> bool:
        return self.name in dataset.words

    def fit(self, counts: NDArray[np.int64], images: int) -> Floats:
        """Return each word's weight, which by default is its inverse document frequency.

        Args:
            counts: on how many of the training split's `images` each word is.
        """
        inverse_frequency = 1 + np.log((1 + images) / (1 + counts))
        return inverse_frequency.astype(np.float32)
