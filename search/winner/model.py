"""A stored model, ready to be applied."""

import tempfile
from pathlib import Path
from typing import Any

import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError

from privtune.core.errors import InputError
from privtune.core.files import write_bytes
from privtune.features import Dataset
from privtune.features.extraction.networks.backbones import Backbone
from privtune.models.catalog import family_of
from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.models.randomness import seeded
from privtune.search.winner.card import CODE_FOLDER, PREPROCESSING_FILE, WEIGHTS_FILE
from privtune.search.winner.matching import matching_examples
from privtune.search.winner.sources.references import locate
from privtune.search.winner.stored import StoredModel


class Model:
    """A trained network with its preprocessing and its threshold.

    Args:
        source: a model folder, a search folder, `OUT@N`, or a model that has been read.
        data: what may be the training data. Only `OUT@N` needs it, and only if it has moved.
    """

    def __init__(
        self, source: str | Path | StoredModel, data: str | Path | Dataset | None = None
    ) -> None:
        stored = source if isinstance(source, StoredModel) else locate(source).open(data)
        self.card = stored.card
        self.stored = stored
        try:
            self.config = _restore_config(stored)
            self.encoder: Any = self._restore_encoder(stored)
            with seeded(self.card.seed):
                self.module = self.config.build(self.encoder).eval()
            self.module.load_state_dict(safetensors.torch.load(stored.files[WEIGHTS_FILE]))
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{stored.origin}: the model cannot be loaded: {cause}") from None

    def examples(self, dataset: Dataset) -> Examples:
        """Return what the model reads of `dataset`, or refuse features that are not its own."""
        return matching_examples(self.card, dataset)

    def _restore_encoder(self, stored: StoredModel) -> Any:
        card = self.card
        features = self.config.features()
        backbones = {
            name: Backbone.named(card.provenance[name], card.dataset, name)
            for name in features.backbones
        }
        state = card.encoder | safetensors.numpy.load(stored.files[PREPROCESSING_FILE])
        return features.restore(state, backbones)


def _restore_config(stored: StoredModel) -> Config:
    keys = dict(stored.card.config)
    # A user's own model is imported from a folder, which holds only the files that were checked.
    with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
        for name, source in stored.files.items():
            if name.startswith(f"{CODE_FOLDER}/"):
                write_bytes(Path(scratch, name), source)
        family = family_of(keys.pop("model"), [Path(scratch, CODE_FOLDER)])
    return family(**keys)
