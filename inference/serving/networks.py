"""The pretrained networks that a model of photos needs beside its own weights.

A network with a public name, such as `yolov8x`, can be downloaded wherever the model is loaded. One
that the user gave as a path exists only on their machine, so the logged model carries its files.
"""

import dataclasses
import shutil
from pathlib import Path

from privtune.core.errors import InputError
from privtune.dataset.dataset import CONCEPTS
from privtune.inference.card import ModelCard

_FOLDER = "networks"
"""It lies beside the file MLmodel, and has a folder for each network, named by its digest."""


def networks_of(card: ModelCard) -> dict[str, str]:
    """Return, by stage, the name or path of each network that the model extracts with or tunes."""
    if not card.takes_photos:
        return {}
    stages = {*card.widths, *card.encoder.get("widths", ())}
    if "entities" in card.inputs:
        stages.add("objects")
    if card.config["model"] == "resnet-ft":
        stages.add("scenes")
    recorded = stages & card.provenance.keys()
    return {stage: card.provenance[stage]["model"] for stage in sorted(recorded)}


def carry_networks(card: ModelCard, mlflow_folder: Path) -> None:
    """Copy the files of the model's local networks into the folder of an MLflow model."""
    for stage, name in networks_of(card).items():
        target = mlflow_folder / _FOLDER / card.provenance[stage]["weights"]
        if not Path(name.removeprefix(_library_prefix(name))).is_absolute():
            continue

        # Few models get here, and this imports all of `features`.
        from privtune.features.extraction.weights import (
            detector_weights,
            image_model_weights,
            with_tokenizer,
        )

        try:
            weights = (
                detector_weights(name) if stage == "objects" else image_model_weights(name, "")
            )
        except InputError:
            raise InputError(f"{name}: gone, and the model needs it for its {stage}.") from None
        if weights.digest != target.name:
            raise InputError(f"{name}: not the weights that the training data was made with.")

        if stage == CONCEPTS:
            weights = with_tokenizer(weights)

        # Stages with the same weights share a folder.
        target.mkdir(parents=True, exist_ok=True)
        for file, source in weights.files.items():
            if not (target / file).exists():
                shutil.copyfile(source, target / file)


def with_carried_networks(card: ModelCard, model_folder: Path) -> ModelCard:
    """Return the card with the paths of the networks that its MLflow model carries, if any.

    Args:
        model_folder: the folder with the card, which MLflow keeps as `data/NAME`.
    """
    provenance = dict(card.provenance)
    for stage, name in networks_of(card).items():
        carried = model_folder.resolve().parents[1] / _FOLDER / provenance[stage]["weights"]
        if not carried.is_dir():
            continue
        if prefix := _library_prefix(name):
            location = f"{prefix}{carried}"
        else:
            location = str(carried / ("model.pt" if stage == "objects" else "model.pth"))
        provenance[stage] = provenance[stage] | {"model": location}
    return dataclasses.replace(card, provenance=provenance)


def _library_prefix(name: str) -> str:
    """Return `hf:` or `timm:`, whose networks are folders, or "" for a checkpoint file."""
    return next((prefix for prefix in ("hf:", "timm:") if name.startswith(prefix)), "")
