"""The function behind `privtune export`."""

import dataclasses
import os
from dataclasses import dataclass
from pathlib import Path

from privtune.core.errors import InputError, PrivtuneError
from privtune.core.files import is_vacant, read_manifest, write_bytes
from privtune.core.storage import s3_address, shown, writable
from privtune.dataset.target import Threshold
from privtune.features import Dataset, open_dataset
from privtune.inference.card import CARD_FILE, FORMAT_VERSION
from privtune.inference.collapse import warn_if_collapsed
from privtune.inference.evaluation.intervals import Answered
from privtune.inference.onnx import ONNX_FILE
from privtune.inference.unsure import UnsureRange
from privtune.results.models.references import ModelReference, locate
from privtune.results.models.rethreshold import with_accuracy, with_recall
from privtune.results.models.training_data import find_training_data
from privtune.results.store.folder import MANIFEST
from privtune.results.tracking.registration import register_folder
from privtune.results.tracking.settings import check_name


@dataclass(frozen=True)
class ExportResult:
    """A model that has been written to a folder of its own."""

    folder: Path
    address: str | None
    """Where the model is on S3, of which `folder` is then a copy."""
    configuration: str
    seed: int
    classes: tuple[str, ...]
    positive: str | None
    """The positive one of two classes."""
    synthetic: bool
    threshold: Threshold | None
    """A probability, or one for each label. Many classes have none."""
    metrics: dict[str, float]
    """`val_recall`, `test_precision` and the other measures, at `threshold`."""
    threshold_before: Threshold | None
    """The threshold that the model had. Without `recall` or `accuracy`, it is `threshold`."""
    metrics_before: dict[str, float]
    assured_recall: float | None
    """With `recall`, what the model reaches on new images with 95% confidence. With many labels,
    it is the lowest of `assured_recalls`."""
    assured_recalls: dict[str, float]
    """The same by name, for each label whose threshold is set."""
    wanted_accuracy: float | None
    """The `accuracy` of this export, or of the one that it was made from."""
    unsure_range: UnsureRange | None
    """With it, the probabilities from which and up to which the model answers `unsure`."""
    answered: dict[str, Answered]
    """With `accuracy`, for `val` and `test`, the `share` of the images that the model answers and
    its `accuracy` on them."""
    model_uri: str | None
    """With `register`, the model's address for `mlflow.pyfunc.load_model`."""
    onnx_file: Path | None
    """With `onnx`, the model as one ONNX file in `folder`."""


def export(
    model: str | Path,
    *,
    to: str | Path,
    recall: float | None = None,
    accuracy: float | None = None,
    register: str | None = None,
    data: str | Path | Dataset | None = None,
    onnx: bool = False,
) -> ExportResult:
    """Write a model to a folder that works on its own.

    A run whose weights were not kept, or are damaged, is trained again, with a warning.

    Args:
        model: a model folder, a search folder, or `OUT@N` for row N of a search's summary.
        to: a new folder, or one with an earlier export, which is replaced.
        recall: a share, such as 0.9. The threshold is moved on the validation images, so that the
            model finds that share of new positive images with 95% confidence. Each label gets a
            threshold of its own, if it has enough images. A model of many classes is refused.
        accuracy: a share, such as 0.92. The model answers as many images as it can while it keeps
            that accuracy on new ones, and says `unsure` for the rest. The validation images decide
            which. It does not go with `recall`, and a model of many labels is refused.
        register: the name under which the model goes into MLflow's registry.
        data: the dataset of the search, if it is needed and is not where it was.
        onnx: whether to write model.onnx too, which needs only ONNX Runtime.

    Raises:
        InputError: before anything is written.
        PrivtuneError: the model is written, but MLflow did not take it.
    """
    if recall is not None and not 0 < recall <= 1:
        raise InputError(f"--recall {recall:g}: give a share above 0 and up to 1, such as 0.9.")
    if accuracy is not None and not 0 < accuracy <= 1:
        raise InputError(f"--accuracy {accuracy:g}: give a share between 0 and 1, such as 0.92.")
    if accuracy is not None and recall is not None:
        raise InputError("--accuracy and --recall both set the thresholds. Give one of the two.")
    check_name(register)
    reference = locate(model)
    _check_target(to, reference)
    dataset = None if data is None else open_dataset(data)

    stored = reference.open(data)
    before = stored.card
    if dataset is not None and dataset.fingerprint != before.fingerprint:
        raise InputError(
            f"--data {dataset.name}: not the dataset that the model was trained on, which is "
            f"{before.dataset} ({before.fingerprint})."
        )

    card = before
    assured_recalls: dict[str, float] = {}
    if recall is not None:
        card, assured_recalls = with_recall(stored, recall, reference, dataset)
    answered: dict[str, Answered] = {}
    if accuracy is not None:
        card, answered = with_accuracy(stored, accuracy, reference, dataset)
    warn_if_collapsed(card)

    exported = dataclasses.replace(stored, card=card)
    if onnx:
        from privtune.inference.onnx.conversion import checked_onnx  # onnx is slow to import.

        found = find_training_data(card.fingerprint, card.data, dataset)
        onnx_content = checked_onnx(exported, found.dataset if found else None)

    with writable(to, "export", CARD_FILE) as (folder, _):
        # An earlier export's graph must never lie beside another model.
        (folder / ONNX_FILE).unlink(missing_ok=True)
        exported.save(folder)
        if onnx:
            write_bytes(folder / ONNX_FILE, onnx_content)

    model_uri = None
    if register:
        try:
            model_uri = register_folder(folder, register)
        except PrivtuneError as error:
            raise PrivtuneError(
                f"The model is in {shown(to)}, but it is not registered: {error}"
            ) from None

    return ExportResult(
        folder=folder,
        address=s3_address(to),
        configuration=card.configuration,
        seed=card.seed,
        classes=card.classes,
        positive=card.positive,
        synthetic=card.synthetic,
        threshold=card.threshold,
        metrics=card.metrics,
        threshold_before=before.threshold,
        metrics_before=before.metrics,
        assured_recall=min(assured_recalls.values(), default=None),
        assured_recalls=assured_recalls,
        wanted_accuracy=card.wanted_accuracy,
        unsure_range=card.unsure_range,
        answered=answered,
        model_uri=model_uri,
        onnx_file=folder / ONNX_FILE if onnx else None,
    )


def _check_target(to: str | Path, source: ModelReference) -> None:
    """Refuse to write over anything but an earlier export."""
    if address := s3_address(to):
        if address in (source.location, f"{source.location}/model"):
            raise InputError(f"--to {address}: the model is read from there. Name another folder.")
        return

    folder = Path(to).resolve()
    if folder == source.folder.resolve():
        raise InputError(f"--to {to}: the model is read from there. Name another folder.")
    if folder.name == "model" and (folder.parent / MANIFEST).exists():
        raise InputError(f"--to {to}: a search keeps its own model there. Name another folder.")

    if not is_vacant(folder):
        try:
            read_manifest(folder / CARD_FILE, "model", FORMAT_VERSION)
        except InputError:
            raise InputError(f"--to {to}: holds something other than a model.") from None
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not (nearest.is_dir() and os.access(nearest, os.W_OK)):
        raise InputError(f"--to {to}: cannot be written, because of {nearest}.")
