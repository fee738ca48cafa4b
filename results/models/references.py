"""What a command's MODEL names: a model folder, a search folder, or `OUT@N`."""

import dataclasses
import logging
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from privtune.core.errors import InputError
from privtune.core.storage import readable, s3_address, shown
from privtune.features import Dataset
from privtune.inference.card import CARD_FILE, model_files
from privtune.inference.model import FittedModel
from privtune.results.models.rows import NO_MODEL_YET, model_of_row, ranked_names
from privtune.results.models.training_data import current_data_path
from privtune.results.models.upgrade import upgraded_model
from privtune.results.store.folder import MANIFEST, SearchFolder

_MAX_ROW_DIGITS = 9

_log = logging.getLogger("privtune")


@dataclass(frozen=True)
class ModelReference:
    """A model that has been located, and not yet read."""

    location: str
    """The folder or the address on S3, without the row."""
    folder: Path
    """A local folder with its content."""
    row: int | None = None
    """A row of the search's summary, counted from 1."""

    def __str__(self) -> str:
        return self.location if self.row is None else f"{self.location}@{self.row}"

    @property
    def search(self) -> SearchFolder | None:
        """The search that this names, or whose `model` folder it names."""
        for folder in (self.folder, self.folder.resolve().parent):
            search = SearchFolder(folder)
            is_meant = folder == self.folder or search.model == self.folder.resolve()
            if is_meant and search.manifest_file.is_file():
                return search
        return None

    def open(self, data: str | Path | Dataset | None = None) -> FittedModel:
        """Read the model, or make it from its run. Nothing is written.

        Args:
            data: what may be the training data, which only an earlier format or a run with lost
                parts needs.
        """
        is_model_folder = (self.folder / CARD_FILE).exists()
        is_search = (self.folder / MANIFEST).exists()
        if is_model_folder or (not is_search and model_files(self.folder)):
            if self.row is not None:
                raise InputError(f"{self}: {self.location} is one model. Only a search has rows.")
            model = FittedModel.load(self.folder)
        else:
            model = self._open_search(data)
        return upgraded_model(self._with_moved_data(model), self.search, data).check()

    def _open_search(self, data: str | Path | Dataset | None) -> FittedModel:
        search = SearchFolder(self.folder)
        has_summary = search.summary_file.exists()
        if self.row is None and (search.model / CARD_FILE).exists():
            # It is read in any case, so that damage to it is refused and not passed over.
            model = FittedModel.load(search.model)
            if _is_first_row(search, model):
                return model

        # If the folder is no search either, reading its manifest raises the error that says so.
        search.manifest()
        if not has_summary and next(search.records(), None) is None:
            raise InputError(f"{self}: {NO_MODEL_YET}")
        try:
            return model_of_row(search, 1 if self.row is None else self.row, data)
        except InputError as error:
            raise InputError(f"{self}: {error}") from None

    def _with_moved_data(self, model: FittedModel) -> FittedModel:
        """A model in a project that has moved learns where its dataset is now."""
        data = current_data_path(model.card.data, model.card.fingerprint, self.folder)
        return dataclasses.replace(model, card=dataclasses.replace(model.card, data=data))


def _is_first_row(search: SearchFolder, model: FittedModel) -> bool:
    """Say whether a search's stored model is still its best. It is not while the search runs on."""
    try:
        return ranked_names(search)[:1] in ([], [model.card.configuration])
    except InputError:
        # A search's model does not depend on its summary, so one that cannot be read is no fault.
        return True


def locate(reference: str | Path) -> ModelReference:
    """Return what MODEL names. A folder whose own name has an `@` comes before a row."""
    text = shown(reference)
    location, at_sign, row = text.rpartition("@")
    if not (at_sign and location) or "/" in row:
        return ModelReference(text, _existing(text))

    is_number = row.isdecimal() and len(row) <= _MAX_ROW_DIGITS
    follows_a_search = Path(location, MANIFEST).exists()
    with suppress(InputError):
        folder = _existing(text)
        if (folder / CARD_FILE).exists() or (folder / MANIFEST).exists():
            if is_number and follows_a_search:
                _log.warning("%s is taken as a folder. The row is %s/@%s.", text, location, row)
            return ModelReference(text, folder)

    if is_number:
        location = s3_address(location) or str(Path(location))
        return ModelReference(location, _existing(location), int(row))
    if follows_a_search:
        raise InputError(f"{text}: a row is a number from 1, as in {location}@2.")
    return ModelReference(text, _existing(text))


def _existing(location: str) -> Path:
    folder = readable(location)
    if not folder.is_dir():
        raise InputError(f"{location}: no such model or search folder.")
    return folder
