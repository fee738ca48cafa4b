"""Giving a model the threshold for a wanted recall, and measuring it again."""

import dataclasses
import logging

import numpy as np

from privtune.core.errors import InputError
from privtune.dataset.assignments import TEST, VAL
from privtune.dataset.measures import Answers, count_measures
from privtune.dataset.target import Threshold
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
) -> tuple[ModelCard, dict[str, float]]:
    """Return the card with new thresholds and measures, and the recall that each of them assures.

    Only the validation images decide the threshold.
    """
    card = model.card
    if card.threshold is None:
        raise InputError(
            f"{reference}: gives each image one of {card.target.summary}, so it has no threshold "
            "for --recall to move: one class's recall could only rise at the cost of the others'. "
            "Leave out --recall."
        )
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

    choose = _for_each_label if card.positive is None else _for_the_positive_class
    logit_threshold, assured = choose(card, val, wanted)

    metrics = dict(card.metrics)
    for split, answers in held_out.items():
        measures = count_measures(
            Answers.at(logit_threshold, answers.labels, answers.margins).confusion
        )
        metrics |= {f"{split}_{name}": value for name, value in measures.items()}
    new_card = dataclasses.replace(
        card,
        cut=logit_threshold,
        threshold=card.target.threshold(logit_threshold),
        metrics=metrics,
        wanted_recall=wanted,
    )
    return new_card, assured


def _for_the_positive_class(
    card: ModelCard, val: Answers, wanted: float
) -> tuple[Threshold, dict[str, float]]:
    logit_threshold, assured = threshold_for_recall(val.labels, val.margins, val.groups, wanted)
    if assured < wanted:
        # A higher threshold could only lose recall, of which too little is assured as it is.
        logit_threshold = float(np.minimum(logit_threshold, card.cut))
        _log.warning(
            "%s",
            f"The {val.labels.sum():,} {card.positive} validation images are too few to be "
            f"sure of a recall of {wanted:.1%}. The threshold finds them all, which shows "
            f"{assured:.1%} with {CONFIDENCE:.0%} confidence.",
        )
    return logit_threshold, {card.classes[1]: assured}


def _for_each_label(
    card: ModelCard, val: Answers, wanted: float
) -> tuple[Threshold, dict[str, float]]:
    """A label with too few images keeps its threshold, which a handful should not decide."""
    logit_thresholds = np.full(card.target.shape, card.cut, float)
    sizes = card.target.sizes(val.labels)
    assured = {}
    for column, name in enumerate(card.classes):
        if not sizes[name]:
            continue
        one = val.of_column(column)
        found = threshold_for_recall(one.labels, one.margins, one.groups, wanted)
        if found.assured_recall >= wanted:
            logit_thresholds[column], assured[name] = found

    too_few = f"validation images to be sure of a recall of {wanted:.1%}"
    if not assured:
        raise InputError(
            f"No label has enough {too_few}: the most frequent has {max(sizes.values()):,}. Ask "
            "for a lower --recall."
        )
    if kept := [f"{name} ({size:,})" for name, size in sizes.items() if name not in assured]:
        _log.warning(
            "These labels keep their thresholds, because they have too few %s: %s.",
            *(too_few, ", ".join(kept)),
        )
    return tuple(logit_thresholds.tolist()), assured


def _from_dataset(model: FittedModel, data: Dataset | None) -> dict[str, Answers] | None:
    """Return the model's answers for `val` and `test`, or None if its dataset is not found."""
    card = model.card
    found = find_training_data(card.fingerprint, card.data, data)
    if found is None:
        return None

    dataset = found.dataset
    margins = finite_margins(model, dataset)
    if dataset.given_folds is not None and dataset.given_folds.max() + 1 != card.folds:
        # The model is from before IPD kept its published folds, or has no folds at all.
        dataset = dataclasses.replace(dataset, given_folds=None)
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
