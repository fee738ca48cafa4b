"""PrivacyAlert and IPD, from the features that the paper's authors published."""

import csv
import hashlib
import logging
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from privtune.core.errors import InputError, PrivtuneError, suggest
from privtune.core.files import cache_folder
from privtune.features.dataset import SCENES, SPLITS, Dataset, Detections, Vectors, distinct_names
from privtune.features.downloads import DownloadError, download
from privtune.features.importing.archives import Archives, Member
from privtune.features.importing.labels import EncodedLabels, encode_labels
from privtune.features.importing.published_features import (
    Instance,
    read_detections,
    read_node_features,
    read_scenes,
    read_user_tags,
)
from privtune.features.importing.tags import encode_tags
from privtune.features.published import ARCHIVE_SUMS, COCO_CLASSES, RECORD_URL, SPLIT_SIZES
from privtune.features.store import (
    check_output_folder,
    load_dataset,
    previous_dataset,
    save_dataset,
)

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

    def archives(self) -> list[str]:
        feature_archives = [
            _archive_name(kind, collection)
            for collection in self.collections
            for kind in _ARCHIVE_PREFIXES
        ]
        return [_LABELS_ARCHIVE, *feature_archives]


RELEASES = {
    "privacyalert": _Release(("privacyalert",), "Original", private_code=1, has_user_tags=True),
    "ipd": _Release(("picalert", "VISPR"), "Fold 0", private_code=0),
}


def fetch_dataset(
    name: str,
    *,
    out: str | Path,
    source: str | Path | None = None,
    min_confidence: float | None = None,
    tags: bool = True,
) -> Dataset:
    """Import `privacyalert` or `ipd` with the paper's splits, write it to `out` and return it.

    Differences from the paper's Table 2, or from an archive's known SHA-256, are warnings of the
    logger `privtune`. It reports a download's progress at the level INFO.

    Args:
        source: a folder with the archives, or with their unpacked content. Without it they are
            downloaded into the cache.
        min_confidence: count the detections with at least this confidence. Without it, counts come
            from the node features that the authors trained on, if the archives have them.
        tags: whether to include PrivacyAlert's user tags. Without them, the dataset has the
            fingerprint that version 0.1 gave it. If `out` already holds that dataset, it stays.
    """
    name = name.casefold()
    if name not in RELEASES:
        raise InputError(f"{name}: not a published data set. {suggest(name, RELEASES)}")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence {min_confidence}: it should be from 0 to 1.")
    if source is not None and not Path(source).is_dir():
        raise InputError(f"--from {source}: no such folder.")
    check_output_folder(Path(out))

    paths = [Path(source)] if source else list(_download_archives(name))
    where = str(source or paths[0].parent)
    with ExitStack() as open_archives:
        archives = Archives(paths, open_archives)
        for file in archives.zip_files:
            if file.name in RELEASES[name].archives():
                _compare_with_known_sum(file)
        reader = _ReleaseReader(name, archives, where)
        dataset = reader.read(min_confidence)
        if tags and RELEASES[name].has_user_tags:
            if _holds(Path(out), dataset):
                log.warning(
                    "%s: holds %s without its user tags. It stays so, because searches on it can "
                    "resume only while its fingerprint is the same. To get the tags, choose a new "
                    "--out.",
                    out,
                    name,
                )
            else:
                dataset = reader.with_user_tags(dataset)
    save_dataset(dataset, out)
    return dataset


def _holds(folder: Path, dataset: Dataset) -> bool:
    previous = previous_dataset(folder)
    if previous is None or previous.tagging:
        return False
    return load_dataset(folder).fingerprint == dataset.fingerprint


def _archive_name(kind: str, collection: str) -> str:
    return f"{_ARCHIVE_PREFIXES[kind]}_{collection}.zip"


def _download_archives(name: str) -> Iterator[Path]:
    base_url = os.environ.get("PRIVTUNE_ARCHIVE_URL", RECORD_URL).rstrip("/")
    folder = cache_folder() / "archives"
    archives = RELEASES[name].archives()
    for archive in archives:
        try:
            yield download(f"{base_url}/{archive}", folder / archive, zipfile.is_zipfile)
        except DownloadError as error:
            missing = [file for file in archives if not (folder / file).exists()]
            urls = "".join(f"\n  {base_url}/{file}" for file in missing)
            raise PrivtuneError(
                f"{archive} cannot be downloaded: {error}. Fetch these by hand:{urls}\n"
                f"Put them in {folder} and run this again, or put all the archives in any folder "
                f"and run `privtune data fetch {name} --from FOLDER --out DIR`."
            ) from None


