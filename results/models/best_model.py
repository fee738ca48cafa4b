"""Keeping OUT/model the model of the best run."""

import dataclasses
import logging

from privtune.core.errors import InputError
from privtune.features import Dataset
from privtune.inference.card import CARD_FILE, WEIGHTS_FILE, ModelCard
from privtune.inference.collapse import warn_if_collapsed
from privtune.inference.model import FittedModel
from privtune.results.models.assembly import assemble_model
from privtune.results.models.search_data import SearchData
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import Record
from privtune.results.store.weights import weights_file

_log = logging.getLogger("privtune")


def update_best_model(
    folder: SearchFolder, best: Record, dataset: Dataset | None, may_train: bool
) -> None:
    """Store the best run as the search's model, or else say what the folder holds and why.

    Args:
        dataset: the search's, if it is at hand.
        may_train: whether to train the run again if neither its weights nor its model are left.
    """
    card = _intact_card(folder)
    is_up_to_date = card is not None and card.run == best.id
    try:
        data = SearchData(folder, dataset)
        model = assemble_model(folder, best, data, may_train and not is_up_to_date)
        _keep_weights(folder, best, model)
    except InputError as error:
        if not is_up_to_date:
            _warn_of_outdated_model(folder, card, best, str(error))
    else:
        model.save(folder.model)
        card = model.card

    if card is None:
        return
    if card.run == best.id and card.configuration != best.name:
        _rename_model(folder, best.name)
    warn_if_collapsed(card)


def warn_if_left_over(folder: SearchFolder) -> None:
    """Say so if a search without a finished run still has the model of an earlier spec."""
    if card := _intact_card(folder):
        _log.warning(
            "No run of this space has finished, so %s is still %s of an earlier one.",
            *(folder.model, card.configuration),
        )


def _keep_weights(folder: SearchFolder, best: Record, model: FittedModel) -> None:
    """Store the weights of a run that was trained again, so that it need not be a third time."""
    file = weights_file(folder, best)
    # The card lacks any measure that was installed after the model had been made.
    stored = model.card.metrics
    is_same = all(stored.get(name, value) == value for name, value in best.measures().items())
    if is_same and not file.exists():
        folder.write(file, model.files[WEIGHTS_FILE])


def _rename_model(folder: SearchFolder, name: str) -> None:
    model = FittedModel.load(folder.model)
    card = dataclasses.replace(model.card, configuration=name)
    dataclasses.replace(model, card=card).save(folder.model)


def _intact_card(folder: SearchFolder) -> ModelCard | None:
    if not (folder.model / CARD_FILE).exists():
        return None
    try:
        return ModelCard.read(folder.model)
    except InputError as error:
        _log.warning("The search's model cannot be used as it is. %s", error)
        return None


def _warn_of_outdated_model(
    folder: SearchFolder, card: ModelCard | None, best: Record, cause: str
) -> None:
    if card is None:
        state = "The search has no usable model."
    else:
        state = f"{folder.model} is still {card.configuration} with seed {card.seed}."
    _log.warning(
        "%s The best run, %s with seed %d, is not exported, because %s",
        *(state, best.name, best.seed, cause),
    )
