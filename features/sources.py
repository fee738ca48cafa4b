"""What `--data` can name."""

from pathlib import Path

from privtune.core.errors import InputError
from privtune.features.dataset import Dataset
from privtune.features.demo import demo_dataset
from privtune.features.store import MANIFEST, load_dataset


def open_dataset(data: str | Path | Dataset) -> Dataset:
    """Return the dataset in the folder `data`, or the synthetic one for the name `demo`.

    One never stands in for another: where `demo` is also a folder with other data, the name
    is refused. A `Path` is always a folder.
    """
    if isinstance(data, Dataset):
        return data
    folder = Path(data)
    if data == "demo":
        demo = demo_dataset()
        if (folder / MANIFEST).is_file() and load_dataset(folder).fingerprint != demo.fingerprint:
            raise InputError(
                "demo: both the built-in data and a folder here with other data. "
                "Write ./demo for the folder, or rename it."
            )
        return demo
    if not folder.exists():
        raise InputError(
            f"{data}: no such dataset folder. Make one with `privtune data import`, "
            "or use `demo` for synthetic data."
        )
    return load_dataset(folder)
