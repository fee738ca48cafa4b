"""When two spellings are the same name of an entity, a tag, a scene, a class or a split."""

import re
import unicodedata

SPLIT_SPELLINGS = {
    **dict.fromkeys(("train", "training"), 0),
    **dict.fromkeys(("val", "valid", "validation", "dev"), 1),
    **dict.fromkeys(("test", "testing"), 2),
}
"""The position in `SPLITS` for each usual name of a split."""
_INVISIBLE = re.compile("[\0\u00ad\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]")
"""Marks that come along with copied text. The joiners, which Persian and emoji need, stay."""
_WHOLE_NUMBER = re.compile(r"(-?\d+)[.,]0+(?:e[-+]0+)?|0(?:[.,]0+)?e[-+]\d+")
_PLACES_FOLDER = re.compile(r"^/?[a-z]/")


def clean_name(text: str) -> str:
    """Return a name without invisible marks, stray spaces and Unicode's variant forms.

    A no-break space is then a space, and a full-width letter an ordinary one. Letter case stays.
    """
    return " ".join(unicodedata.normalize("NFKC", _INVISIBLE.sub("", text)).split())


def class_key(label: str) -> str:
    """Return what all spellings of a class share. Programs write 0 as `0.0` or `0.0e+00`."""
    label = clean_name(label).casefold()
    number = _WHOLE_NUMBER.fullmatch(label)
    return (number[1] or "0") if number else label


def scene_key(name: str) -> str:
    """Return what all spellings of a scene share.

    Places365's own list has `/a/apartment_building/outdoor`. Other files drop the folder of the
    first letter, or join the words with other marks.
    """
    without_folder = _PLACES_FOLDER.sub("", clean_name(name).casefold())
    return " ".join(re.split(r"[\s/_-]+", without_folder))
