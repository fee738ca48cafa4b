"""A trained model with all that it needs, and its folder. docs/formats.md lists the files."""

import shutil
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import safetensors.numpy
import safetensors.torch
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

from privtune.core.errors import InputError
from privtune.core.files import write_bytes
from privtune.dataset.dataset import Dataset
from privtune.dataset.target import Target
from privtune.features.extraction.networks.backbones import Backbone
from privtune.inference.blank_images import warn_about_blank_images
from privtune.inference.card import (
    CARD_FILE,
    CODE_FOLDER,
    PREPROCESSING_FILE,
    REMEDY,
    SEEN_FILE,
    WEIGHTS_FILE,
    ModelCard,
    model_files,
    read_card_content,
)
from privtune.inference.matching import MAX_UNKNOWN_SHARE, matching_examples
from privtune.inference.seen import SeenImages
from privtune.inference.unsure import answer_names, unsure_among
from privtune.models.config import Config
from privtune.models.inputs.examples import Examples
from privtune.models.randomness import seeded
from privtune.models.stored_keys import restore_config
from privtune.models.training.checkpoint import is_whole
from privtune.models.training.numerics import repeatable
from privtune.models.training.results import image_margins


class Network(NamedTuple):
    config: Config
    encoder: Any
    module: torch.nn.Module


def prediction_frame(
    target: Target, images: Sequence[str], labels: NDArray[np.str_], margins: NDArray[np.float64]
) -> pd.DataFrame:
    """Return the table of `predict` for images with these answers and margins."""
    probabilities = target.probabilities(margins).reshape(len(images), len(target.columns))
    by_column = dict(zip(target.probability_columns, probabilities.T, strict=True))
    return pd.DataFrame({"image": images, "label": labels, **by_column})


@dataclass(frozen=True)
class FittedModel:
    """Preprocessing, weights, a threshold, and digests of the images that the model has seen."""

    card: ModelCard
    files: Mapping[str, bytes] = field(repr=False)
    """The files beside the card, by their relative paths."""
    origin: str = field(compare=False)
    """Where the model came from, for messages."""

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Read a model folder, or refuse it with the name of the file that is damaged."""
        card = ModelCard.read(folder)

        # Format version 1 has no checksums, so only files that are gone or cut short show.
        names = read_card_content(folder).get("files") or model_files(folder)
        for name in (PREPROCESSING_FILE, WEIGHTS_FILE):
            if not is_whole(folder / name):
                raise InputError(f"{folder / name}: missing or damaged. {REMEDY}")
        return cls(card, {name: (folder / name).read_bytes() for name in names}, str(folder))

    def save(self, folder: Path) -> None:
        """Write the model to `folder`, in place of any model there."""
        # The card moves first. If a kill then leaves files of two models, its checksums show that.
        contents = {CARD_FILE: self.card.to_json(self.files).encode(), **self.files}
        scratch = folder / f".{uuid.uuid4().hex}.part"
        try:
            # The old model stays whole until the disk has taken all of the new one.
            for name, content in contents.items():
                write_bytes(scratch / name, content)
            for name in contents:
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                (scratch / name).replace(folder / name)
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

        for name in set(model_files(folder)) - set(contents):
            (folder / name).unlink()

    @property
    def seen(self) -> SeenImages | None:
        """Its training and validation images. Formats 1 and 2 did not store them."""
        return SeenImages.from_bytes(self.files[SEEN_FILE]) if SEEN_FILE in self.files else None

    @cached_property
    def network(self) -> Network:
        """What the files hold, restored at its first use. That runs a user's own model's code."""
        card = self.card
        card.check_sources()
        try:
            config = self._restore_config()
            features = config.features()
            backbones = {
                name: Backbone.named(card.provenance[name], card.dataset, name)
                for name in features.backbones
            }
            state = card.encoder | safetensors.numpy.load(self.files[PREPROCESSING_FILE])
            encoder = features.restore(state, backbones)
            with seeded(card.seed):
                module = config.build_for(encoder, card.target).eval()
            module.load_state_dict(safetensors.torch.load(self.files[WEIGHTS_FILE]))
        except InputError:
            raise
        except (OSError, KeyError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
            cause = str(error).strip().partition("\n")[0]
            raise InputError(f"{self.origin}: the model cannot be loaded: {cause}") from None
        return Network(config, encoder, module)

    def check(self) -> Self:
        """Refuse a model that cannot be restored, before any long work is done for it."""
        assert self.network
        return self

    def predict(self, dataset: Dataset) -> pd.DataFrame:
        """Return each `image`, its predicted `label` and the target's `probability_columns`."""
        margins = self.margins(dataset)
        warn_about_blank_images(self.card, dataset)
        labels = self.labels_of(margins)
        predictions = prediction_frame(self.card.target, dataset.images, labels, margins)
        predictions.attrs["synthetic"] = self.card.synthetic
        predictions.attrs["multi_label"] = self.card.multi_label
        return predictions

    def labels_of(self, margins: NDArray[np.float64]) -> NDArray[np.str_]:
        """Return the model's answers for images with these margins, as text."""
        card = self.card
        predicted = card.target.decide(margins, card.cut)
        return answer_names(card.target, predicted, unsure_among(margins, card.unsure_range))

    def margins(
        self, dataset: Dataset, *, max_unknown_share: float = MAX_UNKNOWN_SHARE
    ) -> NDArray[np.float64]:
        """Return the images' margins in the dataset's order, or refuse it as `matching` does."""
        self.check()
        examples = matching_examples(self.card, dataset, max_unknown_share=max_unknown_share)
        return self.margins_of(examples)

    def margins_of(self, examples: Examples) -> NDArray[np.float64]:
        """Return the margins of examples that match the model."""
        config, encoder, module = self.network
        rows, row_of = encoder.encode(examples)
        like = torch.empty(0)  # The inputs take this tensor's device and dtype.

        # Rounding depends on which images share a batch. The search measured each split on its
        # own, so doing the same here gives the same bits.
        margins = np.empty((len(row_of), *self.card.target.shape))
        with repeatable(like.device):
            for split in np.unique(examples.splits):
                images = examples.within(split)
                margins[images] = image_margins(
                    module, self.card.target, rows, row_of[images], config.eval_rows, like
                )
        return margins

    def _restore_config(self) -> Config:
        # A user's own model is imported from a folder that holds only the files that were checked.
        with tempfile.TemporaryDirectory(prefix="privtune-") as scratch:
            for name, source in self.files.items():
                if name.startswith(f"{CODE_FOLDER}/"):
                    write_bytes(Path(scratch, name), source)
            return restore_config(self.card.config, [Path(scratch, CODE_FOLDER)])
