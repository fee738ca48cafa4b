"""Which photos make up the dataset, under which names and with which labels."""

import logging
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from privtune.core.errors import InputError
from privtune.core.storage import s3_address
from privtune.core.words import counted
from privtune.dataset.assignments import Assignments
from privtune.dataset.dataset import TAGS, Dataset
from privtune.dataset.spelling import SPLIT_SPELLINGS, class_key
from privtune.features.extraction.photo_tags import NO_TAGS, TagsByImage, tags_by_image
from privtune.features.importing.class_choice import ClassChoice
from privtune.features.importing.labels import (
    Labelling,
    encode_labels,
    read_labels,
)
from privtune.features.importing.splitting import Division, divide_images
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource
from privtune.features.importing.tags import read_tags
from privtune.features.opening import NAMES, open_dataset
from privtune.features.photos.discovery import Photo, Skipped, find_photos
from privtune.features.photos.names import PhotoMatcher

log = logging.getLogger("privtune")

UNLABELLED = "none"
"""The value of `--labels` for photos without labels, whatever their folders are called."""


@dataclass(frozen=True)
class Selection:
    """The photos to extract, with their labels."""

    root: Path
    photos: dict[str, Photo]
    """Each photo, by the name that its image has in the dataset."""
    skipped: list[Skipped]
    labelling: Labelling
    """It is empty if the photos have no labels."""
    label_dataset: Dataset | None = None
    """The dataset that the labels come from, if they come from one."""
    tags: TagsByImage | None = None
    """It is None if neither the user nor the labels' dataset gave tags."""

    def divide(
        self, digests: Mapping[str, str | None], earlier: Assignments | None = None
    ) -> Division:
        """Return the labels and splits of the images in `digests`, by the hash of each photo."""
        if not self.labelling.labels:
            return Division.unlabelled(sorted(digests))
        labels = {image: self.labelling.labels[image] for image in digests}
        labelling = replace(self.labelling, labels=labels)
        return divide_images(labelling, digests, earlier)


def select_photos(
    root: Path,
    labels: str | TableSource | Dataset | None,
    choice: ClassChoice,
    out: Path,
    columns: Columns,
    tags: str | TableSource | None = None,
    tag_separator: str | None = None,
) -> Selection:
    """Pair the photos in `root` with a label table, a dataset's labels, or their class folders.

    Their tags come from the table `tags`, or else from the labels' dataset.
    """
    has_tag_table = tags is not None and tags != NO_TAGS
    if tag_separator and not has_tag_table:
        raise InputError("--tag-separator needs --tags FILE.")

    photos, skipped, sidecars = find_photos(root, ignored=out)
    if sidecars:
        kinds = ", ".join(f"{count:,} {suffix}" for suffix, count in sidecars.most_common())
        files = counted(sidecars.total(), "file")
        log.info("%s: left out %s of tables or notes (%s).", root, files, kinds)
    photos_by_name = {photo.name: photo for photo in photos}
    unlabelled = Selection(root, photos_by_name, skipped, Labelling(root))

    if labels != UNLABELLED and isinstance(labels, str | Path) and _names_a_dataset(labels):
        labels = open_dataset(labels)
    if labels == UNLABELLED:
        selection = unlabelled
    elif labels is None:
        selection = _label_by_folders(unlabelled, choice)
    elif isinstance(labels, Dataset):
        selection = _label_by_dataset(unlabelled, labels, choice, columns)
    else:
        selection = _label_by_table(unlabelled, labels, choice, columns)

    images = list(selection.photos)
    if has_tag_table:
        table_tags = tags_by_image(images, read_tags(tags, images, columns, tag_separator))
        selection = replace(selection, tags=table_tags)
    elif tags is None and isinstance(labels, Dataset) and TAGS in labels.words:
        selection = replace(selection, tags=tags_by_image(labels.images, labels.words[TAGS]))

    # These two calls report what is wrong with the labels before any network runs.
    if labels != UNLABELLED:
        columns.check_all_found([labels or root, tags] if has_tag_table else [labels or root])
    selection.divide(dict.fromkeys(selection.photos))
    return selection


def _names_a_dataset(labels: str | Path) -> bool:
    return labels in NAMES or bool(s3_address(labels)) or Path(labels).is_dir()


def _label_by_table(
    unlabelled: Selection, table: str | TableSource, choice: ClassChoice, columns: Columns
) -> Selection:
    source = Path(table) if isinstance(table, str) else table
    labelling = read_labels(source, columns, choice)
    # The classes are checked first, so that a fault in them is not put down to missing photos.
    encode_labels(labelling)
    photos, skipped = _match_photos(unlabelled, labelling.labels, source=str(table))
    return Selection(unlabelled.root, photos, skipped, labelling)


