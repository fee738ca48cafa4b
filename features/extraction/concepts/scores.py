"""A concept's score is the cosine similarity between a photo's embedding and its phrase's.

The cache holds the two embeddings and never a score. So a new phrase costs one pass through the
text side of the model, and no photo is computed again.
"""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from privtune.core.words import counted
from privtune.dataset.dataset import Floats
from privtune.features.extraction.cache import FeatureCache
from privtune.features.extraction.stages import OutputSchema
from privtune.features.extraction.weights import Weights, with_tokenizer

log = logging.getLogger("privtune")


@dataclass(frozen=True)
class Concepts:
    """Phrases with their embeddings."""

    phrases: Sequence[str]
    directions: NDArray[np.float64]
    """`[phrases, width]`: each phrase's embedding, with a length of 1."""

    @classmethod
    def embed(cls, phrases: Sequence[str], weights: Weights) -> Self:
        """Embed a stored model's phrases with an image-text model, on this machine's CPU."""
        embeddings = _embed(phrases, with_tokenizer(weights), must_be_readable=False)
        return cls(phrases, _unit_rows(embeddings))

    @classmethod
    def cached(
        cls, phrases: Sequence[str], weights: Weights, cache: FeatureCache, must_be_readable: bool
    ) -> Self:
        """Embed only those phrases that `cache` lacks. `embed_phrases` has the last argument."""
        text_side = with_tokenizer(weights)
        key = f"phrases {text_side.digest}"
        digests = {phrase: hashlib.sha256(phrase.encode()).hexdigest() for phrase in phrases}

        new = [phrase for phrase in phrases if not cache.has_features(key, digests[phrase])]
        if new:
            log.info("Embedding %s with %s", counted(len(new), "concept"), weights.name)
            embeddings = _embed(new, text_side, must_be_readable)
            cache.store_schema(key, OutputSchema(embeddings.shape[1]))
            for phrase, embedding in zip(new, embeddings, strict=True):
                cache.store_features(digests[phrase], {key: embedding})
        return cls(phrases, _unit_rows(np.concatenate(cache.features(key, digests.values()))))

    def scores(self, embeddings: Floats) -> Floats:
        """Return `[photos, phrases]` for the photos' `[photos, width]`."""
        # In float32, the rounding of a score would depend on the number of photos and phrases.
        return (_unit_rows(embeddings) @ self.directions.T).astype(np.float32)


def _embed(phrases: Sequence[str], text_side: Weights, must_be_readable: bool) -> Floats:
    # This loads torch, which an extraction with nothing to compute does without.
    from privtune.features.extraction.networks.embedders import embed_phrases

    return embed_phrases(phrases, text_side, must_be_readable)


def _unit_rows(rows: Floats) -> NDArray[np.float64]:
    exact = rows.astype(np.float64)
    lengths = np.linalg.norm(exact, axis=1, keepdims=True)
    return np.asarray(exact / np.maximum(lengths, np.finfo(np.float64).tiny))
