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
from privtune.search.winner.card import CARD, Card
from privtune.search.winner.export import PREPROCESSING, WEIGHTS
from privtune.search.winner.matching import matched


class Model:
    """Opened from a search folder, or from a copy of the `model` folder in one."""

    def __init__(self, out: str | Path) -> None:
        search = SearchFolder(readable(out))
        folder = search.path if (search.path / CARD).exists() else search.model
        if not (folder / CARD).exists():
            search.manifest()
            raise InputError(f"{out}: has no model yet. Run its search until a run has finished.")
        self.card = card = Card.read(folder)
        try:
            keys = dict(card.config)
            self.config = family_of(keys.pop("model"), [folder / "code"])(**keys)
            features = self.config.features()
            made = card.provenance
            backbones = {
                name: Backbone.named(made[name], card.dataset, name) for name in features.backbones
            }
            state = card.encoder | safetensors.numpy.load_file(folder / PREPROCESSING)
            self.encoder: Any = features.restore(state, backbones)
            with seeded(card.seed):
                self.module = self.config.build(self.encoder).eval()
            self.module.load_state_dict(safetensors.torch.load_file(folder / WEIGHTS))
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{folder}: the model cannot be loaded: {cause}") from None

    def examples(self, dataset: Dataset) -> Examples:
        """Return what the model reads of `dataset`, or refuse features that are not its own."""
        return matched(self.card, dataset)

    def predict(self, dataset: Dataset) -> pd.DataFrame:
        """Return `image`, `label` and `probability`."""
        examples, like = self.examples(dataset), torch.empty(0)
        rows, row_of = self.encoder.encode(examples)
        margins = np.empty(len(row_of))
        with repeatable(like.device):
            # Split by split, as the search measured them, so that every bit is the same.
            for images in map(examples.within, np.unique(examples.splits)):
                chunk = self.config.eval_rows
                margins[images] = image_margins(self.module, rows, row_of[images], chunk, like)
        labels = np.take(self.card.classes, margins > self.card.cut)
        return pd.DataFrame(
            {"image": dataset.images, "label": labels, "probability": probability(margins)}
        )
