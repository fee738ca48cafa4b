"""Joining what all the sources hold into the detections of one dataset."""

import logging
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.features.dataset import Detections
from privtune.features.importing.entities.exports import read_source, takes_names
from privtune.features.importing.entities.found import Detection, Found, ListedImage, Spellings
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource
from privtune.features.photos.names import LabelledImageMatcher
from privtune.features.spelling import clean_name

log = logging.getLogger("privtune")

_CASE_CLASHES_SHOWN = 3


class _Instance(NamedTuple):
    image: str
    """The name that the labels give it."""
    entity: str
    confidence: float | None
    box: Hashable


class _Source:
    """The instances of one `--entities`, on the labelled images.

    Attributes:
        covered: the labelled images that it names, with or without an instance.
        lists_images: whether it also names the images in which nothing was found.
    """

    def __init__(self, name: TableSource, found: Found, images: Sequence[str]) -> None:
        self.name = name
        self.instances: list[_Instance] = []
        self._matcher = LabelledImageMatcher(dict.fromkeys(images))
        self._matches: dict[Spellings, str | None] = {}
        self._first: Detection | None = None
        self._clean_name = cache(clean_name)

        listed = []
        for item in found:
            if isinstance(item, ListedImage):
                listed.append(item.image)
            else:
                self.instances.append(self._checked(item))

        # Nothing is lost with an image that has no instance, so its name may be unknown or unclear.
        for spellings in listed:
            with suppress(InputError):
                self._match(spellings, str(name))
        self.covered = set(self._matches.values())
        self.lists_images = bool(listed)

    def _checked(self, detection: Detection) -> _Instance:
        where, spellings, entity, confidence, box = detection
        first = self._first = self._first or detection
        if (confidence is None) != (first.confidence is None):
            raise InputError(f"{where}: only one of this and {first.where} has a confidence.")
        if confidence is not None and not 0 <= confidence <= 1:
            raise InputError(f"{where}: the confidence is {confidence:g}, outside 0 to 1.")

        image = self._match(spellings, where)
        if image is None:
            shortest = min(spellings, key=len) if len(spellings) > 2 else spellings[0]
            raise InputError(f"{where}: image {shortest!r} is not in the labels.")
        if not (name := self._clean_name(entity)):
            raise InputError(f"{where}: the entity's name has no visible character.")
        return _Instance(image, name, confidence, box)

    def _match(self, spellings: Spellings, where: str) -> str | None:
        if spellings not in self._matches:
            self._matches[spellings] = self._matcher.match(spellings[0], where, spellings[1:])
        return self._matches[spellings]


def read_entities(
    given: Sequence[TableSource],
    images: Sequence[str],
    names: str | Path | None,
    columns: Columns,
    separator: str | None,
) -> tuple[list[str], Detections]:
    """Return the sorted names of the entities, and the detections that refer to them.

    Args:
        images: the labelled images, whose positions the detections give.
        names, separator: the values of `--names` and `--entity-separator`.
    """
    if names and not any(map(takes_names, given)):
        raise InputError(f"--names {names}: it goes with --entities as JSON or as a folder.")
    sources = [
        _Source(source, read_source(source, names, columns, separator), images)
        for source in _without_repeats(given)
    ]
    all_names = ", ".join(str(source.name) for source in sources)
    _drop_absent_and_repeated(sources)
    instances = [instance for source in sources for instance in source.instances]
    if sources and not instances:
        raise InputError(f"{all_names}: holds no entity.")

    _warn_of_uncovered_images(all_names, sources, images)
    _warn_of_overlap(sources)
    vocabulary = sorted({instance.entity for instance in instances})

    image_positions = {image: position for position, image in enumerate(images)}
    entity_positions = {entity: position for position, entity in enumerate(vocabulary)}
    return vocabulary, Detections.ordered(
        [image_positions[instance.image] for instance in instances],
        [entity_positions[instance.entity] for instance in instances],
        _confidences(sources),
    )


def _without_repeats(given: Sequence[TableSource]) -> list[TableSource]:
    sources: dict[object, TableSource] = {}
    for source in given:
        key = source.resolve() if isinstance(source, Path) else id(source.data)
        if key in sources:
            log.warning("%s: is given twice, and counts once.", source)
        sources.setdefault(key, source)
    return list(sources.values())


def _drop_absent_and_repeated(sources: Sequence[_Source]) -> None:
    """Drop the instances with confidence 0, and those that repeat an earlier one's box."""
    boxed: set[_Instance] = set()
    for source in sources:
        present = [instance for instance in source.instances if instance.confidence != 0]
        if absent := len(source.instances) - len(present):
            log.warning(
                "%s: left out %s with confidence 0, which means checked and absent.",
                *(source.name, counted(absent, "instance")),
            )

        source.instances = []
        for instance in present:
            if instance not in boxed:
                source.instances.append(instance)
            if instance.box is not None:
                boxed.add(instance)
        if repeats := len(present) - len(source.instances):
            log.warning(
                "%s: left out %s whose image, entity, box and confidence were given before.",
                *(source.name, counted(repeats, "instance")),
            )


def _confidences(sources: Sequence[_Source]) -> list[float] | None:
    """Return each instance's confidence, unless no source has any."""
    filled = [source for source in sources if source.instances]
    without = [source for source in filled if source.instances[0].confidence is None]
    if len(without) == len(filled):
        return None
    for source in without:
        log.warning("%s: has no confidences, unlike the others. Its instances get 1.", source.name)
    return [instance.confidence or 1 for source in filled for instance in source.instances]


def _warn_of_uncovered_images(name: str, sources: Sequence[_Source], images: Sequence[str]) -> None:
    if not any(source.lists_images for source in sources):
        return
    covered = set().union(*(source.covered for source in sources))
    if missing := [image for image in images if image not in covered]:
        log.warning(
            "%s: does not list %s of the %s, such as %r. They are stored as having no objects. If "
            "another file has them, add it with another --entities.",
            *(name, f"{len(missing):,}", counted(len(images), "labelled image"), missing[0]),
        )


def _warn_of_overlap(sources: Sequence[_Source]) -> None:
    if len(sources) < 2:
        return
    earlier: set[tuple[str, str]] = set()
    for source in sources:
        pairs = {(instance.image, instance.entity) for instance in source.instances}
        if both := pairs & earlier:
            image, entity = min(both)
            log.warning(
                "%s: in %s, it adds to an entity that an earlier file has too, such as %r in %r.",
                *(source.name, counted(len({image for image, _ in both}), "image"), entity, image),
            )
        earlier |= pairs


def warn_of_case_clashes(sources: Sequence[TableSource], entities: list[str]) -> None:
    """Warn of entities whose names differ only in letter case.

    They are not merged, because ImageNet has both the dog `Cardigan` and the garment `cardigan`.
    """
    first_spellings: dict[str, str] = {}
    clashes = []
    for entity in entities:
        first = first_spellings.setdefault(entity.casefold(), entity)
        if first != entity:
            clashes.append(f"{first!r} and {entity!r}")
    if not clashes:
        return

    shown = clashes[:_CASE_CLASHES_SHOWN]
    if len(clashes) > len(shown):
        shown.append(f"and {len(clashes) - len(shown):,} more")
    log.warning(
        "%s: names that differ only in letter case count as different entities: %s.",
        ", ".join(map(str, sources)),
        "; ".join(shown),
    )
