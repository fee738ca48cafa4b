"""Making a model of one of a search's runs: its weights, its preprocessing and its card."""

import dataclasses
import logging

import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from safetensors import SafetensorError

from privtune.cluster.machine.limits import allowed_memory
from privtune.core.errors import InputError
from privtune.dataset.confusion import ClassConfusion
from privtune.dataset.dataset import ENTITIES
from privtune.dataset.measures import Answers
from privtune.dataset.target import Target
from privtune.inference.card import (
    CODE_FOLDER,
    PREPROCESSING_FILE,
    SEEN_FILE,
    WEIGHTS_FILE,
    ModelCard,
)
from privtune.inference.model import FittedModel
from privtune.models.config import Run
from privtune.models.inputs.examples import Examples
from privtune.models.inputs.features import Features, prepare
from privtune.models.inputs.instances import InstanceFeatures
from privtune.models.stored_keys import restore_config
from privtune.models.training.checkpoint import to_bytes
from privtune.models.training.numerics import repeatable
from privtune.models.training.pack import initial_module
from privtune.models.training.results import Result
from privtune.models.training.trainer import train
from privtune.results.models.search_data import Description, SearchData
from privtune.results.store.folder import Manifest, SearchFolder
from privtune.results.store.preprocessing import Preprocessing
from privtune.results.store.records import Record
from privtune.results.store.weights import matches_checksum, weights_file, with_checksum

_ROUNDING_SHARE = 0.002
"""The share of images whose class may change, by rounding, on another device than the run's."""

_log = logging.getLogger("privtune")


def assemble_model(
    folder: SearchFolder, record: Record, data: SearchData, may_train: bool = True
) -> FittedModel:
    """Return the model of a finished run. It needs the dataset only for parts that are lost.

    Args:
        may_train: whether to train the run again if its weights are missing or damaged.

    Raises:
        InputError: with a clause that says why the model cannot be made.
    """
    run = run_of(folder, record)
    features = run.config.features()

    file = weights_file(folder, record)
    weights = file.read_bytes() if file.is_file() else None
    if weights is None or not _is_intact(weights, record, run, data):
        cause = f"its weights, {file}, are {'missing' if weights is None else 'damaged'}"
        if weights is None and record.finished_at < folder.history().changed_at:
            cause = "the search did not keep its weights under an earlier spec"
        if not may_train:
            raise InputError(f"{cause}. `privtune run` trains it again.")
        weights, record = _train_again(record, run, data.examples(run.reading), cause)

    preprocessing = Preprocessing.read(folder, record)
    if preprocessing is None:
        preprocessing = Preprocessing.fit(features, data.examples(run.reading))
    description, seen = data.described

    files = {
        PREPROCESSING_FILE: safetensors.numpy.save(preprocessing.arrays),
        WEIGHTS_FILE: weights,
        SEEN_FILE: seen,
    }
    for name, text in getattr(run.config, "code", ()):
        files[f"{CODE_FOLDER}/{name}"] = text.encode()
    inputs = _inputs(record, features, preprocessing.sources)
    if isinstance(features, InstanceFeatures):
        inputs = [ENTITIES, *(name for name in preprocessing.values["reads"] if name != "sizes")]
    encoder = dict(preprocessing.values)
    if ENTITIES in inputs and run.config.confidence_threshold is not None:
        encoder["min_confidence"] = run.config.confidence_threshold
        inputs = list(dict.fromkeys([*inputs, "confidences"]))
    card = _card(record, folder.manifest(), description, inputs, encoder)
    return FittedModel(card, files, str(folder.path))


def run_of(folder: SearchFolder, record: Record) -> Run:
    """Return what a record is the outcome of. A user's own model comes from the folder's code."""
    try:
        config = restore_config(record.config, [folder.code])
    except (TypeError, ValueError) as error:
        raise InputError(f"its record, {record.id}.json, cannot be used: {error}") from None
    return Run(config, record.seed, record.fold, record.repeat)


def _is_intact(weights: bytes, record: Record, run: Run, data: SearchData) -> bool:
    matches = matches_checksum(weights)
    return gives_recorded_answers(weights, record, run, data) if matches is None else matches


def gives_recorded_answers(weights: bytes, record: Record, run: Run, data: SearchData) -> bool:
    """Say whether weights classify the images as their run did. Format 1 has no other check."""
    features = run.config.features()
    inputs = prepare(features, data.examples(run.reading))
    like = torch.empty(0)
    try:
        result = Result(run, weights=safetensors.torch.load(weights))
        with repeatable(like.device):
            result.measure(initial_module(run, inputs), inputs, like)
    except (SafetensorError, RuntimeError):
        return False
    recorded = np.array([record.val, record.test])
    # That format scored a tuned threshold on the images that it was fitted to.
    on_val = Answers.at(result.logit_threshold, inputs.val.labels, result.margins["val"])
    changed_images = np.abs(recorded - np.array([on_val.confusion, result.test])).sum() / 2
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
        logit_threshold=result.logit_threshold,
        score_measures=result.score_measures,
    )
    return with_checksum(to_bytes(result.weights)), trained_again


def _inputs(record: Record, features: Features, sources: list[str]) -> list[str]:
    """Return what a model reads. With `input: all`, only its preprocessing knows the `sources`."""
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
    record: Record,
    manifest: Manifest,
    dataset: Description,
    inputs: list[str],
    encoder: dict[str, object],
) -> ModelCard:
    assert record.logit_threshold is not None
    return ModelCard(
        configuration=record.name,
        config=record.config,
        run=record.id,
        seed=record.seed,
        fold=record.fold,
        cut=record.logit_threshold,
        threshold=Target.of(dataset.classes, dataset.multi_label).threshold(record.logit_threshold),
        metrics=record.measures(),
        classes=dataset.classes,
        multi_label=dataset.multi_label,
        val_confusion=record.val.matrix if isinstance(record.val, ClassConfusion) else None,
        inputs=inputs,
        encoder=encoder,
        entities=dataset.entities,
        names={name: dataset.names[name] for name in inputs if name in dataset.names},
        widths={name: dataset.widths[name] for name in inputs if name in dataset.widths},
        dataset=manifest.dataset["name"],
        data=dataset.data,
        fingerprint=manifest.dataset["fingerprint"],
        synthetic=manifest.dataset["synthetic"],
        provenance=dataset.provenance,
        folds=manifest.folds,
    )
