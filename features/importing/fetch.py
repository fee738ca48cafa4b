"""PrivacyAlert and IPD, from the features that the paper's authors published."""

import csv
import logging
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from privtune.core.errors import InputError, PrivtuneError, suggest
from privtune.core.files import cache_folder
from privtune.features.dataset import SCENES, SPLITS, Dataset, Detections, Vectors, distinct_names
from privtune.features.downloads import DownloadError, download
from privtune.features.importing.archives import Archives, Member
from privtune.features.importing.labels import Labels, encode_labels
from privtune.features.importing.published_features import (
    read_detections,
    read_node_features,
    read_scenes,
)
from privtune.features.published import COCO_CLASSES, RECORD_URL, SPLIT_SIZES
from privtune.features.store import check_usable, save_dataset

log = logging.getLogger("privtune")

_PAPERS_CONFIDENCE = 0.6
_PREFIXES = {"dets": "objects", "scenes": "scenes", "node_feats": "graphdata"}
_LABELS_ARCHIVE = "curated_imageprivacy_datasets.zip"


@dataclass(frozen=True)
class _Release:
    collections: tuple[str, ...]
    """Whose photos it is made of, as the archives spell them."""
    split_column: str
    private_code: int
    """The two data sets use opposite codes."""

    def archives(self) -> list[str]:
        prefixes = _PREFIXES.values()
        return [_LABELS_ARCHIVE, *(f"{p}_{c}.zip" for c in self.collections for p in prefixes)]


RELEASES = {
    "privacyalert": _Release(("privacyalert",), "Original", private_code=1),
    "ipd": _Release(("picalert", "VISPR"), "Fold 0", private_code=0),
}


def fetch_dataset(
    name: str,
    *,
    out: str | Path,
    source: str | Path | None = None,
    min_confidence: float | None = None,
) -> Dataset:
    """Import `privacyalert` or `ipd` with the paper's splits, write it to `out` and return it.

    Differences from the paper's Table 2 are warnings of the logger `privtune`.

    Args:
        source: a folder with the archives, or with their unpacked content. Without it they are
            downloaded into the cache.
        min_confidence: count the detections from this confidence up. Without it, counts come from
            the node features that the authors trained on, where those are there.
    """
    name = name.casefold()
    if name not in RELEASES:
        raise InputError(f"{name}: not a published data set. {suggest(name, RELEASES)}")
    if min_confidence is not None and not 0 <= min_confidence <= 1:
        raise InputError(f"--min-confidence {min_confidence}: it should be from 0 to 1.")
    if source is not None and not Path(source).is_dir():
        raise InputError(f"--from {source}: no such folder.")
    check_usable(Path(out))
    paths = [Path(source)] if source else list(_download(name))
    with ExitStack() as closing:
        where = str(source or paths[0].parent)
        dataset = _Import(name, Archives(paths, closing), where).dataset(min_confidence)
    save_dataset(dataset, out)
    return dataset


def _download(name: str) -> Iterator[Path]:
    base = os.environ.get("PRIVTUNE_ARCHIVE_URL", RECORD_URL).rstrip("/")
    folder, archives = cache_folder() / "archives", RELEASES[name].archives()
    for archive in archives:
        try:
            yield download(f"{base}/{archive}", folder / archive, zipfile.is_zipfile)
        except DownloadError as error:
            missing = "".join(f"\n  {base}/{a}" for a in archives if not (folder / a).exists())
            raise PrivtuneError(
                f"{archive} cannot be downloaded: {error}. Fetch these by hand:{missing}\n"
                f"Put them in {folder} and run this again, or put all the archives in any folder "
                f"and run `privtune data fetch {name} --from FOLDER --out DIR`."
            ) from None


