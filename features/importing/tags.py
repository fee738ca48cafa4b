"""The tags that people gave to images: their spelling, and reading them for a set of images."""

import logging
from array import array
from collections.abc import Collection, Iterable, Sequence

import numpy as np

from privtune.core.errors import InputError
from privtune.core.words import counted
from privtune.dataset.dataset import Tagging
from privtune.dataset.spelling import clean_name
from privtune.features.importing.tabular.columns import Columns
from privtune.features.importing.tabular.frames import Frame, TableSource, table_source
from privtune.features.importing.tag_table import read_tag_table
from privtune.features.photos.names import LabelledImageMatcher

log = logging.getLogger("privtune")


def clean_tag(text: str) -> str:
    """Return the one spelling of a tag, which is empty if `text` is blank.

    Letter case, Unicode's variant forms of a character, stray spaces and a leading `#` do not
    count, so `#New  York` is `new york`.
    """
    # Folding the case can take a character apart, so it is composed again.
    return clean_name(clean_name(text).casefold()).lstrip("# ")


def read_tags(
    source: object,
    images: Sequence[str],
    columns: Columns | None = None,
    separator: str | None = None,
) -> Tagging:
    """Return the sorted tags that a table gives to `images`, and which image has which.

    Args:
        source: a file or a data frame with a row per tag, a list in a cell or a column per tag.
        separator: the value of `--tag-separator`. Without one, it is decided from the table.

    Raises:
        InputError: the table cannot be read, or names none of the `images`.
    """
    table = source if isinstance(source, Frame) else table_source(source, "tags")
    tags_by_image = read_tag_table(table, columns or Columns(), separator, images)
    if not tags_by_image:
        raise InputError(f"{table}: has no row below its header.")

    positions = _match_images(table, tags_by_image, images)
    tagged = zip(positions, tags_by_image.values(), strict=True)
    return encode_tags((position, tags) for position, tags in tagged if position >= 0)


def encode_tags(tagged: Iterable[tuple[int, Iterable[str]]]) -> Tagging:
    """Return the tagging, from positions of images with their raw tags."""
    number_of: dict[str, int] = {}
    images, numbers = array("i"), array("i")
    for image, spellings in tagged:
        for spelling in spellings:
            images.append(image)
            numbers.append(number_of.setdefault(spelling, len(number_of)))

    cleaned = [clean_tag(spelling) for spelling in number_of]
    vocabulary = sorted(set(cleaned) - {""})
    position_of = {tag: position for position, tag in enumerate(vocabulary)}
    tags = np.array([position_of.get(tag, -1) for tag in cleaned], np.int32)[np.asarray(numbers)]
    return Tagging.ordered(vocabulary, np.asarray(images)[tags >= 0], tags[tags >= 0])


def _match_images(source: TableSource, names: Collection[str], images: Sequence[str]) -> list[int]:
    """Return the position in `images` for each of the table's `names`, or -1."""
    position_of = {image: position for position, image in enumerate(images)}
    positions = [position_of.get(name, -1) for name in names]
    if -1 in positions:
        # An image that the table names exactly is not also the image of a similar name.
        matcher = LabelledImageMatcher(dict.fromkeys(images))
        for number, name in enumerate(names):
            image = None if name in position_of else matcher.match(name, str(source))
            if image is not None and image not in names:
                positions[number] = position_of[image]

    unknown = [name for name, position in zip(names, positions, strict=True) if position < 0]
    if len(unknown) == len(names):
        example = f", and the images have names such as {images[0]!r}" if images else ""
        raise InputError(
            f"{source}: names none of the images. Its first is {unknown[0]!r}{example}."
        )
    if unknown:
        log.warning(
            "%s: left out the tags of %s that the dataset does not have, such as %r.",
            source,
            counted(len(unknown), "image"),
            unknown[0],
        )
    return positions
