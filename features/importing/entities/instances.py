"""Joining what all the sources hold into the detections of one dataset."""

import logging
from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import suppress
from functools import cache
from typing import NamedTuple

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.dataset import Detections, Floats
from privtune.dataset.spelling import clean_name
from privtune.features.importing.entities.boxes import boxes_and_sizes
from privtune.features.importing.entities.exports import Reading, read_source, takes_names
from privtune.features.importing.entities.found import Detection, ListedImage, Place, Spellings
from privtune.features.importing.entities.options import EntityOptions
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import TableSource, source_key
from privtune.features.photos.names import LabelledImageMatcher

log = logging.getLogger("privtune")

_CASE_CLASHES_SHOWN = 3


class _Instance(NamedTuple):
    image: str
    """The name that the labels give it."""
    entity: str
    confidence: float | None
    box: Hashable
    place: Place | None
    instance: str | None


class Entities(NamedTuple):
    """What the sources hold. The first three are fields of a `Dataset`."""

    names: list[str]
    detections: Detections
    sizes: Floats | None
    instances: dict[tuple[str, str], int]
    """The position among the detections, by an image and its value of the column `instance`."""


class _Source:
    """The instances of one `--entities`, on the labelled images.

    Attributes:
        covered: the labelled images that it names, with or without an instance.
        first_places: where it first has an instance with a confidence (True), and without one.
    """

    def __init__(
        self, name: TableSource, reading: Reading, images: Sequence[str], options: EntityOptions
    ) -> None:
        self.name = name
        self.format = reading.format
        self.is_table = reading.is_table
        self.instances: list[_Instance] = []
        self.first_places: dict[bool, str] = {}
        self.numbered: dict[tuple[str, str], _Instance] = {}
        self._keeps_confidences = options.keeps_confidences
        self._matcher = LabelledImageMatcher(dict.fromkeys(images))
        self._matches: dict[Spellings, str | None] = {}
        self._clean_name = cache(clean_name)

        listed = []
        for item in reading.found:
            if isinstance(item, ListedImage):
                listed.append(item.image)
            else:
                self.instances.append(self._checked(item))

        # Nothing is lost with an image that has no instance, so its name may be unknown or unclear.
        for spellings in listed:
            with suppress(InputError):
                self._match(spellings, str(name))
        self.covered = set(self._matches.values())

    def counts(self) -> Counter[tuple[str, str]]:
        """Return how many instances there are of each entity in each image."""
        return Counter((instance.image, instance.entity) for instance in self.instances)

    def _checked(self, detection: Detection) -> _Instance:
        where, spellings, entity, confidence, box, place, instance = detection
        if confidence != 0:
            self.first_places.setdefault(confidence is not None, where)
        if self._keeps_confidences and confidence is not None and not 0 <= confidence <= 1:
            raise InputError(
                f"{where}: the confidence is {confidence:g}, outside 0 to 1. If these numbers are "
                "no confidences, say --confidences none."
            )

        image = self._match(spellings, where)
        if image is None:
            shortest = min(spellings, key=len) if len(spellings) > 2 else spellings[0]
            raise InputError(f"{where}: image {shortest!r} is not in the labels.")
        if not (name := self._clean_name(entity)):
            raise InputError(f"{where}: the entity's name has no visible character.")
        checked = _Instance(image, name, confidence, box, place, instance)
        if instance and self.numbered.setdefault((image, instance), checked) != checked:
            raise InputError(f"{where}: {image!r} has another object with the instance {instance}.")
        return checked

    def _match(self, spellings: Spellings, where: str) -> str | None:
        if spellings not in self._matches:
            self._matches[spellings] = self._matcher.match(spellings[0], where, spellings[1:])
        return self._matches[spellings]


