"""Making a model of one of a search's runs: its weights, its preprocessing and its card."""

import dataclasses
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import safetensors.torch
import torch
from safetensors import SafetensorError

from privtune.cluster.machine.limits import allowed_memory
from privtune.core.errors import InputError
from privtune.core.files import read_manifest
from privtune.features import Dataset
from privtune.features.dataset import CONCEPTS
from privtune.features.extraction.networks.backbones import Backbone
from privtune.models.catalog import family_of
from privtune.models.config import Config, Run
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Encoder, Features, prepare
from privtune.models.training.checkpoint import to_bytes
from privtune.models.training.pack import initial_module
from privtune.models.training.results import Result
from privtune.models.training.trainer import repeatable, train
from privtune.search.store.folder import SearchFolder
from privtune.search.store.records import Record
from privtune.search.store.weights import matches_checksum, weights_file, with_checksum
from privtune.search.winner.card import (
    CARD_FILE,
    CODE_FOLDER,
    ENTITIES,
    FORMAT_VERSION,
    PREPROCESSING_FILE,
    WEIGHTS_FILE,
    ModelCard,
)
from privtune.search.winner.sources.training_data import current_data_path, find_training_data
from privtune.search.winner.stored import StoredModel

_ROUNDING_SHARE = 0.002
"""The share of images whose class may change, by rounding, on another device than the run's."""

_log = logging.getLogger("privtune")


@dataclass(frozen=True, eq=False)
class RunSetup:
    """What a run was trained with."""

    config: Config
    dataset: Dataset
    examples: Examples
    folds: int
    data: str | None
    """The name or path under which the dataset can be found again."""

    @classmethod
    def find(cls, folder: SearchFolder, record: Record, data: str | Path | Dataset | None) -> Self:
        """Return a stored run's setup. Its dataset is `data`, or where the search's model says."""
        manifest = folder.manifest()
        noted = None
        with suppress(InputError):
            # A damaged card will do, because the dataset is known by its fingerprint.
            card = read_manifest(folder.model / CARD_FILE, "model", FORMAT_VERSION)
            noted = card["data"] if isinstance(card.get("data"), str) else None
        fingerprint = manifest.dataset["fingerprint"]
        noted = current_data_path(noted, fingerprint, folder.model)
        found = find_training_data(fingerprint, noted, data)
        if found is None:
            raise InputError(
                f"it needs the search's dataset, {manifest.dataset['name']}, which is not found. "
                "Give it to `privtune export` with --data."
            )
        dataset = found.dataset

        keys = dict(record.config)
        try:
            config = family_of(keys.pop("model"), [folder.code]).of(**keys)
        except ValueError as error:
            raise InputError(str(error)) from None
        features = config.features()
        networks = {stage: Backbone.of(dataset, stage) for stage in features.backbones}
        backbones = {stage: network for stage, network in networks.items() if network is not None}
        examples = Examples.of(dataset, features.vectors, backbones)
        return cls(config, dataset, examples, manifest.folds, found.name)


def assemble_model(
    folder: SearchFolder, record: Record, setup: RunSetup, may_train: bool = True
) -> StoredModel:
    """Return the model of a finished run.

    A worker sends only the weights, so the preprocessing is fitted again here. It depends only on
    the training images, and so it comes out the same to the bit.

    Args:
        may_train: whether to train the run again if its weights are missing or damaged.

    Raises:
        InputError: with a clause that says why the model cannot be made.
    """
    examples = setup.examples.in_fold(record.fold, setup.folds)
    features = setup.config.features()
    if lacking := features.lacking(examples):
        # The run has finished, so the dataset had these features once. Its photos are gone.
        raise InputError(f"{lacking}.")

    run = Run(setup.config, record.seed, record.fold, record.repeat)
    file = weights_file(folder, record)
    weights = file.read_bytes() if file.is_file() else None
    if weights is None or not _is_intact(weights, record, run, examples):
        cause = f"its weights, {file}, are {'missing' if weights is None else 'damaged'}"
        if weights is None and record.finished_at < folder.history().changed_at:
            cause = "the search did not keep its weights under an earlier spec"
        if not may_train:
            raise InputError(f"{cause}. `privtune run` trains it again.")
        weights, record = _train_again(record, run, examples, cause)

    fitted = features.fit(examples)
    state = fitted.state()
    arrays = {
        name: torch.tensor(value) for name, value in state.items() if isinstance(value, np.ndarray)
    }
    encoder = {name: value for name, value in state.items() if name not in arrays}
    files = {PREPROCESSING_FILE: to_bytes(arrays), WEIGHTS_FILE: weights}
    for name, text in getattr(setup.config, "code", ()):
        files[f"{CODE_FOLDER}/{name}"] = text.encode()
    return StoredModel(
        _card(record, setup, _inputs(record, features, fitted), encoder), files, str(folder.path)
    )


