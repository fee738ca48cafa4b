"""The warning about a model that gives all, or nearly all, images the same answer."""

import logging
from collections.abc import Iterator

import numpy as np

from privtune.inference.card import ModelCard

COLLAPSED_SHARE = 0.8
"""A model gets the warning if it gives one answer to this share of each class. A share of all the
images would not do, because a good model gives nearly all of them one answer if a class is rare."""

_log = logging.getLogger("privtune")


def warn_if_collapsed(card: ModelCard) -> None:
    """Warn if a model hardly tells the classes of the validation images apart."""
    for least_share, finding in _answers(card):
        if least_share >= COLLAPSED_SHARE:
            state = "collapsed" if least_share == 1 else "nearly collapsed"
            _log.warning(
                "The model %s has %s: %s. %s", card.configuration, state, finding, _advice(card)
            )


def _answers(card: ModelCard) -> Iterator[tuple[float, str]]:
    """Yield, for each answer, the least share of a class that gets it, and that in words."""
    if card.val_confusion:
        matrix = np.array([row for row in card.val_confusion if any(row)])
        shares = (matrix / matrix.sum(axis=1, keepdims=True)).min(axis=0).tolist()
        for name, share in zip(card.classes, shares, strict=True):
            yield share, f"it says {name!r} for {share:.0%} or more of each class in validation"
        return

    recalls = (card.metrics["val_recall_negative"], card.metrics["val_recall"])
    for answer, other in ((0, 1), (1, 0)):
        correctly = recalls[answer]
        wrongly = 1 - recalls[other]
        if card.multi_label:
            verb, states = ("withholds", "gives")[answer], ("lack", "have")
            finding = (
                f"on average it {verb} a label for {correctly:.0%} of the validation images that "
                f"{states[answer]} it, and also for {wrongly:.0%} of those that {states[other]} it"
            )
        else:
            finding = (
                f"it says {card.classes[answer]!r} for {correctly:.0%} of the "
                f"{card.classes[answer]} validation images, and also for {wrongly:.0%} of the "
                f"{card.classes[other]} ones"
            )
        yield min(correctly, wrongly), finding


def _advice(card: ModelCard) -> str:
    if card.wanted_accuracy is not None:
        return "Ask for a higher --accuracy, or export a better model."
    if card.val_confusion:
        return (
            "Rank by val_balanced_accuracy, and try weighted_loss, tune_threshold or more epochs."
        )
    if card.wanted_recall is not None:
        return "Ask for a --recall nearer to its own, or export a better model."
    return (
        "An objective such as val_recall rewards that: rank by val_balanced_accuracy or val_auc, "
        "and then use `privtune export --recall`. Otherwise, try weighted_loss, tune_threshold or "
        "more epochs."
    )