def _label_by_dataset(
    unlabelled: Selection, dataset: Dataset, choice: ClassChoice, columns: Columns
) -> Selection:
    if dataset.target is None:
        raise InputError(f"{dataset.name}: has no labels.")
    labels = dict(
        zip(dataset.images, dataset.target.names_of(dataset.labels).tolist(), strict=True)
    )
    splits = dict(zip(dataset.images, dataset.splits.tolist(), strict=True))
    choice = _choice_for(dataset, choice)

    groups = {}
    if dataset.group_names and "group" not in columns.named:
        names = zip(dataset.images, dataset.group_names, strict=True)
        groups = {image: name for image, name in names if name}
    folds = {}
    if dataset.given_folds is not None and "fold" not in columns.named:
        folds = dict(zip(dataset.images, dataset.given_folds.tolist(), strict=True))

    labelling = Labelling(Path(dataset.name), labels, splits, groups, folds, choice)
    photos, skipped = _match_photos(unlabelled, labels, source=dataset.name)
    return Selection(unlabelled.root, photos, skipped, labelling, dataset)


def _choice_for(dataset: Dataset, given: ClassChoice) -> ClassChoice:
    """Return the dataset's own classes or labels, unless the user puts its classes in new order."""
    classes = dataset.classes or ()
    has_two = len(classes) == 2 and not dataset.multi_label
    if given in (ClassChoice(), ClassChoice(multi_label=dataset.multi_label)):
        if has_two:
            return ClassChoice(positive=classes[1])
        return ClassChoice(classes=classes, multi_label=dataset.multi_label)
    if given.multi_label or dataset.multi_label or not (has_two or given.classes):
        raise InputError(
            f"{dataset.name}: its labels are of another kind, and come as they are. Leave out "
            "--positive, --classes and --multi-label."
        )
    return given


def _match_photos(
    unlabelled: Selection, images: Collection[str], source: str
) -> tuple[dict[str, Photo], list[Skipped]]:
    """Return the photo of each labelled image that has one, and all that is left out."""
    matcher = PhotoMatcher(unlabelled.photos, unlabelled.root)
    photos: dict[str, Photo] = {}
    skipped = list(unlabelled.skipped)
    for image in images:
        photo_name = matcher.match(image, source)
        if photo_name is None:
            skipped.append(Skipped(image, "a label with no photo"))
        else:
            photos[image] = unlabelled.photos[photo_name]
    if not photos:
        raise InputError(
            f"{source}: no label names a photo in {unlabelled.root}. The first label is for "
            f"{next(iter(images))!r}, and the first photo is {next(iter(unlabelled.photos))!r}."
        )

    matched = set(photos.values())
    for name, photo in unlabelled.photos.items():
        if photo not in matched:
            skipped.append(Skipped(name, "a photo with no label"))
    return photos, skipped


def _label_by_folders(unlabelled: Selection, choice: ClassChoice) -> Selection:
    """Take labels and splits from the folders on a photo's path, as in `train/private/1.jpg`.

    Unless two classes have photos or the user has listed the classes, the photos stay unlabelled.
    """
    root = unlabelled.root
    if choice.multi_label:
        raise InputError(f"{root}: a folder gives a photo one class. --multi-label needs --labels.")
    folders_by_photo = {name: name.casefold().split("/")[:-1] for name in unlabelled.photos}
    classes = _class_folders(root, folders_by_photo.values(), choice)

    labels: dict[str, str] = {}
    splits: dict[str, int] = {}
    skipped = list(unlabelled.skipped)
    for name, folders in folders_by_photo.items():
        classes_on_path = classes.intersection(folders)
        if len(classes_on_path) != 1:
            skipped.append(Skipped(name, "not in exactly one class folder"))
            continue
        labels[name] = classes_on_path.pop()
        for folder in folders:
            if folder in SPLIT_SPELLINGS:
                splits[name] = SPLIT_SPELLINGS[folder]
    if len(set(labels.values())) < 2 and not choice.classes:
        return unlabelled

    without_split = labels.keys() - splits.keys()
    if splits and without_split:
        raise InputError(
            f"{root}: some photos are in train, val or test folders, but {min(without_split)} "
            "is not."
        )
    photos = {name: unlabelled.photos[name] for name in labels}
    labelling = Labelling(root, labels, splits, choice=choice)
    encode_labels(labelling)  # This refuses a listed class that has no folder.
    return Selection(root, photos, skipped, labelling)


def _class_folders(root: Path, paths: Collection[list[str]], choice: ClassChoice) -> set[str]:
    """Return the listed classes, `public` and `private`, or the positive one and its neighbour."""
    if listed := set(map(class_key, choice.classes)):
        folders = {folder for path in paths for folder in path}
        return {folder for folder in folders if class_key(folder) in listed}

    positive = choice.positive
    if positive is None:
        return {"public", "private"}

    wanted = positive.strip().casefold()
    parents = {tuple(path[: path.index(wanted)]) for path in paths if wanted in path}
    classes = set()
    for path in paths:
        for depth, folder in enumerate(path):
            if tuple(path[:depth]) in parents:
                classes.add(folder)
    if len(classes) != 2:
        raise InputError(
            f"{root}: --positive {positive} needs --labels, or a folder of that name with "
            "exactly one other beside it. Name more classes with --classes."
        )
    return classes