def _is_intact(weights: bytes, record: Record, run: Run, examples: Examples) -> bool:
    matches = matches_checksum(weights)
    if matches is not None:
        return matches

    # Weights without a checksum must at least classify the images as the run did.
    inputs = prepare(run.config.features(), examples)
    like = torch.empty(0)
    try:
        result = Result(run, weights=safetensors.torch.load(weights))
        with repeatable(like.device):
            result.measure(initial_module(run, inputs), inputs, like)
    except (SafetensorError, RuntimeError):
        return False
    recorded = np.array([record.val, record.test])
    changed_images = np.abs(recorded - np.array([result.val, result.test])).sum() / 2
    return bool(changed_images <= _ROUNDING_SHARE * recorded.sum())


def _train_again(record: Record, run: Run, examples: Examples, cause: str) -> tuple[bytes, Record]:
    """Train a run in this process. Return its weights, and its record with their measures."""
    on_the_cluster = f"Delete records/{record.id}.json, and run the search again to train it."
    used_a_gpu = not (record.device or "CPU").startswith("CPU")
    if used_a_gpu and not torch.cuda.is_available():
        raise InputError(f"{cause}, and it needs a GPU to be trained again. {on_the_cluster}")
    if not used_a_gpu and run.config.memory(examples) > allowed_memory():
        raise InputError(f"{cause}, and this machine has too little memory. {on_the_cluster}")

    _log.warning("Training %s again with seed %d, because %s.", record.name, record.seed, cause)
    (result,) = train([run], examples, "cuda" if used_a_gpu else "cpu")
    if result.error:
        raise InputError(f"{cause}, and training it again failed: {result.error}.")
    if (result.val, result.test) != (record.val, record.test):
        _log.warning(
            "It came out differently, as it may on another device or with another version of "
            "torch. The model holds its new measures, and the search keeps those of the first run."
        )

    trained_again = dataclasses.replace(
        record,
        val=result.val,
        test=result.test,
        cut=result.logit_threshold,
        score_measures=result.score_measures,
    )
    return with_checksum(to_bytes(result.weights)), trained_again


def _inputs(record: Record, features: Features, fitted: Encoder) -> list[str]:
    """Return what a model reads. With `input: all`, only its fitted encoder knows that."""
    sources = list(getattr(fitted, "columns", ()))
    if not sources:
        sources = [ENTITIES, *features.vectors] if features.reads_entities else [*features.vectors]

    is_read = {
        ENTITIES: ENTITIES in sources,
        "confidences": ENTITIES in sources and record.config.get("confidence", False),
        "pixels": features.reads_pixels,
    }
    others = [source for source in sources if source != ENTITIES]
    return [name for name in is_read if is_read[name]] + others


def _card(
    record: Record, setup: RunSetup, inputs: list[str], encoder: dict[str, object]
) -> ModelCard:
    dataset = setup.dataset

    assert dataset.classes
    assert record.cut is not None
    assert record.threshold is not None
    return ModelCard(
        configuration=record.name,
        config=record.config,
        run=record.id,
        seed=record.seed,
        fold=record.fold,
        cut=record.cut,
        threshold=record.threshold,
        metrics=record.metrics(),
        classes=dataset.classes,
        inputs=inputs,
        encoder=encoder,
        entities=list(dataset.entities),
        scenes=list(dataset.scenes),
        widths={name: dataset.vectors[name].width for name in inputs if name in dataset.vectors},
        dataset=dataset.name,
        data=setup.data,
        fingerprint=dataset.fingerprint,
        synthetic=dataset.synthetic,
        provenance=dict(dataset.provenance),
        folds=setup.folds,
        concepts=list(dataset.concepts) if CONCEPTS in inputs else [],
    )
