"""Writing OUT/model."""

import shutil

import numpy as np
import torch

from privtune.core.files import replacing, write_bytes, write_text
from privtune.features import Dataset
from privtune.models import user_code
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Features
from privtune.models.training.checkpoint import to_bytes
from privtune.search.spec.loading import Spec
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.weights import weights_file
from privtune.search.winner.card import CARD, Card

WEIGHTS, PREPROCESSING = "weights.safetensors", "preprocessing.safetensors"


def export(
    folder: SearchFolder,
    record: Record,
    spec: Spec,
    dataset: Dataset,
    examples: Examples,
    data: str | None,
) -> None:
    """Store a run as the search's model. The preprocessing is fitted again, to the same bits."""
    config = spec.space.config(record.config)
    features = config.features()
    if features.lacking(examples):  # its photos are gone
        return
    state = features.fit(examples.in_fold(record.fold, spec.folds)).state()
    arrays = {name: torch.tensor(v) for name, v in state.items() if isinstance(v, np.ndarray)}
    assert dataset.classes
    assert record.cut is not None
    assert record.threshold is not None
    card = Card(
        configuration=record.name,
        config=record.config,
        run=record.id,
        seed=record.seed,
        fold=record.fold,
        cut=record.cut,
        threshold=record.threshold,
        metrics=record.metrics(),
        classes=dataset.classes,
        inputs=_inputs(features, record),
        encoder={name: value for name, value in state.items() if name not in arrays},
        entities=list(dataset.entities),
        scenes=list(dataset.scenes),
        widths={name: dataset.vectors[name].width for name in features.vectors},
        dataset=dataset.name,
        data=data,
        fingerprint=dataset.fingerprint,
        synthetic=dataset.synthetic,
        provenance=dict(dataset.provenance),
    )
    # A folder without its card is not a model, so that goes first and comes last.
    (folder.model / CARD).unlink(missing_ok=True)
    write_bytes(folder.model / PREPROCESSING, to_bytes(arrays))
    with replacing(folder.model / WEIGHTS) as scratch:
        shutil.copyfile(weights_file(folder, record), scratch)
    user_code.write(getattr(config, "code", ()), folder.model / "code")
    write_text(folder.model / CARD, card.text())


def _inputs(features: Features, record: Record) -> list[str]:
    needed = {
        "entities": features.reads_entities,
        "confidences": features.reads_entities and record.config.get("confidence", False),
        "pixels": features.reads_pixels,
    }
    return [name for name in needed if needed[name]] + list(features.vectors)
