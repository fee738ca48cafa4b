"""Giving a model the threshold for a wanted recall, and measuring it again."""

import dataclasses
import logging

import numpy as np

from privtune.core.errors import InputError
from privtune.dataset.assignments import TEST, VAL
from privtune.dataset.measures import Answers, count_measures
from privtune.features import Dataset
from privtune.inference.card import ModelCard
from privtune.inference.evaluation.labelled import finite_margins
from privtune.inference.evaluation.threshold import CONFIDENCE, threshold_for_recall
from privtune.inference.model import FittedModel
from privtune.models.inputs.examples import Examples
from privtune.results.models.references import ModelReference
from privtune.results.models.training_data import find_training_data
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, read_margins

_ROUNDING = 0.01
"""How far a validation measure may be from the stored one, as it may on another device."""

_log = logging.getLogger("privtune")


def with_recall(
    model: FittedModel, wanted: float, reference: ModelReference, data: Dataset | None
) -> tuple[ModelCard, float]:
    """Return the card with the new threshold and measures, and the recall that is assured.

    Only the validation images decide the threshold.
    """
    card = model.card
    from_search = _from_search(card, reference.search)
    # The dataset gives exact scores, but only the search is sure to have the run's own folds.
    has_folds = card.folds is not None and card.folds > 1
    held_out = (has_folds and from_search) or _from_dataset(model, data) or from_search
    if held_out is None:
        raise InputError(
            f"{reference}: --recall needs the validation images of {card.dataset} as it was, "
            "which is not found. Give it with --data, or export from the search folder."
        )
    val = held_out["val"]
    if held_out is not from_search and card.folds != 1:
        _check_same_validation(reference, card, val)

    logit_threshold, assured = threshold_for_recall(val.labels, val.margins, val.groups, wanted)
    if assured < wanted:
        # A higher threshold could only lose recall, of which too little is assured as it is.
        logit_threshold = min(logit_threshold, card.cut)
        _log.warning(
            "%s",
            f"The {val.labels.sum():,} {card.target.positive} validation images are too few to be "
            f"sure of a recall of {wanted:.1%}. The threshold finds them all, which shows "
            f"{assured:.1%} with {CONFIDENCE:.0%} confidence.",
        )

    metrics = dict(card.metrics)
    for split, answers in held_out.items():
        measures = count_measures(
            Answers.at(logit_threshold, answers.labels, answers.margins).confusion
        )
        metrics |= {f"{split}_{name}": value for name, value in measures.items()}
    new_card = dataclasses.replace(
        card,
        cut=logit_threshold,
        threshold=float(card.target.probabilities(logit_threshold)),
        metrics=metrics,
        wanted_recall=wanted,
    )
    return new_card, assured


def _from_dataset(model: FittedModel, data: Dataset | None) -> dict[str, Answers] | None:
    """Return the model's answers for `val` and `test`, or None if its dataset is not found."""
    card = model.card
    found = find_training_data(card.fingerprint, card.data, data)
    if found is None:
        return None

    dataset = found.dataset
    margins = finite_margins(model, dataset)
    # A model of format 1 does not say how many folds there were.
    fold_of = dataset.fold_of(card.folds) if card.folds and card.folds > 1 else None
    splits = Examples.of(dataset, fold_of=fold_of).in_fold(card.fold).splits
    answers = {}
    for name, split in (("val", VAL), ("test", TEST)):
        images = np.flatnonzero(splits == split)
        groups = None if dataset.groups is None else dataset.groups[images]
        answers[name] = Answers.at(card.cut, dataset.labels[images], margins[images], groups)
    return answers


def _from_search(card: ModelCard, search: SearchFolder | None) -> dict[str, Answers] | None:
    """Return the same from the scores that the search has kept, or None if it has none."""
    if search is None:
        return None
    record = next((record for record in search.records() if record.id == card.run), None)
    if record is None:
        return None

    answers = {}
    for split, fold in (("val", card.fold), ("test", 0)):
        images = HeldOutImages.read(search, split)
        margins = read_margins(search, record, split)
        if images is None or margins is None:
            return None
        in_fold = images.folds == fold
        groups = None if images.groups is None else images.groups[in_fold]
        answers[split] = Answers.at(card.cut, images.labels[in_fold], margins, groups)
    return answers


def _check_same_validation(reference: ModelReference, card: ModelCard, val: Answers) -> None:
    """Refuse images that do not give the model's validation measures, and may have trained it."""

    def gap_of(answers: Answers) -> float:
        measures = count_measures(answers.confusion)
        # The card lacks any measure that was installed after the model had been made.
        stored = [name for name in measures if f"val_{name}" in card.metrics]
        return max(abs(measures[name] - card.metrics[f"val_{name}"]) for name in stored)

    # The measures of a run with a tuned threshold are cross-fitted.
    gap = min(gap_of(val), gap_of(Answers.cross_fitted(val.labels, val.margins, val.groups)))
    if gap > _ROUNDING or (card.folds is None and card.fold):
        raise InputError(
            f"{reference}: was validated on a fold that {card.dataset} does not show. Export it "
            "from its search folder."
        )
