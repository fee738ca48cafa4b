"""The checkpoints of unfinished runs."""

from pathlib import Path

from privtune.models.config import Run
from privtune.models.training.checkpoint import epoch_of
from privtune.results.store.folder import SearchFolder
from privtune.results.store.records import run_id
from privtune.search.spec.space import config_id


def id_of(run: Run) -> str:
    """Return the id that names a run's files in the search folder."""
    return run_id(config_id(run.config), run.seed, run.fold, run.repeat)


class CheckpointStore:
    """Holds the latest checkpoint of each run that has begun and not ended."""

    def __init__(self, folder: SearchFolder) -> None:
        self._folder = folder

    def epochs_saved(self, run: Run) -> int:
        """Return how many epochs the checkpoint holds, or 0 if it is missing or cut short."""
        file = self._file(run)
        return epoch_of(file) if file.exists() else 0

    def read(self, run: Run) -> bytes:
        return self._file(run).read_bytes()

    def write(self, run: Run, checkpoint: bytes) -> None:
        self._folder.write(self._file(run), checkpoint)

    def delete(self, run: Run) -> None:
        self._folder.delete(self._file(run))

    def _file(self, run: Run) -> Path:
        return self._folder.checkpoints / f"{id_of(run)}.safetensors"
