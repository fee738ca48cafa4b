"""Opening what `--data` names: a folder, an s3:// address or a built-in dataset."""

from pathlib import Path

from filelock import FileLock

from privtune.core.errors import InputError
from privtune.core.files import cache_folder
from privtune.core.storage import readable, s3_address
from privtune.dataset.dataset import Dataset
from privtune.dataset.store import MANIFEST, load_dataset
from privtune.features.demo import demo_dataset
from privtune.features.importing.fetch import RELEASES, fetch_dataset, load_cached

NAMES = ("demo", *RELEASES)
"""The built-in datasets."""
DATASET_FILES = (MANIFEST, ".parquet")
"""The endings of the files that make a dataset."""


def open_dataset(data: str | Path | Dataset) -> Dataset:
    """Return the dataset in the folder or at the s3:// address `data`, or a built-in one.

    `privacyalert` and `ipd` are downloaded at their first use. If the current folder holds a
    dataset under a built-in name, that dataset is used if it is the built-in data, and refused if
    it is other data. A `Path` always means a folder.

    Args:
        data: a folder, an address, `demo`, `privacyalert` or `ipd`. A dataset is returned as it is.
    """
    if isinstance(data, Dataset):
        return data
    if s3_address(data):
        return load_dataset(readable(data))
    folder = Path(data)
    if isinstance(data, Path) or data.casefold() not in NAMES:
        if not folder.exists():
            raise InputError(
                f"{data}: no such dataset folder. Make one with `privtune data import` or "
                f"`privtune extract`, or use one of {', '.join(NAMES)}."
            )
        return load_dataset(folder)

    name = data.casefold()
    if not (folder / MANIFEST).is_file():
        return demo_dataset() if name == "demo" else _open_published(name)

    local = load_dataset(folder)
    if not _is_copy_of_built_in(local, name):
        raise InputError(
            f"{data}: both a built-in name and a folder here with other data. "
            f"Write ./{data} for the folder, or rename it."
        )
    return local


def lasting_name(data: str | Path | Dataset) -> str | None:
    """Return a name that opens the same dataset from any folder. A dataset in memory has none."""
    if isinstance(data, Dataset):
        return None
    if address := s3_address(data):
        return address
    if is_built_in(data):
        return str(data).casefold()
    return str(Path(data).resolve())


def is_built_in(data: str | Path) -> bool:
    """Return whether `data` is one of `NAMES`, with no dataset folder of that name here."""
    return isinstance(data, str) and data.casefold() in NAMES and not Path(data, MANIFEST).is_file()


def _is_copy_of_built_in(dataset: Dataset, name: str) -> bool:
    source = dataset.provenance.get("source")
    published = dataset.provenance.get("published")
    if name == "demo":
        return source == "demo" and published is None
    return source == "fetch" and published == name


def _open_published(name: str) -> Dataset:
    """Open a published dataset from the cache. The lock lets only one process fetch it."""
    folder = cache_folder() / "datasets" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if not (folder / MANIFEST).is_file():
            return fetch_dataset(name, out=folder)
        return load_cached(name, folder)
