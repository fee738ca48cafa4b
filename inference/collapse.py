"""The warning about a model that gives all, or nearly all, images the same class."""

import logging

from privtune.inference.card import ModelCard

COLLAPSED_SHARE = 0.8
"""A model gets the warning if it gives one answer to this share of each class. A share of all the
images would not do, because a good model gives nearly all of them one answer if a class is rare."""

_log = logging.getLogger("privtune")


def warn_if_collapsed(card: ModelCard) -> None:
    """Warn if a model hardly tells the two classes of validation images apart."""
    recalls = (card.metrics["val_recall_negative"], card.metrics["val_recall"])
    for answer, other in ((0, 1), (1, 0)):
        correctly = recalls[answer]
        wrongly = 1 - recalls[other]
        if min(correctly, wrongly) < COLLAPSED_SHARE:
            continue

        state = "collapsed" if correctly == wrongly == 1 else "nearly collapsed"
        _log.warning(
            "%s",
            f"The model {card.configuration} has {state}: it says {card.classes[answer]!r} for "
            f"{correctly:.0%} of the {card.classes[answer]} validation images, and also for "
            f"{wrongly:.0%} of the {card.classes[other]} ones. {_advice(card)}",
        )


def _advice(card: ModelCard) -> str:
    if card.wanted_recall is not None:
        return "Ask for a --recall nearer to its own, or export a better model."
    return (
        "An objective such as val_recall rewards that: rank by val_balanced_accuracy or val_auc, "
        "and then use `privtune export --recall`. Otherwise, try weighted_loss, tune_threshold or "
        "more epochs."
    )
