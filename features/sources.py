"""What `--data` can name."""

from pathlib import Path

from filelock import FileLock

from privtune.core.errors import InputError
from privtune.core.files import cache_folder
from privtune.core.storage import readable, s3_address
from privtune.features.dataset import Dataset
from privtune.features.demo import demo_dataset
from privtune.features.importing.fetch import RELEASES, fetch_dataset
from privtune.features.store import MANIFEST, load_dataset

NAMES = ("demo", *RELEASES)
DATASET_FILES = (MANIFEST, ".parquet")
"""The endings of the files that make a dataset."""


def open_dataset(data: str | Path | Dataset) -> Dataset:
    """Return the dataset in the folder or at the s3:// address `data`, or a built-in one.

    `privacyalert` and `ipd` are downloaded at their first use. One never stands in for another: a
    folder with such a name is used if it holds that very data, and refused if not. A `Path` is
    always a folder.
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
        return demo_dataset() if name == "demo" else _published(name)
    local = load_dataset(folder)
    made = local.provenance.get("source"), local.provenance.get("published")
    if made != (("demo", None) if name == "demo" else ("fetch", name)):
        raise InputError(
            f"{data}: both a built-in name and a folder here with other data. "
            f"Write ./{data} for the folder, or rename it."
        )
    return local


def lasting_name(data: str | Path | Dataset) -> str | None:
    """Return what opens the same dataset again from any folder, if anything does."""
    if isinstance(data, Dataset):
        return None
    return s3_address(data) or (
        str(data).casefold() if is_built_in(data) else str(Path(data).resolve())
    )


def is_built_in(data: str | Path) -> bool:
    """Return whether `data` is one of `NAMES`, with no dataset folder of that name here."""
    return isinstance(data, str) and data.casefold() in NAMES and not Path(data, MANIFEST).is_file()


def _published(name: str) -> Dataset:
    folder = cache_folder() / "datasets" / name
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        if (folder / MANIFEST).is_file():
            return load_dataset(folder)
        return fetch_dataset(name, out=folder)