def _compare_with_known_sum(file: Path) -> None:
    """Warn of a difference. It is no reason to refuse, because the sums are unconfirmed."""
    if file.name not in ARCHIVE_SUMS:
        return
    with file.open("rb") as opened:
        found = (file.stat().st_size, hashlib.file_digest(opened, "sha256").hexdigest())
    if found != ARCHIVE_SUMS[file.name]:
        log.warning(
            "%s has %d bytes and the SHA-256 %s. The copy that privtune knows of has %d and %s. "
            "It is used anyway. If you doubt it, delete it and fetch it again.",
            file,
            *found,
            *ARCHIVE_SUMS[file.name],
        )


class _ReleaseReader:
    """Makes the dataset of one release from its archives. Messages name those as `where`."""

    def __init__(self, name: str, archives: Archives, where: str) -> None:
        self._name = name
        self._release = RELEASES[name]
        self._archives = archives
        self._where = where

    def read(self, min_confidence: float | None) -> Dataset:
        labels, splits = self._read_labels()
        scene_files = self._files_by_image("scenes")
        left_out = self._images_without_scenes(labels, scene_files)
        for image in left_out:
            del labels[image]
        encoded = encode_labels(Path(self._where), labels, splits, "private")

        detections, counting = self._read_detections(encoded.images, min_confidence)
        scene_names: list[str] = []
        vectors = {}
        if scene_files:
            scene_names, vectors[SCENES] = self._read_scenes(encoded.images, scene_files)

        self._compare_with_table_2(encoded)
        provenance = {"source": "fetch", "published": self._name, **counting, "left_out": left_out}
        return Dataset(
            name=self._name,
            **vars(encoded),
            entities=COCO_CLASSES,
            detections=detections,
            scenes=scene_names,
            vectors=vectors,
            provenance=provenance,
        )

    def with_user_tags(self, dataset: Dataset) -> Dataset:
        """Add the users' tags. The archive's other tags are a network's, and are left out."""
        folder = f"curated_{self._name}"
        positions = {image: position for position, image in enumerate(dataset.images)}
        # The file `overall` repeats those of the splits, and a repeated tag counts once.
        names, tagging = encode_tags(
            (positions[image], tags)
            for member in self._archives.user_tags.get(folder, [])
            for image, tags in read_user_tags(member)
            if image in positions
        )
        if not names:
            log.warning(
                "%s has no tags of these images in %s/annotations/tags/user_tags, so the dataset "
                "has no tags. They are in %s.",
                self._where,
                folder,
                _LABELS_ARCHIVE,
            )
            return dataset
        provenance = {**dataset.provenance, "tags": "user_tags"}
        return replace(dataset, tags=names, tagging=tagging, provenance=provenance)

    def _read_labels(self) -> tuple[dict[str, str], dict[str, int]]:
        """Return each image's label and split."""
        member = self._archives.annotations.get((f"curated_{self._name}", "labels_splits.csv"))
        if member is None:
            raise InputError(
                f"{self._where}: no curated_{self._name}/annotations/labels_splits.csv. "
                f"It is in {_LABELS_ARCHIVE}."
            )

        labels: dict[str, str] = {}
        splits: dict[str, int] = {}
        rows = csv.DictReader(member.text().splitlines())
        for row in rows:
            try:
                image = PurePosixPath(row["Image Name"].strip()).stem
                code = float(row["Label 2-class"])
                split = float(row[self._release.split_column])
                if split == _OFFLINE_SPLIT:
                    continue
                if code not in (0, 1) or split not in (0, 1, 2):
                    raise ValueError(f"label {code:g} in split {split:g}")
                label = "private" if code == self._release.private_code else "public"
                if image in labels and (labels[image] != label or splits[image] != split):
                    raise ValueError(f"image {image} has another label or split above")
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{member.where}, line {rows.line_num}: not in the published format: {error}"
                ) from None
            labels[image] = label
            splits[image] = int(split)
        return labels, splits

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
            log.warning(
                "Left out %d images with no scene file, such as %s.", len(images), images[0]
            )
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

    def _read_scenes(
        self, images: list[str], files: Mapping[str, Member]
    ) -> tuple[list[str], Vectors]:
        """Return the names of the scenes, and their logits as `[images, scenes]`."""
        expected_names, _ = read_scenes(files[images[0]])
        logits = np.empty((len(images), len(expected_names)), np.float32)
        for position, image in enumerate(images):
            names, row = read_scenes(files[image])
            if names != expected_names:
                raise InputError(
                    f"{files[image].where}: names other scenes than the files before it."
                )
            logits[position] = row
        return distinct_names(expected_names), Vectors.of(logits)

    def _compare_with_table_2(self, encoded: EncodedLabels) -> None:
        for position, split in enumerate(SPLITS):
            labels = encoded.labels[encoded.splits == position]
            found = tuple(np.bincount(labels).tolist())
            published = SPLIT_SIZES[self._name][split]
            if found != published:
                log.warning(
                    "The %s split has %d public and %d private images. Table 2 has %d and %d.",
                    split,
                    *found,
                    *published,
                )
