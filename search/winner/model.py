"""A stored model, ready to be applied."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError

from privtune.core.errors import InputError
from privtune.core.storage import readable
from privtune.features import Dataset
from privtune.features.extraction.networks.backbones import Backbone
from privtune.models.catalog import family_of
from privtune.models.inputs.examples import Examples
from privtune.models.randomness import seeded
from privtune.models.training.measures import probability
from privtune.models.training.results import image_margins
from privtune.models.training.trainer import repeatable
from privtune.search.store.folder import SearchFolder
from privtune.search.winner.card import CARD_FILE, PREPROCESSING_FILE, WEIGHTS_FILE, ModelCard
from privtune.search.winner.matching import matching_examples


class Model:
    """A trained network with its preprocessing and its threshold.

    Args:
        out: a search folder, or a copy of the `model` folder in one.
    """

    def __init__(self, out: str | Path) -> None:
        folder = _model_folder(out)
        self.card = ModelCard.read(folder)
        try:
            keys = dict(self.card.config)
            family = family_of(keys.pop("model"), [folder / "code"])
            self.config = family(**keys)
            self.encoder: Any = self._restore_encoder(folder)
            with seeded(self.card.seed):
                self.module = self.config.build(self.encoder).eval()
            self.module.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS_FILE))
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{folder}: the model cannot be loaded: {cause}") from None

    def examples(self, dataset: Dataset) -> Examples:
        """Return what the model reads of `dataset`, or refuse features that are not its own."""
        return matching_examples(self.card, dataset)

    def predict(self, dataset: Dataset) -> pd.DataFrame:
        """Return the columns `image`, `label` and `probability`."""
        examples = self.examples(dataset)
        rows, row_of = self.encoder.encode(examples)
        like = torch.empty(0)  # The inputs take this tensor's device and dtype.

        # Rounding depends on which images share a batch. The search measured each split on its
        # own, so doing the same here gives the same bits.
        margins = np.empty(len(row_of))
        with repeatable(like.device):
            for split in np.unique(examples.splits):
                images = examples.within(split)
                margins[images] = image_margins(
                    self.module, rows, row_of[images], self.config.eval_rows, like
                )

        logit_threshold = self.card.cut
        labels = np.take(self.card.classes, margins > logit_threshold)
        return pd.DataFrame(
            {"image": dataset.images, "label": labels, "probability": probability(margins)}
        )

    def _restore_encoder(self, folder: Path) -> Any:
        card = self.card
        features = self.config.features()
        backbones = {
            name: Backbone.named(card.provenance[name], card.dataset, name)
            for name in features.backbones
        }
        state = card.encoder | safetensors.numpy.load_file(folder / PREPROCESSING_FILE)
        return features.restore(state, backbones)


def _model_folder(out: str | Path) -> Path:
    search = SearchFolder(readable(out))
    for folder in (search.path, search.model):
        if (folder / CARD_FILE).exists():
            return folder

    # If `out` is not a search either, reading its manifest raises the error that says so.
    search.manifest()
    raise InputError(f"{out}: has no model yet. Run its search until a run has finished.")
