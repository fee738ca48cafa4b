"""PrivacyAlert and IPD, from the features that the paper's authors published."""

import csv
import logging
from collections import defaultdict
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from privtune.core.errors import InputError, suggest
from privtune.core.storage import writable
from privtune.core.words import counted
from privtune.dataset.assignments import SPLITS
from privtune.dataset.dataset import SCENES, TAGS, Dataset, Detections, Vectors, distinct_names
from privtune.dataset.store import (
    MANIFEST,
    check_output_folder,
    load_dataset,
    replace_dataset,
    write_once,
)
from privtune.features.downloads import DownloadError
from privtune.features.importing import zenodo
from privtune.features.importing.archives import Archives, Member, files_below
from privtune.features.importing.class_choice import ClassChoice
from privtune.features.importing.labels import EncodedLabels, Labelling, encode_labels
from privtune.features.importing.published_features import (
    Instance,
    read_detections,
    read_node_features,
    read_scenes,
    read_user_tags,
)
from privtune.features.importing.published_folds import with_published_folds
from privtune.features.importing.tags import encode_tags
from privtune.features.published import COCO_CLASSES, SPLIT_SIZES

log = logging.getLogger("privtune")

_PAPER_MIN_CONFIDENCE = 0.6
_ARCHIVE_PREFIXES = {"dets": "objects", "scenes": "scenes", "node_feats": "graphdata"}
"""For each kind of feature file, how the names of its archives start."""
_LABELS_ARCHIVE = "curated_imageprivacy_datasets.zip"
_OFFLINE_SPLIT = -1
"""The split that the label files give to a photo that is no longer online."""


@dataclass(frozen=True)
class _Release:
    """How one data set is laid out in the published archives."""

    collections: tuple[str, ...]
    """The collections of photos that it is made of, as the archives' names spell them."""
    split_column: str
    private_code: int
    """The label that means private. The two data sets use opposite codes."""
    has_user_tags: bool = False
    has_folds: bool = False
    """Whether `split_column` is one of the folds. PrivacyAlert's belong to another split."""

    def archives(self) -> list[str]:
        feature_archives = [
            _archive_name(kind, collection)
            for collection in self.collections
            for kind in _ARCHIVE_PREFIXES
        ]
        return [_LABELS_ARCHIVE, *feature_archives]


RELEASES = {
    "privacyalert": _Release(("privacyalert",), "Original", private_code=1, has_user_tags=True),
    "ipd": _Release(("picalert", "VISPR"), "Fold 0", private_code=0, has_folds=True),
}


def fetch_dataset(
    name: str,
    *,
    out: str | Path,
    source: str | Path | None = None,
    min_confidence: float | None = None,
) -> Dataset:
    """Import `privacyalert` or `ipd` with the paper's splits, write it to `out` and return it.

    IPD keeps its published folds too.

    The archives are checked against the MD5 sums of Zenodo's record. If those in `source` cannot
    be checked, because they are unpacked or the record is out of reach, the dataset is called
    `NAME-unverified` and does not count as the published one. That, and a difference from the
    paper's Table 2, is a warning of the logger `privtune`. Progress is logged at the level INFO.

    Args:
        name: `privacyalert` or `ipd`.
        out: the folder to write the dataset to.
        source: a folder with the archives, or with their unpacked content. Without it they are
            downloaded into the cache.
        min_confidence: count the detections with at least this confidence. Without it, counts come
            from the node features that the authors trained on, if the archives have them.

    Raises:
        InputError: an archive differs from the record, or is not in the published format.
        PrivtuneError: an archive or the record cannot be downloaded.
    """
    name = name.casefold()
    if name not in RELEASES:
        raise InputError(f"{name}: not a published data set. {suggest(name, RELEASES)}")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence {min_confidence}: it should be from 0 to 1.")
    if source is not None and not Path(source).is_dir():
        raise InputError(f"--from {source}: no such folder.")
    check_output_folder(Path(out))

    archive_names = RELEASES[name].archives()
    if source is None:
        files = zenodo.download_archives(archive_names)
        folder = files[0].parent
    else:
        folder = Path(source)
        files = list(files_below(folder))
    verified = _verify([file for file in files if file.name in archive_names], folder)

    # The verified archives come last, so that they count in place of unpacked copies beside them.
    files.sort(key=lambda file: file in verified)
    with ExitStack() as open_archives:
        archives = Archives(files, open_archives)
        dataset = _ReleaseReader(name, archives, str(folder)).read(min_confidence)

    if unverified := archives.files_read - verified:
        dataset = replace(dataset, name=f"{name}-unverified")
        log.warning(
            "%s cannot be checked, so the dataset is called %s and does not count as the paper's. "
            "For that, give --from a folder with only the zip archives as they were published, "
            "and with %s saved as %s.",
            min(unverified),
            dataset.name,
            zenodo.RECORD_URL,
            zenodo.RECORD_FILE,
        )
    else:
        dataset = replace(dataset, provenance={**dataset.provenance, "published": name})
    _save(dataset, out)
    return dataset


