"""Giving a model the thresholds for a wanted recall or accuracy, and measuring it again."""

import dataclasses
import logging
import math

import numpy as np
from scipy.special import logit

from privtune.core.errors import InputError
from privtune.dataset.assignments import TEST, VAL
from privtune.dataset.confusion import ClassConfusion
from privtune.dataset.measures import Answers, count_measures
from privtune.dataset.spelling import class_key
from privtune.dataset.target import Threshold
from privtune.features import Dataset
from privtune.inference.card import ModelCard
from privtune.inference.evaluation.intervals import Answered, estimate_answered
from privtune.inference.evaluation.labelled import finite_margins
from privtune.inference.evaluation.threshold import CONFIDENCE, threshold_for_recall
from privtune.inference.evaluation.unsure_range import range_for_accuracy
from privtune.inference.model import FittedModel
from privtune.inference.unsure import UNSURE, unsure_among
from privtune.models.inputs.examples import Examples
from privtune.results.models.references import ModelReference
from privtune.results.models.training_data import find_training_data
from privtune.results.store.folder import SearchFolder
from privtune.results.store.images import HeldOutImages, read_margins

_ROUNDING = 0.01
"""How far a validation measure may be from the stored one, as it may on another device."""
_MAX_LOGIT = 750.0
"""It stands for the log odds of the probabilities 0 and 1, since JSON has no infinity."""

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
    held_out = _held_out(model, reference, data, "--recall")
    choose = _for_each_label if card.positive is None else _for_the_positive_class
    logit_threshold, assured = choose(card, held_out["val"], wanted)
    if card.unsure_range:
        _log.warning("%s: --recall replaces its range, so the export is never unsure.", reference)
    moved = _with_threshold(card, logit_threshold, held_out)
    new_card = dataclasses.replace(
        moved, wanted_recall=wanted, wanted_accuracy=None, unsure_range=None
    )
    return new_card, assured


def with_accuracy(
    model: FittedModel, wanted: float, reference: ModelReference, data: Dataset | None
) -> tuple[ModelCard, dict[str, Answered]]:
    """Return the card with a range of `unsure` answers, and how it does on `val` and `test`.

    Only the validation images decide the range.
    """
    card = model.card
    _check_can_be_unsure(card, reference)
    held_out = _held_out(model, reference, data, "--accuracy")
    val = held_out["val"]
    if card.positive is None:
        # Thresholds that favour rare classes cost accuracy, so the most probable class is taken.
        val = Answers.at(0.0, val.labels, val.margins, val.groups)

    unsure_range, assured = range_for_accuracy(val, wanted)
    if assured < wanted:
        best = math.floor(1000 * assured) / 1000
        advice = f"The best that they support is --accuracy {best:g}."
        if not best:
            advice = "They support no accuracy at all."
        raise InputError(
            f"{reference}: its {len(val.labels):,} validation images cannot assure an accuracy of "
            f"{100 * wanted:g}%, however few of them it answers. {advice}"
        )

    logit_threshold = 0.0
    if card.positive is not None:
        # Anywhere within the range, the threshold gives the right class on either side of it.
        low, high = logit(unsure_range).clip(-_MAX_LOGIT, _MAX_LOGIT)
        logit_threshold = float(np.clip(card.cut, low, high))
    if card.wanted_recall is not None:
        _log.warning("%s: --accuracy replaces the recall that it was exported for.", reference)
    new_card = dataclasses.replace(
        card if logit_threshold == card.cut else _with_threshold(card, logit_threshold, held_out),
        wanted_recall=None,
        wanted_accuracy=wanted,
        unsure_range=unsure_range,
    )

    _warn_of_classes_never_given(new_card, val)
    answered = {}
    for split, old in held_out.items():
        answers = Answers.at(logit_threshold, old.labels, old.margins, old.groups)
        answered[split] = estimate_answered(answers, unsure_among(old.margins, unsure_range))
    return new_card, answered


def _check_can_be_unsure(card: ModelCard, reference: ModelReference) -> None:
    if card.multi_label:
        raise InputError(
            f"{reference}: gives an image any number of {card.target.summary}, and never giving a "
            "rare one is accurate already. Leave out --accuracy. --recall sets their thresholds."
        )
    for name in card.classes:
        if class_key(name) == UNSURE:
            raise InputError(
                f"{reference}: has the class {name!r}, which could not be told from the answer "
                "that --accuracy adds. Rename the class in the labels, and search again."
            )


def _warn_of_classes_never_given(card: ModelCard, val: Answers) -> None:
    is_answered = ~unsure_among(val.margins, card.unsure_range)
    given = set(card.target.names_of(card.target.decide(val.margins[is_answered], card.cut)))
    if never := [name for name in card.classes if name not in given]:
        _log.warning(
            "At this accuracy, the model calls no validation image %s.",
            " or ".join(map(repr, never)),
        )


def _held_out(
    model: FittedModel, reference: ModelReference, data: Dataset | None, option: str
) -> dict[str, Answers]:
    """Return the model's answers for `val` and `test`, which `option` needs."""
    card = model.card
    from_search = _from_search(card, reference.search)
    # The dataset gives exact scores, but only the search is sure to have the run's own folds.
    has_folds = card.folds is not None and card.folds > 1
    held_out = (has_folds and from_search) or _from_dataset(model, data) or from_search
    if held_out is None:
        raise InputError(
            f"{reference}: {option} needs the validation images of {card.dataset} as it was, "
            "which is not found. Give it with --data, or export from the search folder."
        )
    if held_out is not from_search and card.folds != 1:
        _check_same_validation(reference, card, held_out["val"])
    return held_out


def _with_threshold(
    card: ModelCard, logit_threshold: Threshold, held_out: dict[str, Answers]
) -> ModelCard:
    """Return the card with another threshold, and the measures that it gives."""
    counts = {
        split: Answers.at(logit_threshold, answers.labels, answers.margins).confusion
        for split, answers in held_out.items()
    }
    metrics = dict(card.metrics)
    for split, confusion in counts.items():
        metrics |= {f"{split}_{name}": value for name, value in count_measures(confusion).items()}
    val = counts["val"]
    return dataclasses.replace(
        card,
        cut=logit_threshold,
        threshold=card.target.threshold(logit_threshold),
        metrics=metrics,
        val_confusion=val.matrix if isinstance(val, ClassConfusion) else None,
    )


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
