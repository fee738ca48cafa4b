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
from privtune.search.spec.definition import Spec
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.weights import weights_file
from privtune.search.winner.card import CARD_FILE, PREPROCESSING_FILE, WEIGHTS_FILE, ModelCard


def export(
    folder: SearchFolder,
    record: Record,
    spec: Spec,
    dataset: Dataset,
    examples: Examples,
    data: str | None,
) -> None:
    """Store a run as the search's model.

    A worker sends only the weights, so the preprocessing is fitted again here. It depends only on
    the training images, and so it comes out the same to the bit.

    Args:
        data: the name or path under which `privtune explain` can find the dataset again.
    """
    config = spec.space.config(record.config)
    features = config.features()
    if features.lacking(examples):
        # The run has finished, so the dataset had these features once. Its photos are gone.
        return

    state = features.fit(examples.in_fold(record.fold, spec.folds)).state()
    arrays = {
        name: torch.tensor(value) for name, value in state.items() if isinstance(value, np.ndarray)
    }

    assert dataset.classes
    assert record.cut is not None
    assert record.threshold is not None
    card = ModelCard(
        configuration=record.name,
        config=record.config,
        run=record.id,
        seed=record.seed,
        fold=record.fold,
        cut=record.cut,
        threshold=record.threshold,
        metrics=record.metrics(),
        classes=dataset.classes,
        inputs=_input_names(features, record),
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

    # A folder without a card is not a model. The old card is removed first and the new one is
    # written last, so that a kill never leaves a mixture of two models.
    (folder.model / CARD_FILE).unlink(missing_ok=True)
    write_bytes(folder.model / PREPROCESSING_FILE, to_bytes(arrays))
    with replacing(folder.model / WEIGHTS_FILE) as scratch:
        shutil.copyfile(weights_file(folder, record), scratch)
    user_code.write(getattr(config, "code", ()), folder.model / "code")
    write_text(folder.model / CARD_FILE, card.to_json())


def _input_names(features: Features, record: Record) -> list[str]:
    is_read = {
        "entities": features.reads_entities,
        "confidences": features.reads_entities and record.config.get("confidence", False),
        "pixels": features.reads_pixels,
    }
    return [name for name in is_read if is_read[name]] + list(features.vectors)