def read_entities(
    given: Sequence[TableSource], images: Sequence[str], columns: Columns, options: EntityOptions
) -> Entities:
    """Return the sorted names of the entities, and the detections that refer to them.

    Args:
        images: the labelled images, whose positions the detections give.
    """
    if not given and (flags := options.given_flags()):
        raise InputError(f"{flags[0]}: it goes with --entities.")
    if options.names and not any(map(takes_names, given)):
        raise InputError(
            f"--names {options.names}: it goes with --entities as JSON or as a folder."
        )

    sources = [_read(source, images, columns, options) for source in _without_repeats(given)]
    all_names = ", ".join(str(source.name) for source in sources)
    _drop_absent_and_repeated(sources)
    instances = [instance for source in sources for instance in source.instances]
    if sources and not instances:
        raise InputError(f"{all_names}: holds no entity.")

    has_confidences = options.keeps_confidences and _have_confidences(sources)
    if sources:
        _check_coverage(all_names, sources, images, options)
    if len(sources) > 1 and not options.add_overlaps:
        _refuse_overlap(sources)
    vocabulary = sorted({instance.entity for instance in instances})

    # The order of the rows must play no part, also among objects of one kind.
    instances.sort(key=lambda one: (one.instance or "", one.place[:4] if one.place else ()))
    image_positions = {image: position for position, image in enumerate(images)}
    entity_positions = {entity: position for position, entity in enumerate(vocabulary)}
    fields = (
        [image_positions[instance.image] for instance in instances],
        [entity_positions[instance.entity] for instance in instances],
        [instance.confidence for instance in instances] if has_confidences else None,
    )
    places = [instance.place for instance in instances]
    boxes, sizes = boxes_and_sizes(all_names, places, fields[0], len(images))

    numbered = {}
    for position, row in enumerate(Detections.order(*fields).tolist()):
        if name := instances[row].instance:
            image = instances[row].image
            if (image, name) in numbered:
                cause = f"{image!r} has two objects with the instance {name}"
                raise InputError(f"{all_names}: {cause}.")
            numbered[image, name] = position
    return Entities(vocabulary, Detections.ordered(*fields, boxes), sizes, numbered)


def _read(
    source: TableSource, images: Sequence[str], columns: Columns, options: EntityOptions
) -> _Source:
    """Read one source. If it is a folder with several formats, they must say the same."""
    readings = read_source(source, images, columns, options)
    first, *others = (_Source(source, reading, images, options) for reading in readings)
    for other in others:
        counts, other_counts = first.counts(), other.counts()
        if differences := (counts - other_counts) + (other_counts - counts):
            image, entity = min(differences)
            raise InputError(
                f"{source}: has both {first.format} and {other.format}, and they differ, as for "
                f"{entity!r} in {image!r}. Give --entities a file or a folder with only one."
            )
        first.covered |= other.covered
    return first


def _without_repeats(given: Sequence[TableSource]) -> list[TableSource]:
    sources: dict[Hashable, TableSource] = {}
    for source in given:
        if source_key(source) in sources:
            log.info("%s: is given twice, and counts once.", source)
        sources.setdefault(source_key(source), source)
    return list(sources.values())


def _drop_absent_and_repeated(sources: Sequence[_Source]) -> None:
    """Drop the instances with confidence 0, and those that repeat an earlier one's box."""
    boxed: set[_Instance] = set()
    for source in sources:
        present = [instance for instance in source.instances if instance.confidence != 0]
        if absent := len(source.instances) - len(present):
            log.info(
                "%s: left out %s with confidence 0, which means checked and absent.",
                *(source.name, counted(absent, "instance")),
            )

        source.instances = []
        for instance in present:
            if instance not in boxed:
                source.instances.append(instance)
            if instance.box is not None or instance.instance:
                boxed.add(instance)
        if repeats := len(present) - len(source.instances):
            log.info(
                "%s: left out %s whose image, entity, box and confidence were given before.",
                *(source.name, counted(repeats, "instance")),
            )


def _have_confidences(sources: Sequence[_Source]) -> bool:
    """Return whether the instances have confidences. A dataset has them for all or for none."""
    places = {has: place for source in sources for has, place in source.first_places.items()}
    if len(places) > 1:
        raise InputError(
            f"{places[False]}: has no confidence, but {places[True]} has one. Give every instance "
            "a confidence, or say --confidences none to store none."
        )
    return True in places


def _check_coverage(
    name: str, sources: Sequence[_Source], images: Sequence[str], options: EntityOptions
) -> None:
    """Refuse labelled images of which the exports say nothing.

    In a table, having no row is the way to say that an image is empty. An export that does not
    list an image may as well be that of another split, or of a run that was cut short.
    """
    covered = set().union(*(source.covered for source in sources))
    missing = [image for image in images if image not in covered]
    if not missing:
        return

    which = (
        f"{len(missing):,} of the {counted(len(images), 'labelled image')}, such as {missing[0]!r}"
    )
    if options.unlisted_empty or all(source.is_table for source in sources):
        log.info("%s: has no entity for %s.", name, which)
    else:
        raise InputError(
            f"{name}: does not list {which}. Add the files that cover them with another "
            "--entities, or take them out of the labels. If they were looked at and nothing was "
            "found, say --unlisted-empty."
        )


def _refuse_overlap(sources: Sequence[_Source]) -> None:
    earlier: dict[tuple[str, str], _Source] = {}
    for source in sources:
        pairs = source.counts().keys()
        if both := pairs & earlier.keys():
            image, entity = pair = min(both)
            raise InputError(
                f"{source.name}: has {entity!r} in {image!r}, and so has {earlier[pair].name}. If "
                "that is the same object, leave it in only one of them. To count both, say "
                "--add-overlaps."
            )
        earlier |= dict.fromkeys(pairs, source)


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