class _Import:
    def __init__(self, name: str, archives: Archives, where: str) -> None:
        self._name, self._release = name, RELEASES[name]
        self._archives, self._where = archives, where

    def dataset(self, min_confidence: float | None) -> Dataset:
        labels, splits = self._labels()
        scenes = self._files("scenes")
        lost = sorted(labels.keys() - scenes.keys()) if scenes else []
        if not scenes:
            log.warning("%s has no scene files, so the dataset has no scenes.", self._where)
        elif lost:
            log.warning("Left out %d images with no scene file, such as %s.", len(lost), lost[0])
        kept = {image: labels[image] for image in labels.keys() - set(lost)}
        known = encode_labels(Path(self._where), kept, splits, "private")
        detections, counted = self._detections(known.images, min_confidence)
        scene_names, vectors = self._scenes(known.images, scenes) if scenes else ([], {})
        self._compare_with_table_2(known)
        return Dataset(
            name=self._name,
            **vars(known),
            entities=COCO_CLASSES,
            detections=detections,
            scenes=scene_names,
            vectors=vectors,
            provenance={"source": "fetch", "published": self._name, **counted, "left_out": lost},
        )

    def _labels(self) -> tuple[dict[str, str], dict[str, int]]:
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
                code, split = float(row["Label 2-class"]), float(row[self._release.split_column])
                if split == -1:  # a photo that is no longer online
                    continue
                if code not in (0, 1) or split not in (0, 1, 2):
                    raise ValueError(f"label {code:g} in split {split:g}")
                label = "private" if code == self._release.private_code else "public"
                if (labels.setdefault(image, label), splits.setdefault(image, int(split))) != (
                    label,
                    split,
                ):
                    raise ValueError(f"image {image} has another label or split above")
            except (AttributeError, KeyError, TypeError, ValueError) as error:
                raise InputError(
                    f"{member.where}, line {rows.line_num}: not in the published format: {error}"
                ) from None
        return labels, splits

    def _files(self, kind: str) -> dict[str, Member]:
        """Return the files of a kind by image. Their ids tell the collections apart."""
        found = {
            c: self._archives.features.get((c.casefold(), kind)) for c in self._release.collections
        }
        # A missing file means "no objects", so a missing archive must not pass for many of those.
        if any(found.values()) and (absent := [c for c, files in found.items() if not files]):
            raise InputError(
                f"{self._where}: lacks the content of {_PREFIXES[kind]}_{absent[0]}.zip."
            )
        return {image: file for files in found.values() for image, file in (files or {}).items()}

    def _detections(
        self, images: list[str], min_confidence: float | None
    ) -> tuple[Detections, dict[str, Any]]:
        nodes = self._files("node_feats") if min_confidence is None else {}
        detected = self._files("dets")
        if not any(image in nodes or image in detected for image in images):
            archive = f"objects_{self._release.collections[0]}.zip"
            raise InputError(
                f"{self._where}: no detections of these images. They are in {archive}."
            )
        threshold = _PAPERS_CONFIDENCE if min_confidence is None else min_confidence
        positions, instances = [], []
        for position, image in enumerate(images):
            if image in nodes:
                found = read_node_features(nodes[image])
            else:
                found = read_detections(detected[image], threshold) if image in detected else []
            positions += [position] * len(found)
            instances += found
        entities, confidences, boxes = zip(*instances, strict=True) if instances else ((), (), ())
        counted: dict[str, Any] = {"counts": "node features" if nodes else "detections"}
        if others := sum(image not in nodes for image in images):
            counted |= {"images_counted_from_detections": others, "min_confidence": threshold}
        return Detections.ordered(
            positions, entities, confidences, None if nodes else boxes
        ), counted

    def _scenes(
        self, images: list[str], files: Mapping[str, Member]
    ) -> tuple[list[str], dict[str, Vectors]]:
        first, _ = read_scenes(files[images[0]])
        logits = np.empty((len(images), len(first)), np.float32)
        for position, image in enumerate(images):
            names, row = read_scenes(files[image])
            if names != first:
                raise InputError(
                    f"{files[image].where}: names other scenes than the files before it."
                )
            logits[position] = row
        return distinct_names(first), {SCENES: Vectors.of(logits)}

    def _compare_with_table_2(self, known: Labels) -> None:
        for position, split in enumerate(SPLITS):
            ours = tuple(np.bincount(known.labels[known.splits == position]).tolist())
            if ours != (published := SPLIT_SIZES[self._name][split]):
                log.warning(
                    "The %s split has %d public and %d private images. Table 2 has %d and %d.",
                    split,
                    *ours,
                    *published,
                )