def load_cached(name: str, folder: Path) -> Dataset:
    """Open the cache's copy. If it was stored without its folds, they come from its archive."""
    dataset = load_dataset(folder)
    if dataset.given_folds is not None or not RELEASES[name].has_folds:
        return dataset

    archive = zenodo.download_folder() / _LABELS_ARCHIVE
    with ExitStack() as open_archives, suppress(InputError):
        labels = _labels_file(name, Archives([archive], open_archives), str(archive))
        return with_published_folds(dataset, labels)
    log.warning(
        "%s: lacks the published folds, so --folds draws others. To add them, run `privtune data "
        "fetch %s --out %s`.",
        *(folder, name, folder),
    )
    return dataset


def _labels_file(name: str, archives: Archives, where: str) -> Member:
    member = archives.annotations.get((f"curated_{name}", "labels_splits.csv"))
    if member is None:
        raise InputError(
            f"{where}: no curated_{name}/annotations/labels_splits.csv. It is in {_LABELS_ARCHIVE}."
        )
    return member


def _archive_name(kind: str, collection: str) -> str:
    return f"{_ARCHIVE_PREFIXES[kind]}_{collection}.zip"


def _verify(archives: list[Path], folder: Path) -> set[Path]:
    """Return the archives once they have matched Zenodo's record, or none if it is out of reach."""
    if not archives:
        return set()
    try:
        record = zenodo.find_record(folder)
    except DownloadError as error:
        log.info("Zenodo's record of the checksums cannot be downloaded: %s.", error)
        return set()
    for archive in archives:
        record.check(archive)
    return set(archives)


def _save(dataset: Dataset, out: str | Path) -> None:
    """Do as `save_dataset` does, and give a copy in `out` the folds or the mark that it lacks."""
    with writable(out, "import", MANIFEST) as (folder, _):
        write_once(dataset, folder, out)
        stored = load_dataset(folder)
        if "published" in dataset.provenance.keys() - stored.provenance.keys():
            replace_dataset(dataset, folder)
        elif stored.given_folds is None and dataset.given_folds is not None:
            replace_dataset(
                replace(dataset, name=stored.name, provenance=stored.provenance), folder
            )


