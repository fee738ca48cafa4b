"""study.log, the search as an Optuna journal that other programs can follow while it grows.

A reader such as Optuna's dashboard remembers how far it has read, so the file is only appended to.
A journal cannot change a finished trial. When one is out of date, the study is deleted, which is
an entry too, and begun again under the same name.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import optuna
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial

from privtune.search.planning.study import create_study, quiet
from privtune.search.spec.definition import Spec

_OBJECTIVES = "objectives"
"""The study's attribute that says what its values are."""
_STALE_LOCK_SECONDS = 5
"""After this long, the lock of a process that was killed while it appended is broken."""


class Journal:
    def __init__(self, file: Path, spec: Spec) -> None:
        self._file = file
        self._spec = spec

    def replace(self, trials: Sequence[FrozenTrial]) -> None:
        """Make the study hold exactly these trials."""
        with quiet():
            storage = self._open()
            study = self._study_in(storage)
            wanted = {_name(trial): _content(trial) for trial in trials}
            stored = study.get_trials(deepcopy=False)
            is_current = all(wanted.get(_name(trial)) == _content(trial) for trial in stored)
            if not is_current or study.user_attrs.get(_OBJECTIVES) != list(self._spec.objectives):
                optuna.delete_study(study_name=self._spec.name, storage=storage)
                study = self._study_in(storage)
            _add_missing(study, trials)

    def extend(self, trials: Sequence[FrozenTrial]) -> None:
        """Add those trials that the study lacks. The others keep the values that they have."""
        with quiet():
            _add_missing(self._study_in(self._open()), trials)

    def _open(self) -> JournalStorage:
        """Open the journal. A damaged one is begun again, since the records hold all of it."""
        if _ends_within_a_line(self._file):
            self._file.unlink()
        try:
            return self._storage()
        except (ValueError, KeyError, TypeError):
            self._file.unlink()
            return self._storage()

    def _storage(self) -> JournalStorage:
        lock = JournalFileOpenLock(str(self._file), _STALE_LOCK_SECONDS)
        return JournalStorage(JournalFileBackend(str(self._file), lock))

    def _study_in(self, storage: JournalStorage) -> optuna.Study:
        if self._spec.name in optuna.get_all_study_names(storage):
            return optuna.load_study(study_name=self._spec.name, storage=storage)
        study = create_study(self._spec, storage=storage)
        study.set_metric_names(list(self._spec.objectives))
        study.set_user_attr(_OBJECTIVES, list(self._spec.objectives))
        return study


def _add_missing(study: optuna.Study, trials: Sequence[FrozenTrial]) -> None:
    stored = {_name(trial) for trial in study.get_trials(deepcopy=False)}
    study.add_trials(trial for trial in trials if _name(trial) not in stored)


def _name(trial: FrozenTrial) -> object:
    return trial.user_attrs.get("configuration")


def _content(trial: FrozenTrial) -> object:
    return trial.state, trial.values, trial.params, trial.distributions


def _ends_within_a_line(file: Path) -> bool:
    if not file.exists() or not file.stat().st_size:
        return False
    with file.open("rb") as opened:
        opened.seek(-1, os.SEEK_END)
        return opened.read(1) != b"\n"
