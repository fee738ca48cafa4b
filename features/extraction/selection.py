"""Which photos make up the dataset, under which names and with which labels."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.features.dataset import Dataset
from privtune.features.extraction.photos import Photo, Skipped, find_photos
from privtune.features.importing.columns import Columns
from privtune.features.importing.labels import SPLIT_SPELLINGS, Labels, encode_labels, read_labels
from privtune.features.sources import NAMES, open_dataset

UNLABELLED = "none"


@dataclass(frozen=True)
class Selection:
    root: Path
    photos: dict[str, Photo]
    """By image name."""
    skipped: list[Skipped]
    labels: dict[str, str]
    """Empty where the photos have none."""
    splits: dict[str, int]
    positive: str | None
    lender: Dataset | None
    """The dataset whose labels these are."""

    def encode(self, images: Collection[str]) -> Labels:
        """Return the labels and splits of those `images` that made it into the dataset."""
        if not self.labels:
            nothing = np.full(len(images), -1, np.int8)
            return Labels(sorted(images), None, nothing, nothing)
        labels = {image: self.labels[image] for image in images}
        return encode_labels(self.root, labels, self.splits, self.positive)


def select(
    root: Path,
    labels: str | Path | Dataset | None,
    positive: str | None,
    out: Path,
    columns: Columns,
) -> Selection:
    """Pair the photos in `root` with a label table, a dataset's labels, or their class folders."""
    photos, skipped = find_photos(root, ignored=out)
    if labels == UNLABELLED:
        return Selection(root, {photo.name: photo for photo in photos}, skipped, {}, {}, None, None)
    if isinstance(labels, str | Path) and (
        labels in NAMES or s3_address(labels) or Path(labels).is_dir()
    ):
        labels = open_dataset(labels)
    lender = labels if isinstance(labels, Dataset) else None
    if labels is None:
        known, splits = _from_folders(root, photos, positive)
        named = {photo.name: photo for photo in photos if photo.name in known or not known}
        no_label = "not in exactly one class folder"
    else:
        known, splits, positive = _from_source(labels, positive, columns)
        source = labels.name if isinstance(labels, Dataset) else str(labels)
        named = _match(source, known, photos, root)
        skipped += [
            Skipped(image, "a label with no photo") for image in known if image not in named
        ]
        no_label = "a photo with no label"
    columns.check_seen([labels or root])
    used = set(named.values())
    skipped += [Skipped(photo.name, no_label) for photo in photos if photo not in used]
    selection = Selection(root, named, skipped, known, splits, positive, lender)
    selection.encode(named)  # what is wrong with the labels is said before any work
    return selection


def _from_source(
    labels: str | Path | Dataset, positive: str | None, columns: Columns
) -> tuple[dict[str, str], dict[str, int], str | None]:
    if not isinstance(labels, Dataset):
        known, splits = read_labels(Path(labels), columns)
        encode_labels(Path(labels), known, splits, positive)  # so that an error names the table
        return known, splits, positive
    dataset = labels
    if dataset.classes is None:
        raise InputError(f"{dataset.name}: has no labels.")
    names = (dataset.classes[label] for label in dataset.labels)
    return (
        dict(zip(dataset.images, names, strict=True)),
        dict(zip(dataset.images, dataset.splits.tolist(), strict=True)),
        positive or dataset.classes[1],
    )


def _from_folders(
    root: Path, photos: list[Photo], positive: str | None
) -> tuple[dict[str, str], dict[str, int]]:
    """The classes are `public` and `private`, or the `positive` folder and the one beside it."""
    paths = {photo.name: photo.name.casefold().split("/")[:-1] for photo in photos}
    classes = {"public", "private"}
    if positive is not None:
        wanted = positive.strip().casefold()
        parents = {tuple(path[: path.index(wanted)]) for path in paths.values() if wanted in path}
        classes = {
            path[depth]
            for path in paths.values()
            for depth in range(len(path))
            if tuple(path[:depth]) in parents
        }
        if len(classes) != 2:
            raise InputError(
                f"{root}: --positive {positive} needs --labels, or a folder of that name with "
                "exactly one other beside it."
            )
    labels: dict[str, str] = {}
    splits: dict[str, int] = {}
    for name, path in paths.items():
        if len(found := classes.intersection(path)) == 1:
            (labels[name],) = found
            splits.update((name, SPLIT_SPELLINGS[p]) for p in path if p in SPLIT_SPELLINGS)
    if len(set(labels.values())) < 2:
        return {}, {}
    if splits and (outside := labels.keys() - splits.keys()):
        raise InputError(
            f"{root}: some photos are in train, val or test folders, but {min(outside)} is not."
        )
    return labels, splits


def _match(
    source: str, images: Collection[str], photos: list[Photo], root: Path
) -> dict[str, Photo]:
    """A label names a photo by the end of its path, with or without the extension."""
    # From the most exact reading of a name to the least.
    readings: list[dict[str, list[Photo]]] = [defaultdict(list) for _ in range(4)]
    for photo in photos:
        for whole, ending in _endings(photo.name):
            readings[0 if whole else 1][ending].append(photo)
            readings[2 if whole else 3][ending.casefold()].append(photo)

    matched: dict[str, Photo] = {}
    image_of: dict[Photo, str] = {}
    for image in images:
        path = PurePosixPath(image.replace("\\", "/")).as_posix()
        # A path may also start above the folder, or on another machine.
        below = f"/{path}".rpartition(f"/{root.resolve().name}/")[2]
        tries = (
            (n if at < 2 else n.casefold(), r)
            for n in (path, below)
            for at, r in enumerate(readings)
        )
        found = next((reading[name] for name, reading in tries if name in reading), None)
        if not found:
            continue
        if len(found) > 1:
            raise InputError(
                f"{source}: {image!r} could be {found[0].name} or {found[1].name}. "
                "Write its folder and extension too."
            )
        if (other := image_of.setdefault(found[0], image)) != image:
            raise InputError(f"{source}: {other!r} and {image!r} are both {found[0].name}.")
        matched[image] = found[0]
    if not matched:
        raise InputError(
            f"{source}: no label names a photo in {root}. The first label is for "
            f"{next(iter(images))!r}, and the first photo is {photos[0].name!r}."
        )
    return matched


def _endings(name: str) -> Iterator[tuple[bool, str]]:
    """Yield each ending of a path, and whether it is the whole path."""
    parts = name.split("/")
    for start in range(len(parts)):
        ending = "/".join(parts[start:])
        yield start == 0, ending
        yield start == 0, ending.rpartition(".")[0]