class _ReleaseReader:
    """Makes the dataset of one release from its archives. Messages name those as `where`."""

    def __init__(self, name: str, archives: Archives, where: str) -> None:
        self._name = name
        self._release = RELEASES[name]
        self._archives = archives
        self._where = where

    def read(self, min_confidence: float | None) -> Dataset:
        labels_file = _labels_file(self._name, self._archives, self._where)
        labels, splits = self._read_labels(labels_file)
        scene_files = self._files_by_image("scenes")
        left_out = self._images_without_scenes(labels, scene_files)
        for image in left_out:
            del labels[image]
        encoded = encode_labels(
            Labelling(Path(self._where), labels, splits, choice=ClassChoice("private"))
        )

        detections, counting = self._read_detections(encoded.images, min_confidence)
        vectors = {}
        if scene_files:
            vectors[SCENES] = self._read_scenes(encoded.images, scene_files)

        self._check_split_sizes(encoded)
        provenance = {"source": "fetch", **counting, "left_out": left_out}
        dataset = Dataset(
            name=self._name,
            **vars(encoded),
            entities=COCO_CLASSES,
            detections=detections,
            vectors=vectors,
            provenance=provenance,
        )
        if self._release.has_folds:
            dataset = with_published_folds(dataset, labels_file)
        return self._with_user_tags(dataset) if self._release.has_user_tags else dataset

    def _with_user_tags(self, dataset: Dataset) -> Dataset:
        """Add the users' tags. The archive's other tags are a network's, and are left out."""
        folder = f"curated_{self._name}"
        positions = {image: position for position, image in enumerate(dataset.images)}
        # The file `overall` repeats those of the splits, and a repeated tag counts once.
        tagging = encode_tags(
            (positions[image], tags)
            for member in self._archives.user_tags.get(folder, {}).values()
            for image, tags in read_user_tags(member)
            if image in positions
        )
        if not tagging.names:
            log.warning(
                "%s has no tags of these images in %s/annotations/tags/user_tags, so the dataset "
                "has no tags. They are in %s.",
                self._where,
                folder,
                _LABELS_ARCHIVE,
            )
            return dataset
        provenance = {**dataset.provenance, "tags": "user_tags"}
        return replace(dataset, words={TAGS: tagging}, provenance=provenance)

    def _read_labels(self, member: Member) -> tuple[dict[str, str], dict[str, int]]:
        """Return each image's label and split."""
        listings: dict[str, set[tuple[int, str]]] = defaultdict(set)
        rows = csv.DictReader(member.text().splitlines())
        for row in rows:
            try:
                split = float(row[self._release.split_column])
                if split == _OFFLINE_SPLIT:
                    continue
                image = PurePosixPath(row["Image Name"].strip()).stem
                code = float(row["Label 2-class"])
                if code not in (0, 1) or split not in (0, 1, 2):
                    raise ValueError(f"label {code:g} in split {split:g}")
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{member.where}, line {rows.line_num}: not in the published format: {error}"
                ) from None
            label = "private" if code == self._release.private_code else "public"
            listings[image].add((int(split), label))
        return _settle_listings(listings, member.where)

    def _files_by_image(self, kind: str) -> dict[str, Member]:
        """Return the feature files of one kind. No two collections share an image's id."""
        files: dict[str, Member] = {}
        absent = []
        for collection in self._release.collections:
            found = self._archives.features.get((collection.casefold(), kind))
            if found:
                files |= found
            else:
                absent.append(collection)

        # An image with no file has no objects. A missing archive would make many images look so.
        if files and absent:
            archive = _archive_name(kind, absent[0])
            raise InputError(f"{self._where}: lacks the content of {archive}.")
        return files

    def _images_without_scenes(
        self, labels: Mapping[str, str], scene_files: Mapping[str, Member]
    ) -> list[str]:
        """Return the images to leave out, with a warning. Without any scene files, all stay."""
        if not scene_files:
            log.warning("%s has no scene files, so the dataset has no scenes.", self._where)
            return []
        images = sorted(labels.keys() - scene_files.keys())
        if images:
            count = counted(len(images), "image")
            log.warning("Left out %s with no scene file, such as %s.", count, images[0])
        return images

    def _read_detections(
        self, images: list[str], min_confidence: float | None
    ) -> tuple[Detections, dict[str, Any]]:
        """Return the detections, and the entries of the provenance on how they were counted."""
        node_files = self._files_by_image("node_feats") if min_confidence is None else {}
        detection_files = self._files_by_image("dets")
        if not any(image in node_files or image in detection_files for image in images):
            archive = _archive_name("dets", self._release.collections[0])
            raise InputError(
                f"{self._where}: no detections of these images. They are in {archive}."
            )

        threshold = _PAPER_MIN_CONFIDENCE if min_confidence is None else min_confidence
        positions: list[int] = []
        instances: list[Instance] = []
        for position, image in enumerate(images):
            if image in node_files:
                in_image = read_node_features(node_files[image])
            elif image in detection_files:
                in_image = read_detections(detection_files[image], threshold)
            else:
                continue
            positions += [position] * len(in_image)
            instances += in_image

        # Node features have no boxes, and a dataset has boxes for all its detections or for none.
        boxes = None if node_files else [instance.box for instance in instances]
        entities = [instance.entity for instance in instances]
        confidences = [instance.confidence for instance in instances]

        counting: dict[str, Any] = {"counts": "node features" if node_files else "detections"}
        without_nodes = [image for image in images if image not in node_files]
        if without_nodes:
            counting["images_counted_from_detections"] = len(without_nodes)
            counting["min_confidence"] = threshold
        return Detections.ordered(positions, entities, confidences, boxes), counting

    def _read_scenes(self, images: list[str], files: Mapping[str, Member]) -> Vectors:
        """Return the scenes' logits, `[images, scenes]`."""
        expected_names, _ = read_scenes(files[images[0]])
        logits = np.empty((len(images), len(expected_names)), np.float32)
        for position, image in enumerate(images):
            names, row = read_scenes(files[image])
            if names != expected_names:
                raise InputError(
                    f"{files[image].where}: names other scenes than the files before it."
                )
            logits[position] = row
        return Vectors.of(logits, distinct_names(expected_names))

    def _check_split_sizes(self, encoded: EncodedLabels) -> None:
        """Refuse a split that lacks a class, and say where the sizes differ from Table 2."""
        for position, split in enumerate(SPLITS):
            labels = encoded.labels[encoded.splits == position]
            found = tuple(np.bincount(labels, minlength=2).tolist())
            if 0 in found:
                lacking = ("public", "private")[found.index(0)]
                raise InputError(f"{self._where}: the {split} split has no {lacking!r} image.")
            published = SPLIT_SIZES[self._name][split]
            if found != published:
                log.warning(
                    "The %s split has %d public and %d private images. Table 2 has %d and %d.",
                    split,
                    *found,
                    *published,
                )


def _settle_listings(
    listings: Mapping[str, set[tuple[int, str]]], where: str
) -> tuple[dict[str, str], dict[str, int]]:
    """Return each image's label and split, from all the splits and labels that it is listed with.

    An image stays in its earliest split, so that no held-out image is trained on. One with both
    labels is left out.
    """
    labels: dict[str, str] = {}
    splits: dict[str, int] = {}
    for image, listed in listings.items():
        if len({label for _, label in listed}) == 1:
            splits[image], labels[image] = min(listed)

    if repeated := [image for image, listed in listings.items() if len(listed) > 1]:
        log.warning(
            "%s: lists %s with several splits or labels, such as %s. Each stays in its earliest "
            "split, or is left out if it has both labels.",
            where,
            counted(len(repeated), "image"),
            repeated[0],
        )
    return labels, splits
